"""Compares the kernel with what the Services call for, worked out without kindlb's planner."""

from ipaddress import ip_address, ip_network

from harness.clients import host
from harness.cluster import EXCLUDED_LABEL
from harness.engine import Container
from harness.observe import helpers
from harness.service import FINALIZER, REACHABLE, family_of
from harness.specs import MODE

from .kernel import Frontend, Kernel


def check(forwarder, clusters, kernel=None):
    """`clusters` are all that have load balancers. Each of their backend nodes has an endpoint.

    `kernel` is a view of the forwarder's that leaves out what is not for Services.
    """
    network = clusters[0].network
    wanted = {}
    for cluster in clusters:
        for front, frontend in _frontends(cluster):
            assert front not in wanted, f"two Services have {front}"
            wanted[front] = frontend

    kernel = kernel or Kernel.of(forwarder, network)
    listed = kernel.frontends()
    # Each pod that is probed has a frontend of its own, and the container forwarder has one
    # that leads nowhere, by which kindlb tests the route to it.
    found = {front: frontend for front, frontend in listed.items() if frontend.owner}
    private = [frontend.backends for frontend in listed.values() if not frontend.owner]
    assert private.count(frozenset()) == (forwarder == "container"), listed
    pods = {pod for frontend in wanted.values() if frontend.next_hops for pod in frontend.backends}
    assert set().union(*private) <= pods, listed
    differences = [
        f"{front}: wanted {wanted.get(front)}, found {found.get(front)}"
        for front in wanted.keys() | found.keys()
        if wanted.get(front) != found.get(front)
    ]
    assert not differences, "\n".join(differences)
    _assert_equal("owners", kernel.owners(), {frontend.owner for frontend in wanted.values()})
    _assert_equal("routes", kernel.held_addresses(), {address for address, _, _ in listed})

    others = helpers("forwarder", network.name) if forwarder == "host" else Kernel(host).contents()
    assert not others, f"the other forwarder has left {others}"


def _assert_equal(what, found, wanted):
    assert found == wanted, f"{what}: {found - wanted} left over, {wanted - found} missing"


def _frontends(cluster):
    services = [s for s in cluster.api.list("services") if s["spec"]["type"] != "ClusterIP"]
    nodes = _backend_nodes(cluster) if services else []
    for service in services:
        metadata, spec = service["metadata"], service["spec"]
        mode = metadata.get("annotations", {}).get(MODE)
        for address in _published_addresses(service):
            version = ip_address(address).version
            own_nodes = [node for node in nodes if ip_address(node).version == version]
            ranges = spec.get("loadBalancerSourceRanges", [])
            pods = _ready_pods(cluster, service, family_of(address)) if mode == "pod" else set()
            for port in spec["ports"]:
                if mode == "pod":
                    backends = {(pod, port["targetPort"]) for pod, _ in pods}
                else:
                    node_port = None if mode == "passthrough" else port["nodePort"]
                    backends = {(node, node_port) for node in own_nodes}
                frontend = Frontend(
                    owner=f"{cluster.name}/default/{metadata['name']}",
                    backends=frozenset(backends),
                    sources=frozenset(r for r in ranges if ip_network(r).version == version),
                    is_sticky=spec["sessionAffinity"] == "ClientIP",
                    next_hops=frozenset(pods),
                )
                yield (address, port["protocol"].lower(), port["port"]), frontend


def _published_addresses(service):
    metadata, spec, status = service["metadata"], service["spec"], service["status"]
    addresses = [entry["ip"] for entry in status["loadBalancer"].get("ingress", [])]
    conditions = {c["type"]: c["status"] for c in status.get("conditions", [])}
    found = {
        "families": [family_of(address) for address in addresses],
        "finalizer": FINALIZER in metadata.get("finalizers", []),
        "reachable": conditions.get(REACHABLE),
        "deleted": "deletionTimestamp" in metadata,
    }
    is_served = spec["type"] == "LoadBalancer"
    assert found == {
        "families": spec["ipFamilies"] if is_served else [],
        "finalizer": is_served,
        "reachable": "True" if is_served else None,
        "deleted": False,
    }, f"{metadata['name']}: {found}, {status.get('conditions')}"
    return addresses


def _ready_pods(cluster, service, family):
    """Pairs of a pod's address and its node's."""
    label = f"kubernetes.io/service-name={service['metadata']['name']}"
    return {
        (endpoint["addresses"][0], Container(endpoint["nodeName"]).address(family))
        for listed in cluster.api.list("endpointslices", labelSelector=label)
        if listed["addressType"] == family
        for endpoint in listed["endpoints"] or []
        if endpoint["conditions"]["ready"]
    }


def _backend_nodes(cluster):
    nodes = [node["metadata"] for node in cluster.api.list("nodes")]
    names = [node["name"] for node in nodes if EXCLUDED_LABEL not in node["labels"]]
    return [
        address
        for container in (Container(name).inspect() for name in names)
        if container["State"]["Status"] == "running"
        for network in container["NetworkSettings"]["Networks"].values()
        for address in (network["IPAddress"], network["GlobalIPv6Address"])
        if address
    ]
