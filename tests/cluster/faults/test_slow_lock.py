"""On a slow engine, a living kindlb's lock looks for a while like a dead one's."""

import re
import time

import pytest

from harness import engine
from harness.daemon import ENGINE_USER
from harness.wait import wait_for

from .support.engine_socket import EngineSocket


@pytest.fixture
def socket(_clusters, launcher):
    launcher.reset()
    with EngineSocket() as socket:
        yield socket
        launcher.stop_all()


def start_slowly(launcher, socket, cluster):
    """Returns it and its lock. From its own namespace, so that only the lock tells of it."""
    namespace = cluster.workers[0].client().namespace
    kindlb = launcher.spawn(env=socket.environment, user=ENGINE_USER, namespace=namespace)
    return kindlb, wait_for(lock, "the lock to be created")


def lock():
    names = engine.containers("label=kindlb.dev/role=lock")
    return names and engine.Container(names[0]).inspect()["Id"]


def assert_names(loser, winner):
    assert loser.wait() == 1
    assert re.search(rf"another kindlb .*\b{winner.process.pid}\b", loser.log())


def test_status_and_cleanup_leave_the_lock_to_a_slow_starter(launcher, socket, main):
    with socket.slow_to_start_containers():
        kindlb, created = start_slowly(launcher, socket, main)
        launcher.spawn("status").wait()
        assert lock() == created

        cleanup = launcher.spawn("cleanup")
        # Well past the wait of a `run`.
        time.sleep(1.5)

    assert_names(cleanup, kindlb)
    assert lock() == created


def test_a_slow_starter_gives_way_to_a_quick_one(launcher, socket, main):
    with socket.slow_to_start_containers():
        slow, _ = start_slowly(launcher, socket, main)
        quick = launcher.spawn().wait_for_log("serving")

    assert_names(slow, quick)
    assert quick.is_running()
