"""kindlb starts again, and what was left behind is no obstacle."""

import signal

import pytest

from harness import engine
from harness.commands import run
from harness.imitation import TUNNEL
from harness.observe import helpers
from harness.wait import eventually, wait_for

from .containers import hollow_node


@pytest.mark.essential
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
