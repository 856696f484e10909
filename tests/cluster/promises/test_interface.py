"""A program that was written against a release keeps working with every later one.

The release itself says what it offers, so there is no list here to keep up to date.
"""

import json

import pytest

from cli.support.monitoring import METRICS, Monitor
from cli.support.shell import Shell
from harness.clients import host
from harness.forwarders import each_forwarder
from harness.manifests import DUAL_STACK, tcp, udp
from harness.observe import HOST_PORTS
from harness.reports import wait_until_unreachable
from harness.specs import PASSTHROUGH
from harness.wait import eventually

from .support import interface, releases
from .support.interface import OFFLINE
from .support.releases import NEWEST


def test_every_command_flag_and_variable_still_exists(release, launcher):
    promised = interface.command_line(Shell(release, **OFFLINE))
    # Help that is no longer understood must not pass for help that promises nothing.
    assert {
        "kindlb run --mode reads KINDLB_MODE",
        "kindlb status --output accepts json",
    } <= promised

    interface.assert_kept(promised, interface.command_line(Shell(launcher, **OFFLINE)))


def test_every_command_exits_as_it_did(release, launcher):
    launcher.stop_all()
    old, new = Shell(release, **OFFLINE), Shell(launcher, **OFFLINE)
    lines = [f"{name} {rest}" for name in interface.commands(old) for rest in ("", "--nonsense")]

    def exit_codes(shell):
        return {line: shell.run(*line.split()).code for line in lines}

    promised = exit_codes(old)
    assert set(promised.values()) == {0, 1, 2}
    assert exit_codes(new) == promised


@each_forwarder
def test_json_metrics_and_services_say_all_that_they_said(release, launcher, main, forwarder):
    # Between them, these give each field of `status` a value, and have doctor skip a hop.
    served = [
        main.service(tcp(80), udp(53), annotations={HOST_PORTS: "80:18080"}, **DUAL_STACK),
        main.service(**PASSTHROUGH),
        main.service(udp(53)),
    ]
    without_pods = main.service(app="absent")
    flags = [f"--forwarder={forwarder}", "--cluster=main", "--log-format=json", METRICS]
    flags += ["--enable-lb-port-mapping"] if forwarder == "container" else []

    def serve(build):
        daemon = build.serve(*flags)
        for service in served:
            service.reachable()
        wait_until_unreachable(without_pods, "NoEndpoints")
        return daemon

    def facts(build, daemon):
        shell, monitor = Shell(build), Monitor(daemon)
        doctor = shell.run("doctor", "--output=json")
        log = [json.loads(line) for line in daemon.log().splitlines()]
        return set().union(
            interface.fields("status", shell.status()),
            interface.fields("doctor", json.loads(doctor.output)),
            interface.fields("log", [line for line in log if line["level"] == "info"]),
            interface.metrics(monitor),
            *map(interface.written_on, [*served, without_pods]),
            {f"doctor exits {doctor.code}"},
            {f"{path} answers {monitor.get(path)[0]}" for path in ("/healthz", "/readyz")},
        )

    promised = facts(release, serve(release))
    # The release stops cleanly and takes back what it wrote, so this build must write its own.
    daemon = serve(launcher)

    eventually(lambda: interface.assert_kept(promised, facts(launcher, daemon)), timeout=10)


# This build's commands reach the last release's daemon, and no older one.
@pytest.mark.parametrize(
    ("serving", "release"),
    [("the release", NEWEST), *(("this build", commit) for commit in releases.commits())],
    indirect=["release"],
    ids=lambda value: value[:11],
)
def test_status_and_stop_reach_a_daemon_of_the_other_version(release, launcher, main, serving):
    server, client = (release, launcher) if serving == "the release" else (launcher, release)
    service = main.service()
    daemon, shell = server.serve(), Shell(client)
    address = service.reachable()

    def assert_listed():
        listed = shell.status_of(service)
        assert (listed["addresses"], listed["reachable"]) == ([address], True)

    eventually(assert_listed, timeout=10)
    assert shell.status()["pid"] == daemon.process.pid
    assert address in shell.succeed("status").output
    if client is launcher:
        assert address in shell.succeed("wait", "--strict").output
        assert shell.succeed("url", service.name).output == f"http://{address}\n"

    shell.succeed("stop")
    assert service.ingress() == []
    assert daemon.wait() == 0


@pytest.mark.parametrize("release", [NEWEST], ids=[NEWEST[:7]], indirect=True)
def test_restart_replaces_a_daemon_of_the_release_and_keeps_its_flags(release, launcher, main):
    service = main.service()
    daemon, shell = release.serve("--cluster=main", "--keep-on-exit"), Shell(launcher)
    address = service.reachable()
    shell.succeed("start", "--cluster=main")
    refused = shell.run("start", "--forwarder=host")
    assert refused.code == 1

    try:
        shell.follow(refused.log, "sudo kindlb restart")

        assert daemon.wait() == 0
        assert shell.status()["flags"] == ["--cluster=main", "--forwarder=host", "--keep-on-exit"]
        assert host.http(address).node.startswith("main-")
    finally:
        shell.end_background_daemons()
