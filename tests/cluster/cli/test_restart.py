"""`restart` and `logs`."""

import os

import pytest

from harness import machine
from harness.clients import host
from harness.forwarders import USERS
from harness.specs import PASSTHROUGH
from harness.wait import wait_for

pytestmark = pytest.mark.usefixtures("idle")


@pytest.mark.parametrize("kind", USERS)
def test_connections_and_the_other_flags_go_on(main, shell, kind):
    shell = shell.at(user=USERS[kind])
    # Under passthrough each packet needs the rules, so any gap in them would show.
    service = main.service(**PASSTHROUGH)
    shell.succeed("restart", "--cluster=main", env={"KINDLB_MODE": "pod"})
    address, old = service.reachable(), shell.status()["pid"]

    with host.http_session(address) as session:
        pod = session.request().pod
        shell.succeed("restart", "-v", "3")
        assert session.request().pod == pod

    status = shell.status()
    assert shell.background_daemons() == {status["pid"]} != {old}
    assert status["flags"] == ["--cluster=main", "--mode=pod", "--verbosity=3"]
    assert service.addresses()["IPv4"] == address
    shell.succeed("stop")
    assert service.ingress() == []


def test_a_flag_that_does_not_work_leaves_it_running_as_before(main, shell):
    service = main.service()
    shell.succeed("start", "--forwarder=host")
    address, pid = service.reachable(), shell.status()["pid"]

    conflicting = shell.run("restart", "--access=tunnel")
    assert (conflicting.code, shell.status()["pid"]) == (1, pid)
    assert "--forwarder=host" in conflicting.log
    with machine.daemon_on(19107):
        failed = shell.run("restart", "--metrics-address=127.0.0.1:19107")

    assert failed.code == 1
    assert "runs as before" in failed.log
    assert shell.status()["flags"] == ["--forwarder=host"]
    assert host.http(address).node.startswith("main-")


def test_a_cluster_that_the_new_flags_leave_out_is_released(main, second, shell):
    dropped, kept = main.service(), second.service()
    shell.succeed("start")
    dropped.reachable()
    address = kept.reachable()

    shell.succeed("restart", "--cluster=second")

    assert (dropped.ingress(), dropped.finalizers()) == ([], [])
    assert host.http(address).node.startswith("second-")


def test_a_flag_can_be_turned_off(main, shell):
    service = main.service()
    started = shell.succeed("start", "--cluster=main", "--keep-on-exit", "--mode=pod")
    service.reachable()

    restarted = shell.succeed("restart", "--no-cluster", "--keep-on-exit=false")

    assert shell.status()["flags"] == ["--mode=pod"]
    assert "--no-cluster --no-keep-on-exit" in restarted.output
    for result in started, restarted:
        assert (len(result.output.splitlines()), result.log) == (2, "")
    assert host.http(service.addresses()["IPv4"]).node.startswith("main-")


def test_a_jobs_variable_takes_no_cluster_away_and_the_engine_stays(shell):
    shell.succeed(
        "start", "--cluster=main,second", env={"DOCKER_HOST": "unix:///var/run/docker.sock"}
    )

    shell.succeed(
        "restart",
        env={"KINDLB_CLUSTER": "main", "DOCKER_HOST": "", "KIND_EXPERIMENTAL_PROVIDER": "podman"},
    )

    status = shell.status()
    assert (status["flags"], status["engine"]) == (
        ["--cluster=main,second"],
        "unix:///var/run/docker.sock",
    )


def test_logs_follows_the_log_and_has_it_after_a_stop(main, launcher, shell):
    shell.succeed("start")
    follower = launcher.spawn("logs", "-f")
    log = shell.status()["log"]
    wait_for(lambda: "serving" in follower.output(), "the lines so far")

    # This is what becomes of a log that is full.
    os.truncate(log, 0)
    service = main.service()

    line = f"main/default/{service.name}: http://{service.address()}"
    wait_for(lambda: line in follower.output(), "the new line")
    follower.process.terminate()
    shell.succeed("stop")
    printed = shell.succeed("logs").output
    assert line in printed
    assert printed.endswith("stopped\n")
