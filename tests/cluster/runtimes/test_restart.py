"""Clusters and kindlb stop and start, and what was left behind is no obstacle."""

import signal

import pytest

from harness import cluster, engine
from harness.commands import run
from harness.imitation import TUNNEL
from harness.manifests import OTHER_HTTP, tcp
from harness.observe import helpers
from harness.wait import eventually, wait_for

from .containers import hollow_node


@pytest.mark.extended
def test_a_stopped_cluster_and_a_killed_kindlb_start_again(launcher, desktop, lasting):
    network = lasting(engine.network("restarted"))
    plain = lasting(cluster.temporary("plain", network.name))
    node, flags = plain.control_plane, ["--cluster", plain.name]
    node_address = node.address()
    killed = launcher.serve(TUNNEL, *flags, **desktop.place)
    # Just after a restart the pod's old address may be CoreDNS's, which answers on the usual port.
    address = plain.service(tcp(80, OTHER_HTTP)).reachable()
    assert desktop.http(address).node == node.name

    killed.stop(signal.SIGKILL)
    run("docker", "kill", node.name)
    assert desktop.aliases() == {address}
    kindlb = launcher.serve(*flags, **desktop.place)
    wait_for(lambda: not helpers(network=network.name), "the containers to go")
    run("docker", "start", node.name)

    assert node.address() == node_address
    assert eventually(lambda: desktop.http(address), timeout=240).node == node.name
    assert kindlb.stop() == 0
    assert desktop.aliases() == set()


def test_leftovers_are_adopted_or_removed(main, launcher, desktop):
    own = "10.99.0.1"
    desktop.run("ip", "address", "add", f"{own}/32", "dev", "lo")
    killed = launcher.serve(TUNNEL, **desktop.place)
    kept, deleted = main.service(), main.service()
    address, _ = kept.reachable(), deleted.reachable()
    containers = [helper.inspect()["Id"] for helper in helpers()]

    killed.stop(signal.SIGKILL)
    main.api.delete("services", deleted.name)
    kindlb = launcher.serve(TUNNEL, **desktop.place)

    assert eventually(lambda: desktop.http(address)).node.startswith("main-")
    wait_for(lambda: desktop.aliases() == {own, address}, "the deleted Service's alias to go")
    assert [helper.inspect()["Id"] for helper in helpers()] == containers

    kindlb.stop(signal.SIGKILL)
    launcher.stop_all()
    assert launcher.spawn("cleanup", **desktop.place).wait() == 0
    assert desktop.aliases() == {own}
    assert desktop.run("nft", "list", "ruleset") == ""
    assert helpers() == []
    desktop.run("ip", "address", "delete", f"{own}/32", "dev", "lo")


def test_no_container_takes_a_stopped_nodes_address(launcher, desktop, lasting):
    network = lasting(engine.network("sleepy"))
    stopped = lasting(hollow_node("asleep", network.name))
    lasting(hollow_node("awake", network.name))
    address = stopped.address()
    run("docker", "stop", stopped.name)

    launcher.serve(TUNNEL, "--cluster=asleep", "--cluster=awake", **desktop.place)

    def has_started(role):
        return any(helper.address() for helper in helpers(role, network.name))

    wait_for(lambda: has_started("forwarder") and has_started("portmap"), "both containers")
    wait_for(lambda: not helpers("placeholder", network.name), "the address to be free again")
    run("docker", "start", stopped.name)
    assert stopped.address() == address
