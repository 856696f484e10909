"""`enable` and `disable`, and the other commands beside them."""

import pytest

from harness.wait import eventually, wait_for

from .machine import PROGRAM, START_SECONDS, succeeded

UNIT, COPY = "/etc/systemd/system/kindlb.service", "/usr/local/libexec/kindlb"
BAD_FLAG = "--metrics-address=192.0.2.1:9"


def files(machine):
    return machine.exec("find", "/etc", "/usr/local", "-name", "*kindlb*").split()


def test_it_takes_over_from_a_start_and_the_commands_work_as_ever(machine):
    succeeded(machine.sudo("start"))
    urls = machine.urls()
    # Each of these means something in a unit.
    awkward = '--logs-dir=/tmp/a b/"%h" $HOME'

    assert "is enabled" in succeeded(machine.sudo("enable", "--names", awkward))

    status = machine.status()
    assert (status["pid"], set(status["flags"])) == (
        int(machine.unit("MainPID")),
        {"--names", awkward},
    )
    assert machine.answers_at(urls[0])
    assert "serving" in succeeded(machine.as_user("logs"))
    assert "already running" in succeeded(machine.sudo("start"))
    # The user could replace the program that was run.
    assert machine.exec("readlink", f"/proc/{status['pid']}/exe").strip() == COPY

    succeeded(machine.sudo("restart", "--mode=pod", "--no-names", "--no-logs-dir"))
    assert machine.status()["pid"] == int(machine.unit("MainPID"))
    assert f'ExecStart="{COPY}" "autostart" "--mode=pod"\n' in machine.exec("cat", UNIT)
    assert machine.urls() == urls

    assert "has stopped" in succeeded(machine.as_user("stop"))
    wait_for(lambda: machine.unit("ActiveState") == "inactive", "the unit to be inactive")
    assert machine.unit("UnitFileState") == "enabled"


@pytest.mark.parametrize(
    ("command", "flags"), [(["start"], []), (["restart", "-v3"], ["--verbosity=3"])]
)
def test_after_a_stop_it_resumes_with_its_flags_also_past_a_failed_enable(machine, command, flags):
    succeeded(machine.sudo("enable", "--mode=pod"))
    succeeded(machine.sudo("stop"))
    assert machine.sudo("enable", BAD_FLAG).code == 1

    succeeded(machine.sudo(*command))

    status = machine.status()
    assert (status["pid"], status["flags"]) == (
        int(machine.unit("MainPID")),
        ["--mode=pod", *flags],
    )


@pytest.mark.parametrize("how", ["stop", "kill"], ids=["shutdown", "power-cut"])
def test_after_a_boot_and_a_late_engine_the_same_addresses_answer(machine, how):
    succeeded(machine.sudo("enable"))
    urls = machine.urls()

    machine.reboot(how)

    waiting = wait_for(lambda: "waits" in (log := machine.as_user("status").log) and log, "kindlb")
    assert "found no container engine" in waiting
    machine.start_engine()
    for url in urls:
        assert eventually(lambda url=url: machine.answers_at(url), timeout=START_SECONDS)
    assert machine.unit("NRestarts") == "0"


def test_systemd_starts_it_again_after_a_crash(machine):
    succeeded(machine.sudo("enable"))
    urls, first = machine.urls(), machine.status()["pid"]

    machine.exec("kill", "-KILL", first)

    assert eventually(machine.status)["pid"] != first
    assert machine.urls() == urls


def test_flags_that_do_not_work_are_not_kept_for_the_next_boot(machine):
    refused = machine.sudo("enable", BAD_FLAG)
    assert (refused.code, "192.0.2.1" in refused.log, files(machine)) == (1, True, [])

    succeeded(machine.sudo("enable", "--mode=pod"))
    refused = machine.sudo("restart", BAD_FLAG)
    assert (refused.code, "runs as before" in refused.log) == (1, True)
    assert machine.status()["flags"] == ["--mode=pod"]
    assert "metrics" not in machine.exec("cat", UNIT)


def test_disable_leaves_nothing(machine):
    succeeded(machine.sudo("enable"))
    machine.urls()

    assert "is disabled" in succeeded(machine.sudo("disable"))

    assert (files(machine), machine.unit("LoadState")) == ([], "not-found")
    assert "kindlb" not in machine.exec("nft", "list", "tables")
    assert "not enabled" in succeeded(machine.sudo("disable"))


def test_a_program_that_only_root_can_replace_runs_where_it_is(machine):
    installed = "/usr/local/bin/kindlb"
    machine.exec("install", PROGRAM, installed)
    try:
        machine.exec(installed, "enable")
        assert f'ExecStart="{installed}"' in machine.exec("cat", UNIT)
        assert COPY not in files(machine)
    finally:
        machine.exec("rm", installed)


def test_it_needs_root_and_leaves_a_unit_of_the_users_own_alone(machine):
    assert "run it with sudo" in machine.as_user("enable").log

    machine.exec("tee", UNIT, stdin="[Unit]\n")
    try:
        for command in "enable", "disable":
            assert f"{UNIT} exists" in machine.sudo(command).log
        assert machine.exec("cat", UNIT) == "[Unit]\n"
    finally:
        machine.exec("rm", UNIT)


def test_without_an_engine_it_is_enabled_and_a_stop_cleans_this_machine(machine):
    succeeded(machine.sudo("start", "--names"))
    wait_for(lambda: "web.default" in machine.exec("cat", "/etc/hosts"), "the names")
    machine.exec("systemctl", "stop", "docker")

    succeeded(machine.sudo("enable", "--names"))
    assert "waiting for a container engine" in succeeded(machine.sudo("restart"))
    assert "found no container engine" in succeeded(machine.as_user("logs"))

    assert "has stopped" in succeeded(machine.as_user("stop"))
    wait_for(lambda: machine.unit("ActiveState") == "inactive", "the unit to be inactive")
    assert "web.default" not in machine.exec("cat", "/etc/hosts")
