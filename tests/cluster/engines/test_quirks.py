"""What one engine does in a way of its own."""

import signal
from contextlib import contextmanager
from ipaddress import ip_address

import pytest

from gateway.support.traffic import answer
from harness import engine, ingress
from harness.clients import host
from harness.commands import run
from harness.imitation import TUNNEL
from harness.manifests import udp
from harness.observe import choice, helpers, portmaps
from harness.reports import wait_for_warning, warnings
from harness.specs import IPS
from harness.wait import eventually, wait_for

from .marks import on_podman, only_on


@on_podman
def test_kindlbs_containers_take_no_turn_that_would_move_a_service(laptop, launcher):
    launcher.serve(TUNNEL)
    laptop.service().reachable()
    with engine.plain_container() as container:
        next_in_turn = str(ip_address(container.address()) + 1)
    service = laptop.service(annotations={IPS: next_in_turn})
    assert service.reachable() == next_in_turn
    published = portmaps(service)

    # The first UDP port takes another container.
    laptop.service(udp(53)).reachable()

    assert (service.reachable(), portmaps(service)) == (next_in_turn, published)
    assert warnings(service) == []
    assert host.http(next_in_turn)


@on_podman
def test_others_containers_pass_over_a_services_address(laptop, launcher):
    def container():
        return engine.plain_container("--stop-signal=KILL")

    def take_turns(count):
        for _ in range(count):
            with container() as started:
                yield ip_address(started.address())

    def reservations():
        return [found.address() for found in helpers("reservation")]

    def assert_answers():
        # A neighbour would believe the reservation's announcement for half a minute.
        eventually(lambda: host.http(str(address), timeout=1), timeout=5)

    kindlb = launcher.serve(TUNNEL)
    # Further than kindlb looks ahead.
    address = max(take_turns(1)) + 40
    service = laptop.service(annotations={IPS: str(address)})
    assert service.reachable() == str(address)
    published = portmaps(service)
    assert reservations() == []

    assert max(take_turns(12)) < address
    with container():
        wait_for(lambda: reservations() == [str(address)], "the reservation")
    assert_answers()

    # The next process has seen none of those turns.
    kindlb.stop(signal.SIGKILL)
    launcher.serve(TUNNEL)
    assert_answers()
    assert reservations() == [str(address)]

    assert {address - 1, address, address + 1} - set(take_turns(27)) == {address}
    assert (service.reachable(), portmaps(service)) == (str(address), published)
    assert warnings(service) == []
    with container():
        wait_for(lambda: reservations() == [], "the reservation to go")
    assert_answers()


@on_podman
def test_an_address_of_kindlbs_keeps_its_mac_address_for_neighbours_caches(laptop, launcher):
    def forwarder():
        launcher.serve(TUNNEL)
        (container,) = helpers("forwarder")
        return container.address(), container.run("cat", "/sys/class/net/eth0/address")

    assert forwarder() == forwarder()


@contextmanager
def rootful_bridge(network):
    """What a rootful Podman has for its own first network: the same name, and the same subnet."""
    address = f"{network.gateway()}/{network.subnet().prefixlen}"
    run("ip", "link", "add", "podman1", "up", "type", "bridge")
    try:
        run("ip", "address", "add", address, "dev", "podman1")
        yield
    finally:
        run("ip", "link", "delete", "podman1")


@only_on("rootless-podman")
def test_a_rootful_podmans_bridge_is_not_taken_for_its_own(laptop, pod, launcher):
    launcher.stop_all()
    service = laptop.service()
    entry = laptop.ingress(ingress.rule(None, ingress.path("/", service.name)))

    with rootful_bridge(laptop.network):
        # An alias would hide one of that engine's containers.
        assert choice(launcher.serve()) == ("container", "tunnel")
        wait_for_warning(service, "AccessFailed", "podman1")

        launcher.serve("--access=portmap")
        assert pod.client().http(service.reachable()).pod == pod.name
        for owner in service, entry:
            address, port = portmaps(owner)["80/tcp"]
            assert eventually(lambda a=address, p=port: answer(host, a, port=p)).pod == pod.name
        launcher.stop_all()


@only_on("rootless-docker")
def test_a_node_that_the_engine_cannot_copy_from_is_served(laptop, launcher):
    launcher.serve()
    with pytest.raises(AssertionError, match="operation not permitted"):
        run("docker", "cp", f"{laptop.control_plane.name}:/kind/version", "-")

    assert host.http(laptop.service().reachable())
