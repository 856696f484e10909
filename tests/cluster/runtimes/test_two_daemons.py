"""One kindlb at a time has a machine's table and aliases."""

import shutil
import signal
from contextlib import contextmanager

import pytest

from harness import engine
from harness.daemon import ENGINE_USER
from harness.imitation import TUNNEL
from harness.manifests import HTTP
from harness.wait import eventually, wait_for


@contextmanager
def suspended(kindlb):
    kindlb.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        kindlb.process.send_signal(signal.SIGCONT)


def with_net_admin():
    """The Launcher's options for a user who has that capability alone, as a systemd unit may."""
    (group,) = ENGINE_USER.groups()
    identity = [f"--reuid={ENGINE_USER.uid}", f"--regid={ENGINE_USER.gid}", f"--groups={group}"]
    capability = ["--inh-caps=+net_admin", "--ambient-caps=+net_admin"]
    return {"wrapper": [shutil.which("setpriv"), *identity, *capability]}


def running_lock():
    names = engine.containers("label=kindlb.dev/role=lock", "status=running")
    return names and engine.Container(*names).inspect()["Id"]


def test_a_suspended_kindlb_is_called_that_and_its_successor_serves(main, launcher, desktop):
    service = main.service()
    first = launcher.serve(TUNNEL, **desktop.place)
    address, first_lock = service.reachable(), running_lock()

    with suspended(first):
        commands = [launcher.spawn(verb, **desktop.place) for verb in ("status", "stop", "start")]
        for command in commands:
            assert command.wait() == 1, command.arguments
            assert "is suspended" in command.log()
            assert "kill -CONT" in command.log()

        second = launcher.spawn("run", TUNNEL, **desktop.place)
        wait_for(lambda: running_lock() not in ([], first_lock), "the second to take the engine")

    first.wait()
    assert eventually(lambda: desktop.http(address)).port == HTTP
    later = main.service().reachable()
    assert desktop.http(later).port == HTTP
    assert desktop.aliases() == {address, later}
    assert second.stop() == 0
    assert desktop.aliases() == set()


@pytest.mark.parametrize("first", ["root", "capable"])
def test_root_and_a_user_with_net_admin_exclude_each_other(launcher, empty_engine, first):
    """They serve different engines, so that no engine's lock keeps them apart."""
    users = {"root": {}, "capable": with_net_admin()}
    flags = ["--forwarder=host", "--cluster=absent"]
    launcher.stop_all()
    holder = launcher.spawn(*flags, **users.pop(first)).wait_for_log(" on Docker ")
    (other,) = users.values()

    late = launcher.spawn(*flags, env={"DOCKER_HOST": empty_engine}, **other)

    late.wait_for_log("another kindlb is using this machine's")
    assert late.wait() == 1
    assert holder.is_running()
