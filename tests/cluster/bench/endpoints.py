"""A Service with very many endpoints. Real pods are too heavy, so each pod has many addresses.

The part `endpoints` measures new connections with 500 endpoints, on two pods.
"""

from ipaddress import ip_network

from harness import manifests, netns
from harness.commands import run

from . import traffic
from .figures import Target
from .loads import CONNECTIONS
from .observe import POD_MODE, wait_for_endpoints
from .rounds import Comparison
from .servers import SERVERS

MANY = 500
# They lie within the cluster's pod range, so that nodes do not masquerade them, but in no node's.
RANGES = [ip_network("10.244.201.0/24"), ip_network("10.244.202.0/24")]


def endpoints(stage):
    stage.serve("--forwarder=host")
    for pod, node, addresses in zip(stage.pods, stage.cluster.workers, RANGES, strict=True):
        _give(pod, node, addresses)
    few = "with two"
    paths = {few: _path(stage, 6, len(stage.pods)), traffic.POD: _path(stage, 7, MANY)}
    stage.wait_until_quiet()
    comparison = Comparison(traffic.POD, few, Target(least=0.9))
    (figure,) = traffic.measure(stage, CONNECTIONS, paths, [comparison])
    figure.measure = f"new connections with {MANY} endpoints"
    return [figure]


def _give(pod, node, addresses):
    with netns.entered(pod.client().namespace):
        run("ip", "route", "replace", "local", addresses, "dev", "lo")
    node.run("ip", "route", "replace", addresses, "via", pod.get()["status"]["podIP"])


def _path(stage, lane, count):
    port = manifests.tcp(80, SERVERS["http"] + lane)
    service = stage.cluster.service(port, selector=None, annotations=POD_MODE)
    listed = [
        {
            "addresses": [str(addresses[1 + number])],
            "nodeName": node.name,
            "conditions": {"ready": True},
        }
        for node, addresses in zip(stage.cluster.workers, RANGES, strict=True)
        for number in range(count // len(RANGES))
    ]
    ports = [{"name": port["name"], "port": port["targetPort"]}]
    stage.cluster.create(manifests.endpoint_slice(service.name, ports, listed))
    address = service.reachable()
    wait_for_endpoints(address, 80, count)
    return {"http": [(address, 80)]}
