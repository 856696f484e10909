"""`wait`."""

import signal

import pytest

from harness import ingress
from harness.clients import host
from harness.manifests import unique

from .support.shell import Result

pytestmark = pytest.mark.usefixtures("daemon")


def test_it_waits_for_a_name_that_does_not_exist_yet(main, launcher, shell):
    name = unique("late")
    waiting = launcher.spawn("wait", f"svc/{name}")

    impatient = shell.run("wait", name, "--timeout=0")
    assert (impatient.code, impatient.output, waiting.is_running()) == (1, "", True)
    assert f"missing: {name}" in impatient.log
    service = main.service(name=name)
    result = Result.of(waiting)

    assert (result.code, result.log) == (0, "")
    assert f"{name} http://{service.address()} ready" in result.unwrapped
    assert host.http(service.address()).node.startswith("main-")


def test_it_does_not_pass_on_a_report_that_lacks_what_was_just_applied(
    main, launcher, shell, daemon
):
    main.service().reachable()
    shell.succeed("wait", "--context=kind-main")

    # The daemon is left with a backlog, at whose end is the one that does not work.
    daemon.process.send_signal(signal.SIGSTOP)
    try:
        for _ in range(20):
            main.service(type="ClusterIP")
        dead = main.service(app="absent")
    finally:
        daemon.process.send_signal(signal.SIGCONT)
    result = shell.run("wait", "--context=kind-main", "--timeout=0")

    assert (result.code, dead.name in result.log) == (1, True), result


def test_it_gives_each_cause_in_its_own_cluster_and_namespace(main, second, shell):
    main.service()
    empty = second.service(app="absent")
    rule = ingress.rule("orphan.test", ingress.path("/", empty.name))
    orphan = second.ingress(rule, ingressClassName="absent")

    failed = shell.run("wait", "--cluster=second", "--timeout=3")

    causes = " ".join(failed.log.split())
    assert (failed.code, failed.output) == (1, "")
    assert f"svc/second/default/{empty.name} no endpoint is ready" in causes
    assert f"pending: ingress/second/default/{orphan.name}" in causes
    assert "`--ingress-class absent`" in causes
    shell.succeed("wait", "--cluster=main")
    nothing = shell.run("wait", "-n", "kube-system", "--timeout=0")
    assert (nothing.code, "missing: an object to serve" in nothing.log) == (1, True)
    assert "no cluster mian; did you mean main?" in (
        shell.run("wait", "--cluster=mian", "--timeout=0").log
    )
