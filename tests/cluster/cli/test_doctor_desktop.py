"""The hops that only an engine in a VM has are broken, named by `doctor`, and mended."""

from ipaddress import ip_address, ip_interface

import pytest

from harness.commands import run
from harness.daemon import ENGINE_USER
from harness.imitation import imitated
from harness.observe import helpers, portmaps
from harness.wait import wait_for

from .support import doctor
from .support.shell import quoted

pytestmark = pytest.mark.extended

LAST_HOPS = ["rules", "portmap", "alias", "address"]


@pytest.fixture(scope="module")
def desktop(_launcher):
    with imitated("desktop") as runtime:
        yield runtime.side()
        _launcher.stop_all()


@pytest.fixture
def shell(shell, idle, desktop):
    return shell.at(**desktop.place)


def test_privileges_are_too_few_for_a_tunnel(shell):
    failed = doctor.blames("privileges", shell, user=ENGINE_USER)

    assert "sudo" in failed.help
    doctor.comes_to_pass("privileges", shell)
    _, *flags = quoted(failed.help, "kindlb --access").split()
    doctor.comes_to_pass("privileges", shell, *flags, user=ENGINE_USER)


def test_routes_of_a_vpn_overlap_the_network(main, shell, desktop):
    with desktop.holding(f"{main.network.subnet()[5 * 256 + 5]}/15"):
        failed = doctor.blames("routes", shell)

    assert "eth0" in failed.detail
    assert "disconnect the VPN" in failed.help
    doctor.comes_to_pass("routes", shell)


def test_a_network_that_covers_the_default_pool_is_allocated_around(main, launcher, shell, desktop):
    hyper_v = ip_interface(f"{main.network.subnet()[240 * 256 + 1]}/20")
    with desktop.holding(str(hyper_v)):
        launcher.serve(**desktop.place)
        address = main.service().reachable()

        assert ip_address(address) not in hyper_v.network
        assert desktop.http(address).pod
        doctor.comes_to_pass("routes", shell)


def test_alias_and_portmap_container_are_gone_as_after_a_reboot(main, launcher, shell, desktop):
    kindlb = launcher.serve("--keep-on-exit", **desktop.place)
    service = main.service()
    address, (_, port) = service.reachable(), portmaps(service)["80/tcp"]
    assert doctor.passes(shell)[-4:] == LAST_HOPS
    assert kindlb.stop() == 0

    desktop.run("ip", "address", "delete", f"{address}/32", "dev", "lo")
    failed = doctor.blames("alias", shell)
    assert address in failed.detail
    assert "start kindlb as root" in failed.help

    assert doctor.by_hop(shell)["portmap"].status == "skipped", "only a relay has accepted"

    run("docker", "rm", "--force", *(container.name for container in helpers("portmap")))
    # A desktop closes the published ports a moment late.
    wait_for(lambda: f":{port} " not in desktop.run("ss", "-ltn"), f"port {port} to close")
    failed = doctor.blames("portmap", shell)

    shell.follow(failed.help, "sudo kindlb")
    wait_for(lambda: doctor.passes(shell)[-4:] == LAST_HOPS, "every hop to pass")
    assert desktop.http(address).node.startswith("main-")
