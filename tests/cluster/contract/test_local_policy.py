"""externalTrafficPolicy: Local."""

from ipaddress import ip_address

import pytest

from harness.clients import host
from harness.forwarders import each_forwarder, own_address
from harness.manifests import DUAL_STACK, OTHER_HTTP, tcp, udp
from harness.reports import reachable_addresses
from harness.specs import FAMILIES, LOCAL, PASSTHROUGH
from harness.wait import eventually

from .support.endpoints import DRAINING, UNREADY, Slice, endpoint, pod_address
from .support.faults import blocked_port
from .support.outside import host_addresses
from .support.traffic import BRIEFLY, pods_reached, wait_for_pods, wait_until_refused

pytestmark = pytest.mark.usefixtures("kindlb")


def health_port(service):
    return service.get()["spec"]["healthCheckNodePort"]


def test_the_pod_sees_the_host_or_else_the_forwarder_container(main, forwarder):
    options = LOCAL | DUAL_STACK
    services = [main.service(tcp(80), udp(53), **options | mode) for mode in ({}, PASSTHROUGH)]

    for family in FAMILIES:
        client = own_address(forwarder, main.network, family)
        for service in services:
            address = service.reachable(family)
            assert host.http(address).client == client
            assert host.udp(address).client == client


def test_the_pod_sees_a_client_from_outside_the_node_subnet(main):
    services = [main.service(**LOCAL | DUAL_STACK | mode) for mode in ({}, PASSTHROUGH)]

    with host_addresses("198.51.100.7", "2001:db8::7") as clients:
        for family, client in zip(FAMILIES, clients, strict=True):
            assert ip_address(client) not in main.network.subnet(family)
            for service in services:
                assert host.http(service.reachable(family), source=(client, 0)).client == client


def test_only_nodes_with_endpoints_get_traffic(main, selection):
    service = main.service(tcp(8081, OTHER_HTTP), selector=selection.selector, **LOCAL | DUAL_STACK)

    for pod in main.backends:
        selection.choose(pod)
        # A node without endpoints drops the connection, so one wrong pick fails a whole round.
        for family in FAMILIES:
            wait_for_pods(service.address(family), [pod], 8081)


def test_a_pod_that_calls_the_address_is_seen_as_itself(main, selection):
    caller, server = main.backends
    selection.choose(server)
    service = main.service(selector=selection.selector, **LOCAL | DUAL_STACK | PASSTHROUGH)

    for family, address in zip(FAMILIES, reachable_addresses(service), strict=True):

        def is_seen_as_itself(family=family, address=address):
            answer = caller.client().http(address, timeout=BRIEFLY)
            assert (answer.pod, answer.client) == (server.name, pod_address(caller, family))

        eventually(is_seen_as_itself)


def test_terminating_endpoints_serve_only_when_none_is_ready(main):
    staying, leaving = main.backends
    service = main.service(tcp(80), udp(53), selector=None, **LOCAL)
    endpoints = Slice(main, service, endpoints=[endpoint(staying), endpoint(leaving)])
    address = service.address()
    wait_for_pods(address, [staying, leaving])

    endpoints.write(endpoint(staying), endpoint(leaving, DRAINING))
    wait_for_pods(address, [staying])

    endpoints.write(endpoint(staying, UNREADY), endpoint(leaving, DRAINING))
    wait_for_pods(address, [leaving])

    endpoints.write(endpoint(staying, UNREADY), endpoint(leaving, UNREADY))
    wait_until_refused(address)


@each_forwarder
def test_a_node_gets_traffic_only_while_its_health_port_says_so(main, selection):
    (old, new), node = main.backends, main.workers[1]
    selection.choose(old)
    service = main.service(selector=selection.selector, **LOCAL)
    address = service.reachable()

    with blocked_port(node, health_port(service)):
        selection.choose(old, new)
        eventually(lambda: host.http(node.address(), service.node_port(), timeout=BRIEFLY))
        assert pods_reached(address) == {old.name}
    wait_for_pods(address, [old, new])

    with blocked_port(node, health_port(service)):
        wait_for_pods(address, [old])
