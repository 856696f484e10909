"""The container that holds the addresses and the rules when kindlb itself cannot."""

import pytest

from harness import engine, snapshot
from harness.clients import host
from harness.daemon import ENGINE_USER
from harness.manifests import DUAL_STACK, UDP, tcp, udp
from harness.observe import choice, helpers
from harness.wait import wait_for

from .containers import hollow_node, node_image_without


@pytest.fixture
def unprivileged(_clusters, launcher):
    return launcher.shared(user=ENGINE_USER)


@pytest.mark.essential
def test_a_member_of_the_engines_group_gets_working_addresses(unprivileged, main):
    service = main.service(tcp(80), udp(53), **DUAL_STACK)

    for family in "IPv4", "IPv6":
        address = service.reachable(family)
        for client in host, main.control_plane.client(), main.backends[0].client():
            assert client.http(address).node.startswith("main-")
            assert client.udp(address).port == UDP
        assert snapshot.mentions(address) == []
    assert choice(unprivileged) == ("container", "direct")


def test_it_is_the_node_image_with_one_more_capability_and_only_our_labels(unprivileged, main):
    main.service().reachable()

    (forwarder,) = [helper.inspect() for helper in helpers()]

    assert forwarder["Image"] == main.control_plane.inspect()["Image"]
    settings = forwarder["HostConfig"]
    assert [name.removeprefix("CAP_") for name in settings["CapAdd"]] == ["NET_ADMIN"]
    assert not settings["Privileged"]
    assert not settings["Binds"]
    assert not settings["PortBindings"]
    assert settings["RestartPolicy"]["Name"] in ("", "no")
    assert all(label.startswith("kindlb.dev/") for label in forwarder["Config"]["Labels"])


def test_it_does_not_inherit_the_machines_arp_settings(unprivileged, main):
    """A container copies them from the initial namespace, which no test may change."""
    main.service().reachable()
    (forwarder,) = helpers("forwarder")

    sysctls = forwarder.inspect()["HostConfig"]["Sysctls"]

    for setting in "arp_ignore", "arp_filter":
        assert sysctls.get(f"net.ipv4.conf.all.{setting}") == "0", setting


@pytest.mark.essential
def test_text_from_a_cluster_reaches_neither_its_shell_nor_nft(unprivileged, main):
    text = '"; }\ntable inet stray {}\n#end 0\n$(touch /stray) `touch /stray`; touch /stray'
    keys = ["kindlb.dev/ips", "kindlb.dev/mode", "kindlb.dev/host-ports", "kindlb.dev/assigned-ips"]
    keys += ["kindlb.dev/portmaps", "metallb.io/allow-shared-ip"]
    services = [main.service(annotations={key: text}) for key in keys]
    for service in services:
        wait_for(service.condition, f"a verdict on {service.name}")

    assert host.http(main.service().reachable()).node.startswith("main-")
    (forwarder,) = helpers("forwarder")
    assert "stray" not in forwarder.exec("nft", "list", "ruleset")
    assert "stray" not in forwarder.exec("ls", "/")


def test_it_goes_with_the_last_cluster_of_its_network(unprivileged, main):
    address = main.service().reachable()

    with engine.network("brief") as network:
        with hollow_node("last", network.name):
            with hollow_node("first", network.name):
                choice(unprivileged, network.name)
                (forwarder,) = helpers("forwarder", network.name)
                identity = forwarder.inspect()["Id"]
            # A new Service takes kindlb through a round after the first cluster has gone.
            main.service().reachable()
            assert forwarder.inspect()["Id"] == identity

        wait_for(lambda: not helpers(network=network.name), "the forwarder to go")

    assert host.http(address).node.startswith("main-")


def test_an_image_without_nft_is_explained(main, launcher, lasting):
    image = lasting(node_image_without("nft"))
    launcher.stop_all()

    kindlb = launcher.spawn("--forwarder-image", image, user=ENGINE_USER)

    assert "has no nft" in kindlb.wait_for_log("--forwarder-image").log()


def test_an_absent_image_is_explained(main, launcher):
    launcher.stop_all()
    image = "lab.local/absent:1"

    kindlb = launcher.spawn("--forwarder-image", image, user=ENGINE_USER)

    assert image in kindlb.wait_for_log("--forwarder-image").log()
