"""`url`, and the names that it shares with `status` and `doctor`."""

import pytest

from harness import ingress, lab
from harness.clients import host
from harness.manifests import ECHO, tcp, udp, unique
from harness.specs import only
from harness.wait import eventually

from .support import doctor
from .support.shell import Result

pytestmark = pytest.mark.usefixtures("daemon")


def test_it_waits_for_the_service_and_its_pod(main, launcher, shell, selection):
    name = unique("late")
    waiting = launcher.spawn("url", name)
    service = main.service(name=name, selector=selection.selector)
    address = service.address()

    impatient = shell.run("url", name, "--timeout", "1s")
    assert (impatient.code, impatient.output, waiting.is_running()) == (1, "", True)
    assert "no endpoint is ready" in impatient.log
    selection.choose(main.backends[0])
    result = Result.of(waiting)

    assert (result.code, result.output) == (0, f"http://{address}\n")
    assert host.http(address).pod == main.backends[0].name


def test_it_prints_one_port_as_its_clients_would_write_it(main, shell):
    service = main.service(udp(53), tcp(6379, ECHO), tcp(8443))
    address = service.address()

    def url(*flags):
        return shell.succeed("url", service.name, *flags).output

    assert url() == f"https://{address}:8443\n"
    assert url("--port=6379") == f"{address}:6379\n"
    assert url("--port=53") == f"{address}:53\n"
    assert "6379/tcp" in shell.run("url", service.name, "--port=1", "--timeout=0").log


def test_an_address_that_leaves_this_machine_out_does_not_count_as_answering(main, shell):
    service = main.service(loadBalancerSourceRanges=only("192.0.2.1"))
    address = service.reachable()

    result = shell.run("url", service.name, "--timeout=1")

    assert (result.code, result.output) == (1, "")
    assert f"cannot connect to {address}:80" in result.log


def test_a_dead_app_behind_an_ingress_has_no_url_and_a_live_one_its_own(second, shell):
    live = second.service(type="ClusterIP")
    dead = second.service(tcp(80, 8099), type="ClusterIP")
    paths = [ingress.path("/", dead.name), ingress.path("/live", live.name)]
    tls = {"annotations": {"nginx.ingress.kubernetes.io/force-ssl-redirect": "true"}}
    half = second.ingress(ingress.rule(None, *paths), **tls)
    second.ingress(ingress.rule("dead.test", paths[0]), **tls)

    assert shell.succeed("url", half.name).output == f"https://{half.address()}/live\n"

    def assert_fails_with_the_cause():
        failed = shell.run("url", "dead.test", "--timeout=0")
        assert (failed.code, failed.output, "refuse" in failed.log) == (1, "", True), failed

    eventually(assert_fails_with_the_cause)


def test_a_name_in_two_clusters_needs_its_cluster(main, second, shell, daemon):
    name = unique("twin")
    main.service(name=name).reachable()
    address = second.service(name=name).reachable()
    daemon.wait_for_log(f"second/default/{name}: http://{address}")

    for command in "url", "status":
        ambiguous = shell.run(command, name)
        assert (ambiguous.code, ambiguous.output) == (1, "")
        assert f"svc/main/default/{name} or svc/second/default/{name}" in ambiguous.log
    for words in (
        [f"svc/second/default/{name}"],
        [name, "--cluster=second"],
        [name, "--context=kind-second"],
    ):
        assert shell.succeed("url", *words).output == f"http://{address}\n"
    in_second = {"KUBECONFIG": str(lab.state_dir() / "second.kubeconfig")}
    assert shell.succeed("url", name, env=in_second).output == f"http://{address}\n"
    checks = doctor.examine(shell, f"second/default/{name}:")
    assert {it.subject for it in checks if it.hop == "address"} == {f"second/default/{name}"}
