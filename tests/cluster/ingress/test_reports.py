"""What `status`, `doctor`, the metrics and the log say about an Ingress."""

from functools import partial

import pytest

from cli.support import doctor
from cli.support.monitoring import Monitor
from harness.clients import host
from harness.ingress import path, rule
from harness.manifests import tcp
from harness.specs import FAMILIES
from harness.wait import eventually, wait_for

from .support.echo import ONE, TWO
from .support.objects import listed, nginx
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo", "daemon")

CLOSED_PORT = 8099


def test_status_lists_each_with_its_own_rules_endpoints_and_warnings(second, shell):
    ingress = second.ingress(rule("shop.test", path("/cart", ONE)), rule(None, path("/any", ONE)))
    other = second.ingress(
        rule("blog.test", path("/", TWO)), annotations=nginx({"limit-rate": "5"})
    )
    addresses = [ingress.address(family) for family in FAMILIES]
    other.address()

    def check():
        entry = listed(shell, "ingresses", ingress)
        expected = {
            "cluster": "second",
            "namespace": "default",
            "addresses": addresses,
            "mode": "ingress",
            "reachable": True,
            "warnings": [],
        }
        assert entry and {key: entry[key] for key in expected} == expected
        return entry

    entry = eventually(check)
    assert sorted(entry["routes"]) == ["*/any", "shop.test/cart"]
    assert [(it["port"], it["protocol"]) for it in entry["ports"]] == [(80, "TCP"), (443, "TCP")]
    (endpoint,) = entry["endpoints"]
    assert endpoint["backend"] == f"default/{ONE}:80"
    assert ONE in endpoint["endpoint"]
    (warning,) = listed(shell, "ingresses", other)["warnings"]
    assert warning["reason"] == "UnsupportedAnnotation"
    assert [shell.status()[section] for section in ("services", "gateways", "unserved")] == [[]] * 3

    row = f"ingress/second/default/{ingress.name} http://{addresses[0]}/any ready"
    assert row in shell.succeed("status").unwrapped
    assert "`Host: blog.test`" in shell.succeed("url", other.name).log
    assert shell.succeed("url", ingress.name).log == ""
    checks = doctor.examine(shell, "second/ingresses")
    found = sorted((it.status, it.warning) for it in checks if it.hop == "ingress")
    assert found == [("ok", False), ("ok", False), ("ok", True)]


def test_url_waits_for_an_endpoint_behind_the_proxy(second, shell):
    ingress = second.ingress(rule(None, path("/", "late")))
    address = ingress.address()

    early = shell.run("url", ingress.name, "--timeout=1")

    assert (early.code, "default/late" in early.log) == (1, True), early
    second.service(name="late", type="ClusterIP")
    assert shell.succeed("url", ingress.name).output == f"http://{address}\n"
    assert host.http(address).node.startswith("second-")


def only_failure(shell, *arguments):
    found = doctor.problems(shell, *arguments)
    assert [check.detail.split(":")[0] for check in found] == ["it is failing"], found
    return found[0]


def test_doctor_and_the_proxy_name_the_rule_and_the_cause(second, shell):
    good = second.ingress(rule("shop.test", path("/good", ONE)))
    browser = Browser(good.address())

    for arguments in [], [f"default/{good.name}"]:
        hops = eventually(lambda arguments=arguments: doctor.passes(shell, *arguments))
        assert hops[hops.index("ingress") :] == ["ingress", "pods", "rules", "address"]

    empty = second.service(app="absent", type="ClusterIP")
    closed = second.service(tcp(80, CLOSED_PORT), app=TWO, type="ClusterIP")
    bad = second.ingress(rule("shop.test", path("/empty", empty.name), path("/shut", closed.name)))
    for name, status, service in ("shut", 502, closed), ("empty", 503, empty):
        url = f"http://shop.test/{name}"
        body = browser.wait_for_status(status, url).body
        assert bad.name in body
        assert service.name in body

    # The broken rules count for their own Ingress, and not for the other or its URLs.
    for arguments in [], [f"ingress/{bad.name}"], ["shop.test"]:
        failed = eventually(partial(only_failure, shell, *arguments))
        assert (failed.hop, failed.subject) == ("ingress", f"second/default/{bad.name}")
        assert empty.name in failed.detail and closed.name in failed.detail
    assert "pods" in doctor.passes(shell, f"default/{good.name}")
    checks = doctor.by_hop(shell, "http://shop.test/good/x")
    assert {checks[hop].status for hop in ("ingress", "route", "address", "request")} == {"ok"}
    assert good.name in checks["route"].detail
    assert doctor.by_hop(shell, "http://shop.test/shut")["ingress"].status == "failed"

    unmatched = doctor.by_hop(shell, "http://shop.test/other")["route"]
    assert unmatched.status == "failed"
    assert "/other" in unmatched.detail
    assert browser.get("http://shop.test/other").body == f"kindlb: {unmatched.detail}\n"


def test_it_and_its_requests_are_counted_and_logged_while_it_lasts(second, daemon):
    monitor = Monitor(daemon)
    ingress = second.ingress(rule("logged.test", path("/shop", ONE)))
    browser = Browser(ingress.address())
    where = {"cluster": "second", "namespace": "default"}
    routed = {"gateway": "", "route_kind": "Ingress", "route": f"default/{ingress.name}"}

    for target in "/shop/a?token=secret", "/shop/b", "/shop/c", "/lost":
        browser.get(f"http://logged.test{target}")

    def check():
        assert (
            monitor.value("kindlb_http_requests_total", code="200", cluster="second", **routed) == 3
        )
        assert monitor.value("kindlb_ingress_served", ingress=ingress.name, **where) == 1

    eventually(check)
    start = f"second/default/{ingress.name}: "
    lines = daemon.wait_for_log(start).wait_for_log("GET logged.test/lost").log().splitlines()
    assert any(start in line and browser.address in line for line in lines)
    (served,) = (line for line in lines if "GET logged.test/shop/a" in line)
    for word in ingress.name, ONE, ": 200 ":
        assert word in served
    assert "secret" not in served

    # Another keeps the address open.
    second.ingress(rule("other.test", path("/", TWO))).address()
    ingress.delete()
    wait_for(lambda: ingress.name not in monitor.get("/metrics")[1], "its series to go")
