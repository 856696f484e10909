"""The condition, `status` and `doctor` tell the same about what a Service lacks."""

import re
from functools import partial

import pytest

from harness import machine, manifests
from harness.clients import host
from harness.manifests import HTTP, tcp, unique
from harness.observe import HOST_PORTS
from harness.reports import wait_for_warning, wait_until_unreachable
from harness.wait import eventually, wait_for

from .support import doctor

CLOSED_PORT = 8099


def doctors_warning(shell, service):
    """The words of the only warning, which must fail nothing."""
    checks = doctor.examine(shell, service.name)
    assert all(check.status != "failed" for check in checks), checks
    warnings = [check for check in checks if check.warning]
    assert [check.status for check in warnings] == ["ok"], checks
    return f"{warnings[0].detail} {warnings[0].help}"


@pytest.mark.extended
def test_a_port_with_nothing_behind_it_is_named_and_the_rest_is_reachable(main, shell, daemon):
    # No pod has a port of the name "https".
    services = [main.service(tcp(80), tcp(443, target)) for target in (CLOSED_PORT, "https")]

    def assert_named(service):
        assert "443/tcp" in service.condition()["message"]

        problems = {port["port"]: port["problem"] for port in shell.status_of(service)["ports"]}
        assert problems[80] is None
        assert problems[443] and problems[443] in shell.succeed("status").unwrapped

    for service in services:
        assert host.http(service.reachable()).port == HTTP
        eventually(partial(assert_named, service))

        warning = doctors_warning(shell, service)
        assert "443" in warning
        assert "firewall" not in warning
    assert re.search(r"^warn .*\n? .*443", shell.succeed("doctor").output, re.MULTILINE)


def test_a_host_port_that_is_taken_is_a_warning_until_it_is_free(main, shell, daemon):
    with machine.daemon_on(18081):
        service = main.service(annotations={HOST_PORTS: "80:18081"})
        message = wait_for_warning(service, "HostPortUnavailable", "18081")
        wait_for(lambda: host.http(service.address(), timeout=1), "the address to answer")

        expected = {"reason": "HostPortUnavailable", "message": message}
        wait_for(lambda: shell.status_of(service)["warnings"] == [expected], "status to have it")
        assert message in shell.succeed("status").unwrapped
        assert "18081" in eventually(lambda: doctors_warning(shell, service))

    wait_for(lambda: shell.status_of(service)["warnings"] == [], "the warning to go")


def test_a_selected_pod_that_is_not_ready_is_named(main, shell, daemon):
    name, app = unique("crashing"), unique("app")
    pod = manifests.pod(name, app, nodeName=main.workers[0].name)
    pod["spec"]["containers"][0]["command"] = ["false"]
    main.create(pod)
    service = main.service(app=app)

    wait_for(lambda: name in service.condition().get("message", ""), "the condition to name it")

    failed = doctor.blames("endpoints", shell, service.name)
    for words in wait_until_unreachable(service, "NoEndpoints"), f"{failed.detail} {failed.help}":
        assert name in words
        assert "not ready" in words
        assert "start a pod" not in words
