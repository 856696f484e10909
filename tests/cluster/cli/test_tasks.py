"""The daemon's tasks do not wait for each other, do no needless work, and stop at any moment."""

import time

import pytest

from faults.support.engine_socket import EngineSocket
from harness import engine
from harness.clients import host
from harness.commands import run
from harness.daemon import ENGINE_USER
from harness.lab import OLD_TOOLS_IMAGE
from harness.observe import helpers
from harness.wait import wait_for

from .support.monitoring import METRICS, Monitor


@pytest.mark.extended
def test_a_container_start_that_hangs_holds_up_no_other_network_and_no_reader(
    main, launcher, shell
):
    # To kindlb, any container with this label is a node.
    node = "--label=io.x-k8s.kind.cluster=stuck"
    flags = "--forwarder=container", f"--forwarder-image={OLD_TOOLS_IMAGE}", METRICS
    with EngineSocket() as socket, engine.network("stuck"):
        kindlb = launcher.serve(*flags, env=socket.environment, user=ENGINE_USER)
        monitor = Monitor(kindlb)
        with socket.slow_to_start_containers(), engine.plain_container(node, network="stuck"):
            (starting,) = wait_for(lambda: helpers("forwarder", "stuck"), "a second forwarder")

            assert host.http(main.service().reachable()).node.startswith("main-")
            assert monitor.get("/healthz")[0] == 200
            assert monitor.get("/readyz") == (503, "network stuck: starting\n")
            report = shell.status(env=socket.environment, user=ENGINE_USER)
            assert {it["name"]: it["access"] for it in report["networks"]} == {
                "kind": "direct",
                "stuck": None,
            }
            assert starting.inspect()["State"]["Status"] == "created"

        wait_for(lambda: not helpers(network="stuck"), "the forwarder to go with its node")
        assert kindlb.stop() == 0


def test_a_stop_in_the_middle_of_a_pass_exits_0(launcher):
    """With many links, listing them takes the kernel several datagrams, which a stop cuts into."""
    launcher.stop_all()
    with engine.plain_container(network="none") as place:
        namespace = place.client().namespace
        links = "".join(f"link add spare{number} type bridge\n" for number in range(150))
        run("nsenter", f"--net={namespace}", "ip", "-batch", "-", stdin=links)

        for milliseconds in range(0, 40, 2):
            kindlb = launcher.spawn("--cluster=absent", namespace=namespace)
            deadline = time.monotonic() + 60
            while "waiting for a kind cluster" not in kindlb.log():
                assert kindlb.is_running() and time.monotonic() < deadline, kindlb.log()
            time.sleep(milliseconds / 1000)

            assert kindlb.stop() == 0, kindlb.log()
