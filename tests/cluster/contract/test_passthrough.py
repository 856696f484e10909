"""Packets that reach a node unchanged."""

import re
import socket
import struct
from contextlib import ExitStack

import pytest

from harness import engine, machine, netns
from harness.clients import host
from harness.machine import nft_table
from harness.manifests import DUAL_STACK, HTTP, tcp, udp, unique
from harness.reports import ip_modes, reachable_addresses
from harness.specs import FAMILIES, MODE, NO_NODE_PORTS, PASSTHROUGH
from harness.wait import eventually, wait_for

from .support.faults import blocked_port, unknown_to_kube_proxy
from .support.traffic import BRIEFLY, names, outcome, pods_reached, wait_for_pods

pytestmark = pytest.mark.usefixtures("kindlb")

# kube-proxy and WireGuard use the low two bytes, and Tailscale the third.
BITS_OF_OTHERS = 0x00FF_FFFF


def test_a_service_works_without_node_ports_and_then_with_them(main):
    service = main.service(type="ClusterIP", **DUAL_STACK)
    service.patch(type="LoadBalancer", **NO_NODE_PORTS)
    addresses = reachable_addresses(service)
    assert "nodePort" not in service.get()["spec"]["ports"][0]
    assert ip_modes(service) == {"VIP"}
    for address in addresses:
        assert pods_reached(address) == names(main.backends)

    service.patch(allocateLoadBalancerNodePorts=True)
    assert service.node_port()
    wait_for(lambda: ip_modes(service) == {"Proxy"}, "the mode to change")
    assert reachable_addresses(service) == addresses
    for address in addresses:
        wait_for_pods(address, main.backends)


def test_a_port_without_a_node_port_decides_and_not_the_flag(main):
    explicit = main.service(tcp(80, nodePort=30081), **NO_NODE_PORTS)
    mixed = main.service(tcp(80, nodePort=30082), udp(53), **NO_NODE_PORTS)

    assert host.http(explicit.reachable()).pod in names(main.backends)
    assert host.http(mixed.reachable()).pod in names(main.backends)
    assert host.udp(mixed.address()).pod in names(main.backends)
    assert (ip_modes(explicit), ip_modes(mixed)) == ({"Proxy"}, {"VIP"})


def test_the_annotation_bypasses_the_node_ports(main):
    service = main.service(**PASSTHROUGH | DUAL_STACK)

    with ExitStack() as blocks:
        for node in main.workers:
            blocks.enter_context(blocked_port(node, service.node_port()))
        for address in reachable_addresses(service):
            assert pods_reached(address) == names(main.backends)
    assert ip_modes(service) == {"VIP"}


def test_two_clusters_with_the_same_ranges_each_get_their_own_traffic(main, second):
    """kube-proxy is in iptables mode in one, and in nftables mode in the other."""
    options = NO_NODE_PORTS | DUAL_STACK | {"name": unique("twin")}
    services = {c: c.service(tcp(80), udp(53), **options) for c in (main, second)}
    addresses = {cluster: reachable_addresses(service) for cluster, service in services.items()}

    with engine.plain_container() as container:
        places = [container, main.workers[0], main.backends[0], second.nodes[0], second.backends[0]]
        clients = {"the host": host} | {place.name: place.client() for place in places}
        for bridge_nf in 0, 1:
            with machine.bridge_netfilter(bridge_nf):
                for cluster, pair in addresses.items():
                    for name, client in clients.items():
                        print(f"from {name} to {cluster.name}, with bridge-nf {bridge_nf}")
                        assert_serves(cluster, pair, client)


def assert_serves(cluster, addresses, client):
    for address in addresses:
        requests = [client.http, client.udp] * 5
        assert {request(address).pod for request in requests} <= names(cluster.backends)
        assert client.http(address, body=bytes(200_000)).received == 200_000


def test_the_bits_that_others_use_in_a_mark_are_left_alone(main):
    address = main.service(**NO_NODE_PORTS).reachable()

    for bits in 0, BITS_OF_OTHERS:
        chains = f"""
            chain before {{
                type filter hook output priority mangle
                ip daddr {address} meta mark set {bits} ct state new ct mark set {bits}
            }}
            chain after {{
                type filter hook postrouting priority 300
                ip daddr {address} meta mark & {BITS_OF_OTHERS} != {bits} drop
                ip daddr {address} ct mark & {BITS_OF_OTHERS} != {bits} drop
            }}"""
        with nft_table(host, chains):
            assert eventually(lambda: host.http(address, timeout=BRIEFLY)).port == HTTP


def test_a_connection_that_comes_before_kube_proxy_waits_for_it(main):
    services = [main.service(**NO_NODE_PORTS, ipFamilies=[family]) for family in FAMILIES]

    for service, family in zip(services, FAMILIES, strict=True):
        assert host.http(service.address(family)).pod in names(main.backends)


def test_a_node_that_has_not_learnt_the_address_keeps_it_from_being_ready(main):
    service = main.service()
    address = service.reachable()

    with unknown_to_kube_proxy(main.workers[0], address, "tcp"):
        service.annotate({MODE: "passthrough"})
        wait_for(lambda: service.condition()["status"] == "False", "the mode to change")
        service.reachable()
        assert "some connections to port 80/tcp fail" in service.condition()["message"]

    wait_for(lambda: "fail" not in service.condition()["message"], "every node to answer")
    assert pods_reached(address) == names(main.backends)


def test_a_packet_that_a_node_sends_back_does_not_go_round_again(second):
    """The node masquerades it, so it returns with the node's address as its source."""
    addresses = reachable_addresses(second.service(tcp(80), udp(53), **PASSTHROUGH | DUAL_STACK))
    arrived = {}

    for address in addresses:
        assert host.udp(address).pod in names(second.backends)
        with unknown_to_kube_proxy(second.control_plane, address, "udp") as arrivals:
            assert outcome(host.udp, address) == "silent"
            arrived[address] = arrivals()

    assert arrived == dict.fromkeys(addresses, 1)


def test_a_change_to_passthrough_drops_no_syn(main):
    service = main.service(**DUAL_STACK)
    addresses = reachable_addresses(service)
    opened = [host.http_session(address) for address in addresses]

    def answers_until(condition, what):
        def check():
            for address in addresses:
                with host.connect(address, 80) as connection:
                    resent.append(resent_segments(connection))
            return condition()

        wait_for(check, what)

    resent = []
    service.annotate({MODE: "passthrough"})
    answers_until(lambda: ip_modes(service) == {"VIP"}, "the mode to change")
    answers_until(lambda: service.condition()["status"] == "True", "it to be reachable")

    assert set(resent) == {0}
    for session in opened:
        with session:
            assert session.request().port == HTTP


def test_a_connection_outlives_a_spell_without_endpoints(main, selection):
    pod = main.backends[0]
    selection.choose(pod)
    service = main.service(selector=selection.selector, **PASSTHROUGH)

    with host.http_session(service.reachable()) as session:
        selection.choose()
        wait_for(lambda: service.condition()["reason"] == "NoEndpoints", "the endpoint to go")
        selection.choose(pod)
        wait_for(
            lambda: session.request() and service.condition()["status"] == "True",
            "the endpoint to return",
        )


def resent_segments(connection):
    """tcpi_total_retrans, which ends the first 104 bytes of Linux's tcp_info."""
    info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 104)
    return struct.unpack("100xI", info)[0]


def test_probes_use_no_port_that_a_client_may_get(second):
    """They would spoil it on a node whose kube-proxy is late."""
    address = second.service(**PASSTHROUGH).reachable()

    probes = second.control_plane.exec("conntrack", "-L", "-p", "tcp", "-d", address)
    ports = [int(port) for port in re.findall(r"sport=(\d+) dport=80 ", probes)]

    highest = int(host.run("sysctl", "-n", "net.ipv4.ip_local_port_range").split()[1])
    assert ports
    assert min(ports) > highest


def test_a_reply_that_outlives_its_conntrack_entry_does_not_end_the_flow(main):
    address = main.service(udp(53), **PASSTHROUGH).reachable()

    with host.connect(address, 53, socket.SOCK_DGRAM) as flow, engine.plain_container() as other:
        with netns.entered(other.client().namespace):
            late = socket.socket(type=socket.SOCK_DGRAM)
        with late:
            late.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
            late.bind((address, 53))
            # So that the reply does not wait for ARP.
            other.client().ping(main.network.gateway())
            late.sendto(b"late", flow.getsockname())

        flow.send(b"echo")
        assert flow.recv(16) == b"echo"
