"""What a release has stored, in Services, containers and the kernel, a later one adopts whole."""

from contextlib import contextmanager

from cli.support.shell import Shell
from contract.support.outside import host_addresses
from contract.support.traffic import entry_node, names, wait_for_admission
from faults.support import audit
from faults.support.rig import addresses_of, newcomer, web
from faults.support.traffic import NewConnections, Traffic
from harness.clients import host
from harness.forwarders import each_forwarder
from harness.manifests import DUAL_STACK
from harness.observe import helpers
from harness.reports import wait_until_unreachable
from harness.specs import (
    AFFINITY,
    IPS,
    NO_NODE_PORTS,
    PASSTHROUGH,
    free_address,
    only,
)
from harness.wait import eventually, wait_for

# If they were placed anew on two nodes, all would stay where they were once in a million times.
CLIENTS = [f"198.51.100.{number}" for number in range(1, 21)]


@contextmanager
def kept_out(client, address):
    """Fails if the client gets a single answer meanwhile."""
    stream = NewConnections(client, address, timeout=0.1)
    stream.start()
    try:
        yield
    finally:
        stream.ended.set()
        stream.join()
    assert stream.attempts
    assert all(attempt.error for attempt in stream.attempts), "the source ranges were lifted"


@each_forwarder
def test_this_build_takes_over_and_loses_nothing(
    release, launcher, main, forwarder, selection, serve, assert_nothing_left
):
    gateways = only(main.network.gateway("IPv4"), main.network.gateway("IPv6"))
    guarded, counted, deleted = web(main, loadBalancerSourceRanges=gateways), web(main), web(main)
    sticky = [web(main, **AFFINITY), web(main, **AFFINITY | PASSTHROUGH)]
    busy = [guarded, *sticky, web(main, **PASSTHROUGH | NO_NODE_PORTS)]
    # Passthrough has not begun for these, because they have never had a ready endpoint.
    waiting = PASSTHROUGH | {"selector": selection.selector}
    held = [web(main, **waiting), web(main, **waiting | NO_NODE_PORTS)]
    services, outsider = [*busy, *held, counted], main.control_plane.client()

    def placements():
        return {
            (address, client): entry_node(main, host.http(address, source=(client, 0)))
            for address in (service.address() for service in sticky)
            for client in CLIENTS
        }

    def stored():
        return {
            "addresses": [service.addresses() for service in services],
            "annotations": [service.get()["metadata"]["annotations"] for service in services],
        }

    def containers():
        return {helper.inspect()["Id"] for helper in helpers()}

    def connections(build):
        ports = Shell(build).status_of(counted)["ports"]
        return [port["connections"] for port in ports]

    old = serve(release, "--keep-on-exit")
    addresses = addresses_of(*busy)
    wait_for_admission(addresses_of(counted), admitted=[outsider])
    deleted.reachable()
    for service in held:
        wait_until_unreachable(service, "NoEndpoints")
    before, kept, counts = stored(), containers(), connections(release)
    assert all(counts)

    with host_addresses(*CLIENTS), Traffic(addresses) as traffic:
        placed = placements()
        with kept_out(outsider, guarded.address()):
            # The release stops in the 1.5 s for which it holds back a new passthrough address.
            late = web(main, **PASSTHROUGH | NO_NODE_PORTS)
            late.address()
            assert old.stop() == 0
            main.api.delete("services", deleted.name)
            added = newcomer(main)
            new = serve(launcher)

            # Only this build can have served the one and let the other go.
            assert host.http(added.reachable()).pod in names(main.backends)
            wait_for(lambda: not main.api.exists("services", deleted.name), "the Service to go")
            selection.choose(*main.backends)
            for address in addresses_of(*held, late):
                assert {host.http(address).pod, host.udp(address).pod} <= names(main.backends)
            traffic.wait_until_steady()
        assert [attempt.error for attempt in traffic.take_attempts() if attempt.error] == []
        assert placements() == placed, "affinity was forgotten"
    assert stored() == before
    # The Services that came meanwhile may need one more, for their portmaps.
    assert kept <= containers() and len(containers()) <= len(kept) + 1
    assert connections(launcher) == counts
    eventually(lambda: audit.check(forwarder, [main]))

    assert new.stop() == 0
    assert_nothing_left([*services, late, added], but_for=["kindlb.dev/assigned-ips"])


@each_forwarder
def test_cleanup_removes_all_that_the_release_kept(
    release, launcher, main, serve, assert_nothing_left
):
    service = main.service(**AFFINITY | PASSTHROUGH | DUAL_STACK)
    old = serve(release, "--keep-on-exit")
    address = service.reachable()
    assert old.stop() == 0
    assert host.http(address).pod in names(main.backends)

    Shell(launcher).succeed("cleanup")

    assert_nothing_left([service])


def test_a_service_gets_back_the_address_that_the_release_recorded(release, launcher, main):
    # Not its first choice, so that only the record on the Service can bring it back.
    unusual = free_address(main.network)
    service = main.service(annotations={IPS: unusual})
    old = release.serve()
    assert service.address() == unusual
    assert old.stop() == 0
    service.annotate({IPS: None})
    assert service.ingress() == []

    launcher.serve()

    assert service.address() == unusual
