"""A Service's own address and port, on a desktop that sees only published ports."""

import os
import socket
from contextlib import ExitStack

import pytest

from harness import machine, netns
from harness.clients import Answer, assert_refused
from harness.imitation import LAN_ADDRESS
from harness.manifests import (
    DUAL_STACK,
    ECHO,
    HTTP,
    OTHER_HTTP,
    OTHER_UDP,
    SHARED_APP,
    UDP,
    tcp,
    udp,
)
from harness.observe import LOCALHOST, answers, choice, helpers, portmaps
from harness.reports import reachable_addresses
from harness.specs import NO_NODE_PORTS, POD
from harness.wait import eventually, wait_for

pytestmark = pytest.mark.usefixtures("tunnelling")

# The most that fits an IPv4 packet, which a portmap may use for either family.
FULL_SIZE = 65507
TCP_SLOTS, UDP_SLOTS = 16, 8


@pytest.mark.essential
def test_the_first_address_answers_here_and_in_the_cluster(tunnelling, main, desktop):
    address = main.service().address()

    assert desktop.http(address).node.startswith("main-")
    assert main.backends[0].client().http(address).node.startswith("main-")
    assert choice(tunnelling) == ("container", "tunnel")


@pytest.mark.essential
def test_tcp_and_udp_in_both_families(main, desktop):
    service = main.service(tcp(80), tcp(7, ECHO), udp(53), **DUAL_STACK)

    for address in reachable_addresses(service):
        assert desktop.http(address, body=bytes(5_000_000)).received == 5_000_000
        data = os.urandom(50_000)
        assert desktop.echo(address, 7, data) == data

        assert len(desktop.datagrams(address, 53, b"repeat 20", replies=20)) == 20
        datagram = b"echo".ljust(FULL_SIZE, b".")
        assert desktop.datagrams(address, 53, datagram) == [datagram]


def test_each_udp_client_has_a_session_of_its_own(main, desktop):
    address = main.service(udp(53)).reachable()

    with ExitStack() as stack:
        flows = [
            stack.enter_context(desktop.connect(address, 53, socket.SOCK_DGRAM)) for _ in range(20)
        ]
        for number, flow in enumerate(flows):
            flow.send(b"echo %d" % number)
        assert [flow.recv(100) for flow in flows] == [b"echo %d" % n for n in range(len(flows))]

        # A new session for each datagram would spread these over both pods.
        pods = set()
        for _ in range(20):
            flows[0].send(b"who")
            pods.add(Answer.parse(flows[0].recv(1000)).pod)
        assert len(pods) == 1


def test_passthrough(main, desktop):
    service = main.service(tcp(80), udp(53), annotations={"kindlb.dev/mode": "passthrough"})

    assert desktop.http(service.address()).port == HTTP
    assert desktop.udp(service.reachable()).port == UDP


@pytest.mark.essential
def test_pod_mode(main, desktop):
    service = main.service(tcp(80), udp(53), **POD | NO_NODE_PORTS | DUAL_STACK)

    for address in reachable_addresses(service):
        assert desktop.http(address, body=bytes(1_000_000)).received == 1_000_000
        assert desktop.udp(address).port == UDP
        assert main.backends[0].client().http(address).port == HTTP


def test_two_services_share_a_port_that_another_program_holds(main, second, desktop):
    with ExitStack() as stack:
        with netns.entered(desktop.namespace):
            stack.enter_context(machine.daemon_on(443))
        services = {
            cluster.name: cluster.service(tcp(443), udp(443), **DUAL_STACK)
            for cluster in (main, second)
        }

        for name, service in services.items():
            for family in "IPv4", "IPv6":
                assert desktop.http(service.reachable(family), 443).node.startswith(name)
                assert desktop.udp(service.reachable(family), 443).node.startswith(name)


def test_a_port_that_the_service_lacks_does_not_lead_to_another_program(main, desktop):
    address = main.service().reachable()

    with netns.entered(desktop.namespace), machine.daemon_on(2222):
        desktop.connect(LOCALHOST, 2222).close()
        with pytest.raises(ConnectionRefusedError):
            desktop.connect(address, 2222)


def test_source_ranges_take_this_machine_for_the_gateway(main, desktop, family):
    length = 32 if family == "IPv4" else 128
    gateway = f"{main.network.gateway(family)}/{length}"
    service = main.service(
        tcp(80), udp(53), ipFamilies=[family], loadBalancerSourceRanges=[gateway]
    )
    address = service.reachable(family)
    assert desktop.http(address).port == HTTP
    assert desktop.udp(address).port == UDP

    own = [f"{LAN_ADDRESS}/32", "127.0.0.0/8"] if family == "IPv4" else ["::1/128"]
    service.patch(loadBalancerSourceRanges=[*own, f"{address}/{length}"])

    wait_for(lambda: not answers(desktop.http, address), "the Service to close")
    wait_for(lambda: not answers(desktop.udp, address), "its UDP port to close")


def test_source_ranges_hold_for_a_neighbour_that_routes_to_an_alias(main, docker_desktop, desktop):
    """Linux answers for an alias on every interface."""
    lan, gateway = docker_desktop.side("lan"), f"{main.network.gateway()}/32"
    address = main.service(loadBalancerSourceRanges=[gateway]).reachable()
    lan.run("ip", "route", "add", address, "via", LAN_ADDRESS)
    relay = desktop.run("ss", "--listening", "--tcp", "--numeric", "--no-header", "src", address)
    relay_port = int(relay.split()[3].rpartition(":")[2])

    for port in 80, relay_port:
        assert not answers(lan.http, address, port)
    assert desktop.http(address).port == HTTP


@pytest.mark.essential
def test_editing_one_port_does_not_disturb_a_stream_on_another(main, desktop):
    service = main.service(tcp(80), tcp(81))
    address = service.reachable()
    kept = service.get()["spec"]["ports"][0]

    with desktop.http_session(address) as stream:
        pod = stream.request().pod
        service.patch(ports=[kept, tcp(82, OTHER_HTTP)])

        assert eventually(lambda: desktop.http(address, 82)).port == OTHER_HTTP
        wait_for(lambda: not answers(desktop.http, address, 81), "the old port to close")
        assert stream.request().pod == pod


def test_more_ports_than_one_container_publishes(main, desktop):
    earlier = main.service().reachable()
    streams = {1000 + n: (HTTP, OTHER_HTTP)[n % 2] for n in range(TCP_SLOTS + 2)}
    flows = {2000 + n: (UDP, OTHER_UDP)[n % 2] for n in range(UDP_SLOTS + 2)}

    with desktop.http_session(earlier) as stream:
        pod = stream.request().pod
        service = main.service(
            *(tcp(*port) for port in streams.items()), *(udp(*port) for port in flows.items())
        )
        address = service.reachable()

        assert {port: desktop.http(address, port).port for port in streams} == streams
        assert {port: desktop.udp(address, port).port for port in flows} == flows
        assert stream.request().pod == pod

    assert len(portmaps(service)) == len(streams) + len(flows)
    assert len(helpers("portmap")) > 1
    assert len(helpers("forwarder")) == 1


def test_portmaps_bind_loopback_only(main, desktop):
    service = main.service(tcp(80), udp(53))
    service.reachable()

    assert {address for address, _ in portmaps(service).values()} == {LOCALHOST}
    assert desktop.http(*portmaps(service)["80/tcp"]).port == HTTP
    # A spare pool may go between the listing and the look at it.
    published = eventually(lambda: [it.inspect()["NetworkSettings"]["Ports"] for it in helpers()])
    bound = {b["HostIp"] for ports in published for bindings in ports.values() for b in bindings}
    assert bound - {"::1"} == {LOCALHOST}


def test_sctp_is_explained_and_the_other_ports_work(main, desktop):
    service = main.service(tcp(80), {"name": "sctp", "protocol": "SCTP", "port": 9})

    event = service.event("ProtocolNotTunnelled")
    assert event["type"] == "Warning"
    assert "sctp" in event["message"].lower()
    assert desktop.http(service.address()).port == HTTP


def test_an_error_of_the_os_is_shown_in_full_and_outlived(main, desktop):
    setting = "net.ipv6.conf.lo.disable_ipv6"
    desktop.run("sysctl", f"{setting}=1")
    try:
        service = main.service(**DUAL_STACK)

        event = service.event("AccessFailed")
        assert "permission denied" in event["message"].lower()
        assert str(main.network.subnet("IPv6")[0]).removesuffix(":") in event["message"]

        def is_reachable_with_the_failure_named():
            condition = service.condition()
            assert condition.get("status") == "True"
            assert "permission denied" in condition["message"].lower()

        # The IPv4 tunnel works, and the condition is False only if none does.
        eventually(is_reachable_with_the_failure_named)
        assert desktop.http(service.address("IPv4")).port == HTTP
    finally:
        desktop.run("sysctl", f"{setting}=0")

    # The condition is True already, so it cannot say when the second tunnel is there.
    address = service.address("IPv6")
    assert eventually(lambda: desktop.http(address, timeout=1)).port == HTTP
    wait_for(lambda: "denied" not in service.condition()["message"].lower(), "the failure to go")


@pytest.mark.essential
def test_a_port_without_an_endpoint_is_refused(main, desktop):
    service = main.service(app="nothing")
    address = service.address()
    assert_refused(desktop.http, address)

    service.patch(selector={"app": SHARED_APP})
    assert desktop.http(service.reachable()).pod


@pytest.mark.parametrize("mode", [{}, POD], ids=["nodeport", "pod"])
def test_a_pod_sees_no_probe(second, desktop, mode):
    with netns.entered(second.backends[0].client().namespace):
        database = socket.create_server(("0.0.0.0", 0))
    with database:
        port = tcp(5432, database.getsockname()[1])
        address = second.service(port, **mode).reachable()

        # Every probe has had its turn by then.
        database.settimeout(8)
        with pytest.raises(TimeoutError):
            database.accept()
        with desktop.connect(address, 5432):
            database.accept()[0].close()
