"""`start` and `stop`."""

import re
import stat
from pathlib import Path

import pytest

from harness import engine
from harness.clients import host
from harness.daemon import ENGINE_USER, ROOT
from harness.wait import wait_for

from .support.shell import SUDO


def pid_and_log(started):
    pid, log = re.search(r"pid (\d+).* (/\S+)$", started.output).groups()
    return int(pid), Path(log)


@pytest.mark.parametrize("user", [ROOT, ENGINE_USER], ids=["root", "unprivileged"])
def test_a_ci_job_starts_applies_waits_connects_once_and_stops(main, shell, idle, user):
    pid, log = pid_and_log(shell.succeed("start", user=user))
    assert shell.background_daemons() == {pid}

    service = main.service()
    main.kubectl(
        "wait", "--for=condition=kindlb.dev/Reachable", "--timeout=60s", "service", service.name
    )
    address = service.addresses()["IPv4"]
    assert host.http(address).node.startswith("main-")
    wait_for(lambda: f"http://{address}" in log.read_text(), f"the URL in {log}")

    assert str(pid) in shell.succeed("stop", user=user).output
    assert shell.background_daemons() == set()
    assert (service.ingress(), service.finalizers()) == ([], [])
    assert engine.containers("label=kindlb.dev/network=kind") == []
    assert log.read_text().endswith("stopped\n")


def test_after_sudo_start_the_invoking_user_alone_has_the_log(shell, idle):
    _, log = pid_and_log(shell.succeed("start"))
    shell.succeed("stop")
    assert log.stat().st_uid == ROOT.uid

    _, log = pid_and_log(shell.succeed("start", **SUDO))

    assert (log.stat().st_uid, stat.S_IMODE(log.stat().st_mode)) == (ENGINE_USER.uid, 0o600)


def test_stop_goes_by_the_engine_whatever_its_socket_is_called(shell, idle):
    pid, _ = pid_and_log(shell.succeed("start"))

    mistaken = shell.run("stop", env={"DOCKER_HOST": "", "DOCKER_CONTEXT": "absent"})
    assert (mistaken.code, shell.background_daemons()) == (1, {pid})

    shell.succeed("stop", env={"DOCKER_HOST": "unix:///var/run/docker.sock"})
    assert shell.background_daemons() == set()
