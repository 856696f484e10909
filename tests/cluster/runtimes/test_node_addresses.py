"""A node that starts again needs its old address, and Docker gives out the lowest free one."""

import time
from contextlib import suppress

import pytest

from harness import engine
from harness.commands import run
from harness.daemon import ENGINE_USER
from harness.observe import helpers
from harness.wait import wait_for

from .containers import hollow_node

NETWORK = "restarts"
CLUSTERS = ["fickle", "late"]
# A node that is this many seconds behind starts just when kindlb has stopped waiting for it.
STRAGGLER = 3.3


@pytest.fixture
def nodes(launcher, lasting):
    """Two nodes on a network of their own, whose forwarder has the next address after theirs."""
    launcher.stop_all()
    lasting(engine.network(NETWORK))
    nodes = [lasting(hollow_node("fickle", NETWORK, role)) for role in ("control-plane", "worker")]
    launcher.spawn(*(f"--cluster={name}" for name in CLUSTERS), user=ENGINE_USER)
    running_forwarder()
    return nodes


def running_forwarder():
    labels = [f"label=kindlb.dev/network={NETWORK}", "label=kindlb.dev/role=forwarder"]
    return wait_for(lambda: engine.containers(*labels, "status=running"), "a forwarder")[0]


def wait_for_first_container():
    """A placeholder lasts for a moment only, so this polls without slowing down."""
    for _ in range(600):
        with suppress(AssertionError):
            return wait_for(lambda: helpers(network=NETWORK), "a container", timeout=0.1)
    pytest.fail("kindlb made no container")


def test_a_node_that_starts_late_gets_its_address(nodes):
    control_plane, worker = nodes
    addresses = [node.address() for node in nodes]

    for pause in wait_for_first_container, lambda: time.sleep(STRAGGLER):
        run("docker", "kill", control_plane.name, worker.name)
        wait_for(lambda: not helpers(network=NETWORK), "kindlb's containers to go")

        run("docker", "start", control_plane.name)
        pause()
        run("docker", "start", worker.name)

        assert [node.address() for node in nodes] == addresses
        running_forwarder()


def test_a_new_forwarder_leaves_the_addresses_of_stopped_nodes_free(nodes, lasting):
    below, above = nodes[1], lasting(hollow_node("late", NETWORK))

    for node in below, above:
        address = node.address()
        run("docker", "kill", node.name)

        run("docker", "rm", "--force", running_forwarder())
        running_forwarder()
        run("docker", "start", node.name)

        assert node.address() == address, node.name
