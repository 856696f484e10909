"""When kindlb cannot keep names, it says so at the start and changes nothing."""

import os
import shutil

import pytest

from harness.daemon import ENGINE_USER
from harness.observe import failure

from .support.hosts import PLAIN


@pytest.fixture
def refusal(_second, launcher):
    """Runs a command with `--names`, and gives the cause and the remedy with which it ends."""

    def refusal(command, wrapper, **options):
        flags = ["--kubeconfig", str(_second.kubeconfig)] if command == "connect" else []
        kindlb = launcher.spawn(command, "--names", *flags, wrapper=wrapper, **options)
        error, remedy = failure(kindlb)
        assert "/etc/hosts" in error
        assert "serving" not in kindlb.log()
        return error, remedy

    return refusal


@pytest.mark.parametrize("command", ["run", "start"])
def test_an_ordinary_user_is_told_to_use_sudo(new_hosts, refusal, command):
    hosts, (group,) = new_hosts(), ENGINE_USER.groups()
    # `start` keeps its log in the user's home.
    (hosts.etc / "home").mkdir()
    os.chown(hosts.etc / "home", ENGINE_USER.uid, ENGINE_USER.gid)
    # Only root may enter the namespace, so the user changes after that.
    ids = f"--reuid={ENGINE_USER.uid}", f"--regid={ENGINE_USER.gid}", f"--groups={group}"
    wrapper = *hosts.wrapper, shutil.which("setpriv"), *ids

    error, remedy = refusal(command, wrapper, env={"HOME": "/etc/home"})

    assert "permission denied" in error.lower()
    assert "sudo" in remedy
    assert hosts.read() == PLAIN


@pytest.mark.parametrize("command", ["run", "start", "connect"])
def test_a_read_only_file_is_refused(new_hosts, refusal, command):
    hosts = new_hosts()
    hosts.make_read_only()

    error, remedy = refusal(command, hosts.wrapper)

    assert "read-only" in error.lower()
    assert "sudo" not in remedy, "this is root already"
