"""Each hop of a Service is broken, named by `doctor`, and mended as it says."""

import re

import pytest

from harness.clients import host
from harness.forwarders import USERS
from harness.machine import nft_table
from harness.manifests import HTTP, tcp
from harness.observe import helpers
from harness.reports import wait_until_unreachable
from harness.wait import eventually

from .support import doctor
from .support.shell import quoted


def test_service_does_not_exist(main, shell, daemon):
    service = main.service()
    service.reachable()

    failed = doctor.blames("service", shell, f"kube-system/{service.name}")

    listing = shell.follow(failed.help, "kubectl --context kind-main")
    assert re.search(rf"default +{service.name}", listing)
    doctor.comes_to_pass("address", shell, f"default/{service.name}")


def test_service_is_no_load_balancer(main, shell, daemon):
    service = main.service(type="ClusterIP")

    failed = doctor.blames("service", shell, service.name)

    shell.follow(failed.help, "kubectl")
    doctor.comes_to_pass("address", shell, service.name)


def test_service_asks_for_an_address_that_it_cannot_have(main, shell, daemon):
    service = main.service(annotations={"kindlb.dev/ips": "192.0.2.1"})
    wait_until_unreachable(service, "AllocationFailed")

    failed = doctor.blames("service", shell)

    assert "192.0.2.1" in failed.detail
    assert quoted(failed.help, "kubectl").endswith(f"edit service {service.name}")
    service.annotate({"kindlb.dev/ips": None})
    doctor.comes_to_pass("address", shell)


def test_endpoints_are_missing(main, shell, daemon, selection):
    main.service(selector=selection.selector).address()

    failed = doctor.blames("endpoints", shell)

    (label,) = selection.selector
    assert label in shell.follow(failed.help, "kubectl")
    selection.choose(*main.backends)
    doctor.comes_to_pass("address", shell)


def test_nodeport_leads_to_a_port_that_no_pod_listens_on(main, shell, daemon):
    service = main.service(tcp(80, target=HTTP + 7))
    service.address()

    failed = eventually(lambda: doctor.blames("nodeport", shell))

    assert f":{service.node_port()}" in failed.detail
    assert "targetPort" in failed.detail + failed.help
    service.patch(ports=[tcp(80, nodePort=service.node_port())])
    doctor.comes_to_pass("address", shell)


def test_nodeport_is_tried_by_doctor_itself_while_no_daemon_runs(main, launcher, shell):
    kindlb = launcher.serve("--keep-on-exit")
    service = main.service(tcp(80, target=HTTP + 7))
    service.address()
    assert kindlb.stop() == 0

    failed = doctor.blames("nodeport", shell)

    assert f":{service.node_port()}" in failed.detail
    assert "targetPort" in failed.help


def test_address_is_behind_a_firewall(main, shell, daemon):
    address = main.service().reachable()
    rule = f"ip daddr {address} drop"

    with nft_table(host, f"chain wall {{ type filter hook output priority raw; {rule}; }}"):
        failed = doctor.blames("address", shell)
        assert rule in shell.follow(failed.help, "sudo nft list")

    assert f"{address}:80" in failed.detail
    doctor.comes_to_pass("address", shell)


def test_address_is_closed_to_this_machine(main, shell, daemon):
    service = main.service(loadBalancerSourceRanges=["192.0.2.0/24"])
    service.reachable()

    failed = doctor.blames("address", shell)

    missing = re.search(r"add (\S+/32).* to loadBalancerSourceRanges", failed.help)[1]
    service.patch(loadBalancerSourceRanges=["192.0.2.0/24", missing])
    doctor.comes_to_pass("address", shell)


def test_service_is_pending_because_no_daemon_runs(main, shell, idle):
    main.service()

    failed = doctor.blames("service", shell)

    shell.follow(failed.help, "sudo kindlb")
    doctor.comes_to_pass("address", shell)


def test_service_is_of_another_class(main, shell, idle):
    service = main.service(loadBalancerClass="example.com/lb")

    failed = doctor.blames("service", shell, service.name)

    shell.succeed("start", *quoted(failed.help, "--class").split())
    doctor.comes_to_pass("address", shell, service.name)
    assert host.http(main.service().reachable()), "the default class is served beside it"


@pytest.mark.parametrize("kind", USERS)
def test_rules_were_deleted_while_no_daemon_ran(main, launcher, shell, kind):
    kindlb = launcher.serve("--keep-on-exit", "--forwarder", kind)
    main.service().reachable()
    assert kindlb.stop() == 0
    forwarder = host if kind == "host" else helpers("forwarder")[0]
    forwarder.run("nft", "delete table inet kindlb")

    failed = doctor.blames("rules", shell)

    shell.follow(failed.help, "sudo kindlb")
    doctor.comes_to_pass("rules", shell)
