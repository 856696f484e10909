"""With no flags kindlb probes where it stands. Other files cover the runtimes that say so."""

import pytest

from harness import machine, snapshot
from harness.clients import host
from harness.imitation import TUNNEL
from harness.observe import choice, failure, helpers
from harness.wait import wait_for


def test_root_beside_the_engine_needs_no_container(main, launcher):
    kindlb = launcher.serve()

    assert host.http(main.service().address()).node.startswith("main-")
    assert choice(kindlb) == ("host", "direct")
    assert helpers() == []


def test_an_engine_in_a_vm_is_found_out_though_it_gives_no_hint(main, launcher, imitate):
    side = imitate("vm").side()
    kindlb = launcher.serve(**side.place)

    assert side.http(main.service().address()).node.startswith("main-")
    assert choice(kindlb) == ("container", "tunnel")


@pytest.mark.parametrize(
    "flag", ["--access=tunnel", "--access=portmap", "--enable-lb-port-mapping"]
)
def test_portmaps_with_the_host_forwarder_are_wrong_usage(launcher, flag):
    kindlb = launcher.spawn("--forwarder=host", flag)

    assert kindlb.wait() == 2
    assert "--forwarder" in kindlb.log()


def test_a_remote_engine_is_explained(main, launcher, imitate):
    side = imitate("remote").side()
    launcher.stop_all()
    service = main.service()

    error, remedy = failure(launcher.spawn(**side.place))

    assert "remote" in error
    assert "--network kind" in remedy
    wait_for(lambda: not helpers(), "the containers to go")
    assert service.ingress() == []
    assert side.aliases() == set()


@pytest.mark.parametrize("bridge_nf", [0, 1], ids="bridge-nf={}".format)
def test_a_tunnel_on_the_engines_own_machine_catches_no_container(main, launcher, bridge_nf):
    launcher.reset()
    before = snapshot.take()
    with machine.bridge_netfilter(bridge_nf):
        kindlb = launcher.serve(TUNNEL)
        address = main.service().reachable()
        node = main.workers[0].client()

        for client in host, node:
            assert client.http(address).node.startswith("main-")
        (forwarder,) = helpers("forwarder")
        mac = forwarder.exec("cat", "/sys/class/net/eth0/address").strip()
        assert mac in node.run("ip", "neighbour", "show", address)
        assert kindlb.stop() == 0
    snapshot.wait_until_same(before)
