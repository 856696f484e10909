"""A Service's address answers, from everywhere, on its own ports and no others."""

import os
from functools import partial
from itertools import product

import pytest

from harness import engine, machine
from harness.clients import assert_refused, host
from harness.forwarders import each_forwarder
from harness.manifests import (
    DUAL_STACK,
    ECHO,
    HTTP,
    OTHER_HTTP,
    OTHER_UDP,
    UDP,
    tcp,
    udp,
    unique,
)
from harness.reports import reachable_addresses
from harness.specs import FAMILIES
from harness.wait import eventually

pytestmark = pytest.mark.usefixtures("kindlb")

# Node and pod are picked at random. So many connections all but surely include the hard case, the
# one that is sent back to where it came from.
ENOUGH_TO_HAIRPIN = 40


def pods_of(cluster):
    return {backend.name for backend in cluster.backends}


def pods_answering(client, address):
    return {request(address).pod for request in [client.http, client.udp] * ENOUGH_TO_HAIRPIN}


def test_the_first_connection_after_the_address_appears_succeeds(main, second, family):
    for cluster in main, second:
        address = cluster.service(ipFamilies=[family]).address(family)
        assert host.http(address).pod in pods_of(cluster)


@each_forwarder
@pytest.mark.essential
def test_it_answers_the_host_nodes_pods_and_containers(main, second):
    services = {c: c.service(tcp(80), udp(53), **DUAL_STACK) for c in (main, second)}
    with engine.plain_container() as container:
        clients = {"the host": host, "a container": container.client()}
        for place in main.nodes + main.backends + second.nodes + second.backends:
            clients[place.name] = place.client()

        failures = []
        for bridge_nf, (cluster, service) in product([0, 1], services.items()):
            with machine.bridge_netfilter(bridge_nf):
                for address, name in product(reachable_addresses(service), clients):
                    try:
                        assert pods_answering(clients[name], address) == pods_of(cluster)
                    except OSError as error:
                        path = f"{name} to {cluster.name} at {address}, bridge-nf={bridge_nf}"
                        failures.append(f"{path}: {error!r}")
        assert not failures, "\n".join(failures)


@each_forwarder
def test_uploads_half_closes_large_datagrams_and_pings_get_through(main):
    service = main.service(tcp(80), tcp(7, ECHO), udp(53), **DUAL_STACK)

    for address in reachable_addresses(service):
        assert host.http(address, body=bytes(20_000_000)).received == 20_000_000
        assert host.echo(address, 7, b"last words") == b"last words"
        datagram = b"echo" + os.urandom(60_000)
        assert host.datagrams(address, 53, datagram) == [datagram]
        for client in host, main.workers[0].client(), main.backends[0].client():
            assert f"from {address}:" in client.ping(address)


def test_many_services_share_port_80_and_each_reaches_its_own_target(main, second):
    # The same names in both clusters, whose Service and pod ranges are the same too.
    targets = {unique("web"): target for target in [HTTP, OTHER_HTTP] * 6}
    services = [
        (cluster.service(tcp(80, target), name=name), cluster, target)
        for name, target in targets.items()
        for cluster in (main, second)
    ]

    assert len({service.address() for service, _, _ in services}) == len(services)
    for service, cluster, target in services:
        answer = host.http(service.reachable())
        assert answer.pod in pods_of(cluster)
        assert answer.port == target


def test_ports_come_and_go_on_a_live_service_without_disturbing_the_others(main):
    service = main.service(tcp(80), udp(53))
    address = service.reachable()
    kept = service.get()["spec"]["ports"]

    with host.http_session(address) as session:
        pod = session.request().pod

        service.patch(ports=[*kept, tcp(81, OTHER_HTTP), udp(54, OTHER_UDP)])
        assert eventually(lambda: host.http(address, 81)).port == OTHER_HTTP
        assert eventually(lambda: host.udp(address, 54, timeout=1)).port == OTHER_UDP

        service.patch(ports=kept)
        eventually(lambda: assert_refused(host.http, address, 81))
        eventually(lambda: assert_refused(host.udp, address, 54))

        assert session.request().pod == pod
    assert host.udp(address).port == UDP
    assert service.address() == address


def test_only_listed_ports_answer_whoever_else_uses_their_numbers(main):
    service = main.service(tcp(80), udp(53), **DUAL_STACK)
    unused, of_a_daemon, published = 81, 82, 83
    flags = [f"-p80:{HTTP}", f"-p53:{UDP}/udp", f"-p{published}:{HTTP}", f"-p{published}:{UDP}/udp"]

    with (
        machine.daemon_on(of_a_daemon),
        engine.plain_container(*flags),
        # By default a peer gets six ICMP errors at once. The node and its pod need all six.
        machine.sysctl("net.ipv4.icmp_ratelimit", 0),
        machine.sysctl("net.ipv6.icmp.ratelimit", 0),
    ):
        for family in FAMILIES:
            address, gateway = service.reachable(family), main.network.gateway(family)
            for client in host, main.workers[0].client():
                assert client.http(address).pod in pods_of(main)
                assert client.udp(address).pod in pods_of(main)
            for client in host, main.workers[0].client(), main.backends[0].client():
                for port in unused, of_a_daemon, published:
                    assert_refused(client.connect, address, port)
                    assert_refused(client.udp, address, port)
            assert_refused(host.udp, address, 80)

            # Both still serve on the host's own address.
            host.connect(gateway, of_a_daemon).close()
            assert eventually(partial(host.http, gateway, published)).port == HTTP
