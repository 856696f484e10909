"""The Services behind one path to the servers.

A server mistakes the timestamps of two paths for old packets, so each path has a lane, which is a
set of target ports of its own.
"""

from contextlib import ExitStack, contextmanager

from harness import machine, manifests
from harness.clients import host

from .observe import first_byte, wait_for_endpoints
from .servers import APP, POD_LABEL, SERVERS

HTTP, IPERF3, SOCKPERF = SERVERS["http"], SERVERS["iperf3"], SERVERS["sockperf"]
# No pod has it. With a pod's address, the kernel would not translate that pod's connections.
ONE_RULE_ADDRESS = "192.0.2.1"


def by_node_port(stage, lane):
    """One node's NodePorts, under the policy Cluster."""
    services = _create(stage, lane, type="NodePort")
    return _path(stage, services, lambda service, port: (stage.node, service.node_port(port)))


def by_address(stage, lane, **options):
    services = _create(stage, lane, **options)
    return _path(stage, services, _address)


def web_by_address(stage, lane):
    """A path for HTTP alone, which takes a single Service."""
    return _path(stage, (_spread(stage, lane), []), _address)


@contextmanager
def by_one_rule(stage, lane):
    """The least that can spread HTTP over the pods, which no load balancer can do better than."""
    with routes_to_pods(stage) as pods, _route(ONE_RULE_ADDRESS, stage.node):
        address, port = ONE_RULE_ADDRESS, HTTP + lane
        choices = ", ".join(f"{number}: {pod}" for number, pod in enumerate(pods))
        spread = f"dnat ip to numgen inc mod {len(pods)} map {{ {choices} }}"
        with output_rules(f"ip daddr {address} tcp dport {port} {spread}"):
            wait_for_endpoints(address, port, len(pods))
            yield {"http": [(address, port)]}


@contextmanager
def routes_to_pods(stage):
    """Plain routes by way of each pod's node. Gives the pods' addresses."""
    pods = {pod.get()["status"]["podIP"]: pod.node() for pod in stage.pods}
    nodes = {node.name: node.address() for node in stage.cluster.workers}
    with ExitStack() as stack:
        for address, node in pods.items():
            stack.enter_context(_route(address, nodes[node]))
        yield list(pods)


@contextmanager
def _route(address, node):
    host.run("ip", "route", "replace", address, "via", node)
    try:
        yield
    finally:
        host.run("ip", "route", "delete", address)


def output_rules(*rules):
    """NAT for the connections that this machine opens."""
    lines = ["chain output {", "type nat hook output priority -120", *rules, "}"]
    return machine.nft_table(host, "\n".join(lines))


def _address(service, port):
    return service.reachable(), port


def _spread(stage, lane, **options):
    return stage.cluster.service(manifests.tcp(HTTP, HTTP + lane), app=APP, **options)


def _create(stage, lane, **options):
    """Gives a Service for all pods, and a list with one Service for each pod.

    iperf3's two connections must reach one pod, and sockperf's single one would pick a pod by luck.
    So these visit each pod in turn, which gives every pod the same share of the work on every path.
    """
    singles = []
    for number, pod in enumerate(stage.pods):
        # iperf3 needs one number for TCP and UDP.
        node_port = 30_000 + lane * len(stage.pods) + number
        ports = [
            manifests.tcp(HTTP, HTTP + lane),
            manifests.tcp(IPERF3, IPERF3 + lane, nodePort=node_port),
            manifests.udp(IPERF3, IPERF3 + lane, nodePort=node_port),
            manifests.tcp(SOCKPERF, SOCKPERF + lane),
        ]
        singles.append(stage.cluster.service(*ports, selector={POD_LABEL: pod.name}, **options))
    return _spread(stage, lane, **options), singles


def _path(stage, services, locate):
    spread, singles = services
    for service in *singles, spread:
        first_byte(*locate(service, HTTP))
    wait_for_endpoints(*locate(spread, HTTP), len(stage.pods))
    # The first node to answer does not prove that the others have their rules.
    for node in stage.cluster.workers:
        first_byte(node.address(), spread.node_port(HTTP))
    return {
        "http": [locate(spread, HTTP)],
        "iperf3": [locate(service, IPERF3) for service in singles],
        "sockperf": [locate(service, SOCKPERF) for service in singles],
    }
