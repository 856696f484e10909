"""Traffic to a Service."""

import random
import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.clients import TIMEOUT, host
from harness.manifests import DUAL_STACK, ECHO, UDP, tcp, udp
from harness.observe import choice, helpers, portmaps
from harness.reports import reachable_addresses, wait_for_warning, wait_until_unreachable
from harness.specs import MODE, MODES
from harness.wait import eventually

from .marks import by_link, by_tunnel, on_podman, on_rootless, only_on

pytestmark = pytest.mark.usefixtures("kindlb")

LARGE = 50_000_000
SHORT_CONNECTIONS = 6000


def test_tcp_and_udp_answer_in_each_mode_and_family(laptop, pod, kindlb, way):
    services = [
        laptop.service(tcp(80), udp(53), annotations={MODE: mode}, **DUAL_STACK) for mode in MODES
    ]

    for service in services:
        for address in reachable_addresses(service):
            for client in host, pod.client():
                assert client.http(address).pod == pod.name
                assert client.udp(address).port == UDP
    assert choice(kindlb) == ("container", "direct" if way == "link" else "tunnel")


def test_large_transfers_arrive_whole(laptop, family):
    address = laptop.service(tcp(80), tcp(7, ECHO), **DUAL_STACK).reachable(family)
    data = random.randbytes(LARGE)

    assert host.http(address, body=data, timeout=6 * TIMEOUT).received == LARGE
    with (
        host.connect(address, 7, timeout=6 * TIMEOUT) as stream,
        stream.makefile("rb") as reader,
        ThreadPoolExecutor() as sender,
    ):
        sender.submit(stream.sendall, data)
        is_whole = reader.read(LARGE) == data
    assert is_whole


def test_a_datagram_larger_than_a_packet_comes_back(laptop):
    address = laptop.service(udp(53)).reachable()
    data = b"echo".ljust(4000)

    # Under pasta a pod has a smaller MTU than its node, which the first datagram finds out.
    assert eventually(lambda: host.datagrams(address, 53, data, timeout=1)) == [data]


@on_rootless
def test_a_half_close_is_passed_on(laptop):
    """gvproxy 0.8.1 passes none on."""
    assert host.echo(laptop.service(tcp(7, ECHO)).reachable(), 7, b"last words") == b"last words"


def test_thousands_of_short_connections_all_pass(laptop):
    assert_short_connections_pass((laptop.service().reachable(), 80))


@by_tunnel
def test_thousands_of_short_connections_to_a_portmap_all_pass(laptop):
    service = laptop.service()
    service.reachable()
    assert_short_connections_pass(portmaps(service)["80/tcp"])


def assert_short_connections_pass(target):
    outcomes = []

    def ask(_):
        # After a failure each of the rest might wait for its timeout.
        if any(outcome != "answered" for outcome in outcomes[-32:]):
            return
        try:
            with socket.create_connection(target, TIMEOUT) as stream:
                stream.sendall(b"GET / HTTP/1.1\r\nHost: web\r\n\r\n")
                outcomes.append("answered" if stream.recv(1000) else "closed")
        except OSError as error:
            outcomes.append(repr(error))

    with ThreadPoolExecutor(32) as clients:
        list(clients.map(ask, range(SHORT_CONNECTIONS)))

    assert Counter(outcomes) == {"answered": SHORT_CONNECTIONS}


@only_on("rootless-docker")
@by_tunnel
def test_an_ipv6_only_service_answers_through_a_tunnel(laptop, pod):
    assert_ipv6_only_service_answers(laptop, pod)


@by_link
def test_an_ipv6_only_service_answers_through_a_link(laptop, pod):
    assert_ipv6_only_service_answers(laptop, pod)


def assert_ipv6_only_service_answers(laptop, pod):
    address = laptop.service(tcp(80), udp(53), ipFamilies=["IPv6"]).reachable("IPv6")

    for client in host, pod.client():
        assert client.http(address).pod == pod.name
        assert client.udp(address).port == UDP


@on_podman
@by_tunnel
@pytest.mark.parametrize("port", [tcp(80), udp(53)], ids=["tcp", "udp"])
def test_an_ipv6_only_service_costs_one_container_and_answers_pods(laptop, pod, port):
    laptop.service().reachable()
    before = {helper.inspect()["Id"] for helper in helpers("portmap")}
    service = laptop.service(port, ipFamilies=["IPv6"])

    address = service.address("IPv6")

    request = pod.client().http if port["protocol"] == "TCP" else pod.client().udp
    assert eventually(lambda: request(address, timeout=1)).pod == pod.name
    assert "Podman publishes only IPv4" in wait_until_unreachable(service, "AccessFailed")
    assert "colima" not in wait_for_warning(service, "AccessFailed")
    assert len({helper.inspect()["Id"] for helper in helpers("portmap")} - before) == 1
