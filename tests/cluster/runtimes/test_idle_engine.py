"""Docker Desktop stops its VM while no container runs, and takes up to 10 s to wake it."""

import time

from cli.support.shell import Shell
from harness import engine
from harness.commands import run
from harness.imitation import TUNNEL
from harness.observe import choice, helpers
from harness.wait import wait_for

from .containers import hollow_node

# This is longer than the period of kindlb's probes.
PEACE = 6


def test_a_start_waits_for_the_engine_to_wake(launcher, docker_desktop, desktop):
    launcher.stop_all()
    shell = Shell(launcher, **desktop.place)
    docker_desktop.fall_asleep(10)

    try:
        shell.succeed("start", "--cluster=absent")
        shell.succeed("stop")
    finally:
        shell.end_background_daemons()


def test_an_engine_whose_nodes_are_stopped_is_left_alone(
    launcher, lasting, docker_desktop, desktop
):
    network = lasting(engine.network("idle"))
    node = lasting(hollow_node("dozing", network.name))
    choice(launcher.serve(TUNNEL, "--cluster=dozing", **desktop.place), network.name)

    def requests_within(seconds):
        earlier = len(docker_desktop.requests())
        time.sleep(seconds)
        return docker_desktop.requests()[earlier:]

    run("docker", "stop", node.name)

    wait_for(lambda: not engine.containers("label=kindlb.dev/role"), "kindlb's containers to go")
    wait_for(lambda: not requests_within(1), "kindlb to settle")
    assert requests_within(PEACE) == []

    run("docker", "start", node.name)
    wait_for(lambda: helpers("forwarder", network.name), "kindlb to notice the node")
