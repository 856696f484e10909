"""A Service keeps working while its type, ports, pods and families change."""

import pytest

from harness.clients import host
from harness.manifests import DUAL_STACK, HTTP, UDP, tcp, udp
from harness.reports import reachable_addresses
from harness.wait import eventually, wait_for

from .support.traffic import BRIEFLY, outcome, wait_until_refused

pytestmark = pytest.mark.usefixtures("kindlb")

# Kubernetes gives out the lowest NodePorts last.
CHOSEN_NODE_PORT = 30080


def wait_for_both_protocols(addresses, port):
    for address in addresses:
        assert eventually(lambda a=address: host.http(a, port, timeout=BRIEFLY)).port == HTTP
        assert eventually(lambda a=address: host.udp(a, port, timeout=BRIEFLY)).port == UDP


def wait_until_dead(address, port):
    def is_dead(request):
        try:
            return outcome(request, address, port) != "answered"
        except OSError as error:
            # A firewall's EPERM would not look like a dead address to a UDP client.
            assert not isinstance(error, PermissionError)
            return True

    wait_for(lambda: is_dead(host.http) and is_dead(host.udp), f"{address} to stop answering")


def test_type_and_ports_of_a_tcp_and_udp_service_change(main, selection):
    selection.choose(main.backends[0])
    service = main.service(
        tcp(80), udp(80), type="ClusterIP", selector=selection.selector, **DUAL_STACK
    )
    service.patch(type="NodePort")
    eventually(lambda: host.http(main.workers[0].address(), service.node_port(), timeout=BRIEFLY))
    assert service.ingress() == []

    service.patch(type="LoadBalancer")
    addresses = reachable_addresses(service)
    wait_for_both_protocols(addresses, 80)

    old_node_port, moved = service.node_port(), {"nodePort": CHOSEN_NODE_PORT}
    service.patch(ports=[tcp(80, **moved), udp(80, **moved)])
    for node in main.workers:
        wait_until_dead(node.address(), old_node_port)
    wait_for_both_protocols(addresses, 80)

    service.patch(ports=[tcp(81, **moved), udp(81, **moved)])
    wait_for_both_protocols(addresses, 81)
    wait_until_refused(*addresses, tcp_port=80, udp_port=80)

    selection.choose()
    wait_until_refused(*addresses, tcp_port=81, udp_port=81)
    selection.choose(main.backends[0])
    wait_for_both_protocols(addresses, 81)
    assert list(service.addresses().values()) == addresses

    service.patch(type="ClusterIP", ports=[tcp(81), udp(81)])
    wait_for(lambda: not service.finalizers(), "the teardown")
    assert service.ingress() == []
    wait_until_dead(addresses[0], 81)


def test_a_second_family_comes_and_goes_on_a_live_service(main):
    service = main.service(ipFamilies=["IPv6"])
    first = service.reachable("IPv6")

    with host.http_session(first) as session:
        service.patch(ipFamilies=["IPv6", "IPv4"], **DUAL_STACK)
        second = service.address("IPv4")
        assert [entry["ip"] for entry in service.ingress()] == [first, second]
        assert eventually(lambda: host.http(second, timeout=BRIEFLY)).port == HTTP

        service.patch(ipFamilies=["IPv6"], ipFamilyPolicy="SingleStack")
        wait_for(lambda: service.addresses() == {"IPv6": first}, "the IPv4 address to go")
        wait_until_dead(second, 80)

        assert session.request().port == HTTP
