"""A user's Service against its own NodePort, with the tools and kubectl on their PATH.

The NodePort is that of a node which has one of the Service's pods. --http needs a server that
answers `/` with 2xx or 3xx, --iperf3 `iperf3 --server` in one pod, and --sockperf `sockperf server
--tcp`. For iperf3's UDP too, give both protocols one `nodePort`. New connections are measured one
path after the other, a minute apart.
"""

import json
import shutil
import sys
import time

from harness.commands import run

from .figures import Figure
from .loads import CONNECTIONS, PACKETS
from .rounds import Comparison, compare

TOOLS = {"http": "wrk", "iperf3": "iperf3", "sockperf": "sockperf"}
TIME_WAIT_SECONDS = 61
ADDRESS, NODE_PORT = "EXTERNAL-IP", "NodePort"


def fail(what, remedy):
    sys.exit(f"error: {what}\nhelp: {remedy}")


def measure(name, ports, rounds, loads):
    """`ports` gives the Service's port for each kind of server that is behind it."""
    for tool in "kubectl", *(TOOLS[kind] for kind in ports):
        if not shutil.which(tool):
            fail(f"there is no {tool}", "install it, and put it on the PATH")
    namespace, _, name = name.rpartition("/")
    scope = [f"--namespace={namespace}"] if namespace else []
    service = _get(*scope, "service", "--", name)
    ingress = service["status"]["loadBalancer"].get("ingress")
    if not ingress:
        fail(f"the Service {name} has no EXTERNAL-IP", "run `kindlb doctor`")
    node_ports = {(p["port"], p["protocol"]): p.get("nodePort") for p in service["spec"]["ports"]}
    for port in ports.values():
        if not node_ports.get((port, "TCP")):
            fail(f"the Service {name} has no TCP port {port} with a NodePort", "name one that has")
    node = _node_with_endpoint(scope, name)
    paths = {
        ADDRESS: {kind: [(ingress[0]["ip"], port)] for kind, port in ports.items()},
        NODE_PORT: {kind: [(node, node_ports[port, "TCP"])] for kind, port in ports.items()},
    }
    for load in (load for load in loads if load.server in ports):
        port = ports[load.server]
        if load is CONNECTIONS:
            yield _one_path_at_a_time(load, paths, rounds)
        elif load is PACKETS and node_ports.get((port, "UDP")) != node_ports[port, "TCP"]:
            print(f"no UDP: port {port} needs one nodePort for TCP and UDP", file=sys.stderr)
        else:
            yield from compare(load, paths, [Comparison(ADDRESS, NODE_PORT)], rounds)


def _get(*arguments):
    return json.loads(run("kubectl", "get", "-ojson", *arguments))


def _node_with_endpoint(scope, name):
    slices = _get(*scope, "endpointslices", f"--selector=kubernetes.io/service-name={name}")
    endpoints = [each for item in slices["items"] for each in item["endpoints"] or []]
    nodes = [e["nodeName"] for e in endpoints if e["conditions"].get("ready") and "nodeName" in e]
    if not nodes:
        fail(f"the Service {name} has no ready pod", "check its selector and its pods")
    addresses = _get("node", nodes[0])["status"]["addresses"]
    return next(entry["address"] for entry in addresses if entry["type"] == "InternalIP")


def _one_path_at_a_time(load, paths, rounds):
    """Both end at one server port, where the closed connections of one would slow the other."""
    figure = Figure(load.measure, load.unit, ADDRESS, against=NODE_PORT)
    for name, values in (NODE_PORT, figure.reference), (ADDRESS, figure.values):
        print(f"waiting {TIME_WAIT_SECONDS} s for closed connections to expire", file=sys.stderr)
        time.sleep(TIME_WAIT_SECONDS)
        values.extend(load.over(paths[name]) for _ in range(rounds.fewest))
    return figure
