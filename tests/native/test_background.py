"""`start`, `restart` and `stop` at awkward moments, and the processes that they leave."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from .support.kindlb import Kindlb, failure, interrupt
from .support.offline import Offline, linux_only
from .support.wait import DEADLINE, wait_for

pytestmark = linux_only


def processes(kindlb: Kindlb) -> set[int]:
    """The pids of all that run this binary, of which the test session has its own copy."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "exe").samefile(kindlb.binary):
                found.add(int(process.name))
    return found


def test_the_daemon_leaves_the_session_of_its_job(kindlb: Kindlb) -> None:
    kindlb.run("start")

    (pid,) = processes(kindlb)
    if sys.platform != "win32":
        assert os.getsid(pid) != os.getsid(0)


def test_a_failed_start_passes_on_its_own_reason_and_leaves_no_daemon(
    kindlb: Kindlb, offline: Offline
) -> None:
    def reason(*flags: str, **variables: str) -> str:
        result = offline("start", *flags, **variables)
        assert (result.code, result.output, processes(kindlb)) == (1, "", set())
        # They share a log, and each must show only its own part.
        assert result.log.count("error: ") == result.log.count("help: ") == 1
        return result.log

    assert "/run/absent.sock" in reason()
    with socket.create_server(("127.0.0.1", 0)) as holder:
        taken = f"127.0.0.1:{holder.getsockname()[1]}"
        assert taken in reason(f"--metrics-address={taken}", DOCKER_HOST=kindlb.engine)


@pytest.mark.parametrize("offset", [0.02, 0.05, 0.1])
def test_a_stop_just_after_start_leaves_no_daemon(kindlb: Kindlb, offset: float) -> None:
    start = kindlb.spawn("start")
    time.sleep(offset)

    kindlb.run("stop")

    start.wait(DEADLINE)
    assert processes(kindlb) == set()


def test_a_stop_in_the_middle_of_a_restart_ends_the_new_daemon(kindlb: Kindlb) -> None:
    kindlb.run("start")
    old = kindlb.status()["pid"]
    restart = kindlb.spawn("restart", "--mode=pod")
    wait_for(lambda: old not in processes(kindlb), "the old daemon to end")

    kindlb.run("stop")

    assert (restart.wait(DEADLINE), processes(kindlb)) == (0, set())


def test_a_service_managers_daemon_is_left_to_it(kindlb: Kindlb) -> None:
    as_systemd = ["/bin/sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$0"', str(kindlb.binary)]
    daemon = subprocess.Popen(as_systemd, env={"DOCKER_HOST": kindlb.engine})
    try:
        wait_for(lambda: kindlb.attempt("status").returncode == 0, "the daemon to answer")

        assert "systemctl restart kindlb" in "".join(failure(kindlb.attempt("restart")))
        assert "foreground" in "".join(failure(kindlb.attempt("logs")))
        assert daemon.poll() is None
    finally:
        interrupt(daemon)
