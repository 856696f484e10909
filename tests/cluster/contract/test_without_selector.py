"""Services whose EndpointSlices are written by hand, with addresses or with DNS names."""

import pytest

from harness import engine
from harness.clients import host
from harness.forwarders import USERS
from harness.manifests import DUAL_STACK, HTTP, UDP, tcp, udp
from harness.reports import reachable_addresses, wait_for_warning, wait_until_unreachable
from harness.specs import FAMILIES
from harness.wait import wait_for

from .support.dns import NameServer, with_own_resolver
from .support.endpoints import Slice, endpoint
from .support.examples import apply_example
from .support.outside import lan_server
from .support.traffic import BRIEFLY, pods_reached, wait_for_pods, wait_until_refused

# Each look-up asks for both families, and may try again.
SEVERAL_LOOK_UPS = 8


@pytest.fixture
def dns(_clusters, launcher, forwarder, tmp_path):
    """The name server of a running kindlb."""
    flags = "--forwarder", forwarder, "-v", "3"
    with NameServer() as server:
        with_own_resolver(tmp_path, lambda: launcher.shared(*flags, user=USERS[forwarder]))
        yield server


def service_for(cluster, name, **options):
    service = cluster.service(tcp(80), udp(53), selector=None, **options)
    Slice(cluster, service, "FQDN", [{"addresses": [name]}])
    return service


def hostname(container):
    return container.inspect()["Config"]["Hostname"]


def wait_for_server(address, container):
    name = hostname(container)
    wait_for(lambda: pods_reached(address, timeout=BRIEFLY) == {name}, f"{name} to answer")


def wait_for_look_ups(dns, name):
    enough = dns.queries[name] + SEVERAL_LOOK_UPS
    wait_for(lambda: dns.queries[name] >= enough, f"more queries for {name}")


def test_slices_of_addresses_are_followed(kindlb, main):
    service = main.service(tcp(80), udp(53), selector=None, **DUAL_STACK)
    slices = {family: Slice(main, service, family) for family in FAMILIES}
    wait_until_refused(*(service.address(family) for family in FAMILIES))

    for pod in main.backends:
        for family, endpoints in slices.items():
            endpoints.write(endpoint(pod, family=family))
        for family in FAMILIES:
            wait_for_pods(service.reachable(family), [pod])


def test_a_name_is_served_on_the_slices_port_for_both_families(main, dns):
    with engine.plain_container() as server:
        dns.set("both.example.test", *(server.address(family) for family in FAMILIES))
        service = service_for(main, "both.example.test", **DUAL_STACK)

        for address in reachable_addresses(service):
            for client in host, main.workers[0].client(), main.backends[0].client():
                over_tcp, over_udp = client.http(address), client.udp(address)
                assert (over_tcp.pod, over_tcp.port) == (hostname(server), HTTP)
                assert (over_udp.pod, over_udp.port) == (hostname(server), UDP)


def test_a_name_may_lead_off_the_kind_network(main, dns):
    with lan_server() as (server, server_address):
        dns.set("far.example.test", server_address)
        address = service_for(main, "far.example.test").reachable()

        for client in host, main.backends[0].client():
            assert client.http(address).pod == hostname(server)


@pytest.mark.extended
@pytest.mark.extended
def test_a_name_is_followed_by_its_ttl_and_outlives_a_dns_failure(main, dns):
    short, long = "api.example.test", "stable.example.test"
    with engine.plain_container() as near, lan_server() as (far, far_address):
        dns.set(short, near.address(), ttl=1)
        dns.set(long, near.address(), ttl=300)
        (service,), stable = apply_example(main, "dns-name"), service_for(main, long)
        address = service.reachable()
        wait_for_server(address, near)
        wait_for_server(stable.reachable(), near)
        queries_for_long = dns.queries[long]

        dns.set(short, far_address, ttl=1)
        wait_for_server(address, far)

        dns.failing = True
        wait_for_look_ups(dns, short)
        assert pods_reached(address) == {hostname(far)}
        assert service.condition()["status"] == "True"

        dns.set(short, near.address(), ttl=1)
        dns.failing = False
        wait_for_server(address, near)
        assert dns.queries[long] == queries_for_long


def test_a_name_without_an_address_is_reported_until_it_has_one(main, dns):
    service = service_for(main, "late.example.test")
    wait_for_warning(service, "EndpointNotResolved", "late.example.test")
    wait_until_unreachable(service, "EndpointNotResolved")
    wait_until_refused(service.address())

    with engine.plain_container() as server:
        dns.set("late.example.test", server.address())
        assert host.http(service.reachable()).pod == hostname(server)
