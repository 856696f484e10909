"""Starts, crashes and stops."""

import signal

from harness import engine, ingress, snapshot
from harness.clients import host
from harness.commands import run
from harness.manifests import DUAL_STACK, UDP, tcp, udp
from harness.observe import portmaps
from harness.reports import reachable_addresses
from harness.wait import eventually, wait_for

from .marks import by_tunnel


def own_containers():
    return engine.containers("label=kindlb.dev/role")


def listening_ports():
    """On localhost, because slirp4netns keeps sockets on other addresses for its DNS queries."""
    listing = run("ss", "-Hltun", "src 127.0.0.1 or src [::1]")
    return {(line.split()[0], line.split()[4]) for line in listing.splitlines()}


@by_tunnel
def test_after_a_crash_pods_are_still_served_and_the_next_start_adopts_all(
    laptop, pod, launcher, flags
):
    kindlb = launcher.serve(*flags)
    service = laptop.service(tcp(80), udp(53), **DUAL_STACK)
    addresses, published = reachable_addresses(service), portmaps(service)

    kindlb.stop(signal.SIGKILL)

    assert {pod.client().http(address).pod for address in addresses} == {pod.name}
    assert host.http(*published["80/tcp"]).pod == pod.name

    launcher.serve(*flags)

    for address in addresses:
        assert eventually(lambda address=address: host.http(address, timeout=1)).pod == pod.name
        assert eventually(lambda address=address: host.udp(address, timeout=1)).port == UDP
    assert (reachable_addresses(service), portmaps(service)) == (addresses, published)


def test_a_stop_leaves_nothing_and_neither_does_cleanup_after_a_crash(
    laptop, launcher, shell, flags
):
    launcher.clean_up()
    network, ports = snapshot.take(), listening_ports()
    service = laptop.service(tcp(80), udp(53), **DUAL_STACK)
    entry = laptop.ingress(ingress.rule(None, ingress.path("/", service.name)))

    def stop(kindlb):
        shell.succeed("stop")
        assert kindlb.wait() == 0

    def crash_and_clean_up(kindlb):
        kindlb.stop(signal.SIGKILL)
        shell.succeed("cleanup")

    for end in stop, crash_and_clean_up:
        kindlb = launcher.serve(*flags)
        service.reachable()
        entry.address()

        end(kindlb)

        assert (service.ingress(), service.finalizers(), entry.addresses()) == ([], [], {})
        wait_for(lambda: not own_containers(), "the containers to go")
        wait_for(lambda: listening_ports() == ports, "the published ports to close")
        snapshot.assert_same(network)
