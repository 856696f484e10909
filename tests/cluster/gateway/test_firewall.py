"""A Gateway and an Ingress on a machine whose firewall drops what comes in, as ufw does."""

import re

import pytest

from harness import engine, snapshot, ufw
from harness.clients import host
from harness.commands import run, run_json
from harness.specs import FAMILIES
from harness.wait import eventually

from .support.sites import forwarded_for


@pytest.fixture
def firewall(_clusters, api, launcher):
    """Runs ufw, which is enabled."""
    launcher.reset()
    before = snapshot.take()
    with ufw.enabled() as command:
        yield command
    launcher.reset()
    snapshot.wait_until_same(before)


def own_links():
    """The bridge of each link that kindlb has made."""
    links = run_json("ip", "-json", "link")
    return {it["ifname"]: it.get("master") for it in links if it["ifname"].startswith("kindlb")}


def assert_served(sites, *clients):
    for family in FAMILIES:
        for address in sites.addresses(family).values():
            for client in clients:
                forwarded_for(client, address)


def test_the_host_forwarder_serves_pods_and_containers_over_a_link_of_its_own(
    second, launcher, firewall, sites
):
    kindlb = launcher.serve("--forwarder=host")

    with engine.plain_container() as container:

        def check():
            assert_served(sites, host, second.backends[0].client())
            sites.assert_seen_as(container.client(), container.address)

        check()
        ((link, bridge),) = own_links().items()
        assert bridge == second.network.bridge()

        run("ip", "link", "delete", link)
        eventually(check)

    assert kindlb.stop() == 0
    assert own_links() == {}


def test_a_firewall_that_is_enabled_later_is_noticed(second, launcher, sites):
    launcher.serve("--forwarder=host")
    pod = second.backends[0].client()
    assert_served(sites, pod)

    with ufw.enabled():
        eventually(lambda: assert_served(sites, host, pod))

    assert_served(sites, host, pod)


def test_the_container_forwarder_names_the_command_that_opens_it(
    second, launcher, shell, firewall, sites
):
    launcher.serve("--forwarder=container")

    def remedy():
        output = shell.succeed("status").unwrapped
        found = re.search(r"ufw (allow in on [\w-]+)", output)
        assert found, output
        return found[1].split()

    arguments = eventually(remedy)
    assert arguments[-1] == second.network.bridge()

    firewall(*arguments)

    with engine.plain_container() as container:
        clients = host, second.backends[0].client(), container.client()
        eventually(lambda: assert_served(sites, *clients))
