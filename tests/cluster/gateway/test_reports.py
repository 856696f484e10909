"""What `status`, `doctor`, the metrics and the log say about a Gateway."""

import pytest

from cli.support import doctor
from cli.support.monitoring import Monitor
from harness.clients import host
from harness.manifests import tcp
from harness.specs import FAMILIES
from harness.wait import eventually, wait_for

from .support.objects import rule
from .support.traffic import answer, get

CLOSED_PORT = 8099


@pytest.fixture
def gateway(api, daemon):
    return api.gateway()


def wait_for_status(address, path, status):
    """Returns the body."""

    def check():
        found, body = get(host, address, path)
        assert found == status, body
        return body

    return eventually(check)


def test_status_lists_it_with_its_routes_and_endpoints(api, second, shell, gateway):
    backend = api.backend()
    route = api.route(gateway, rule(backend))
    addresses = [gateway.programmed(family) for family in FAMILIES]
    eventually(lambda: answer(host, addresses[0]))

    def check():
        (listed,) = shell.status()["gateways"]
        expected = {
            "cluster": "second",
            "namespace": "default",
            "name": gateway.name,
            "addresses": addresses,
            "mode": "gateway",
            "reachable": True,
            "nodes": [],
            "warnings": [],
            "routes": [f"HTTPRoute default/{route.name}"],
        }
        assert {key: listed[key] for key in expected} == expected
        assert [(port["port"], port["protocol"]) for port in listed["ports"]] == [(80, "TCP")]
        (endpoint,) = listed["endpoints"]
        assert endpoint["backend"] == f"default/{backend.name}:80"
        assert second.backends[0].name in endpoint["endpoint"]

    eventually(check)
    assert shell.status()["services"] == []
    wide = shell.succeed("status", "-o", "wide").output
    name, url = f"gateway/second/default/{gateway.name}", f"http://{addresses[0]}"
    (row,) = (line.split() for line in wide.splitlines() if line.startswith(name))
    assert row[1:9] == [url, "ready", addresses[0], "80/tcp", "1", "route,", "1", "pod"]
    assert addresses[1] in wide
    assert shell.succeed("url", name).output == f"{url}\n"
    details = shell.succeed("status", gateway.name).unwrapped
    assert f"{backend.name}:80 {second.backends[0].name}" in details
    assert "gateway" in doctor.passes(shell, f"second/default/{gateway.name}")


def test_doctor_and_the_proxy_name_the_rule_and_the_cause(api, second, shell, gateway):
    (pod,) = second.backends
    good, empty = api.backend(), api.backend(app="absent")
    closed = api.backend(tcp(80, CLOSED_PORT))
    route = api.route(gateway, rule(good, "/good"))
    address = gateway.programmed()
    wait_for_status(address, "/good", 200)

    hops = eventually(lambda: doctor.passes(shell))
    assert hops[hops.index("gateway") :] == ["gateway", "pods", "rules", "address"]

    route.patch(spec={"rules": [rule(good, "/good"), rule(empty, "/empty"), rule(closed, "/shut")]})
    for path, status, backend in ("/shut", 502, closed), ("/empty", 503, empty):
        body = wait_for_status(address, path, status)
        assert route.name in body
        assert backend.name in body
        assert backend.name in doctor.blames("pods", shell, f"http://{address}{path}").subject
    assert "503" in doctor.blames("pods", shell, f"http://{address}/empty").detail
    refusing = doctor.blames("pods", shell, f"http://{address}/shut")
    assert pod.name in refusing.detail
    assert "refuse" in refusing.detail
    assert "targetPort" in refusing.help

    # The broken rules count for the Gateway, and not for a URL that matches another.
    doctor.blames("pods", shell)
    checks = {check.hop: check for check in doctor.examine(shell, f"http://{address}/good/x")}
    assert {checks[hop].status for hop in ("gateway", "route", "pods", "address")} == {"ok"}
    assert route.name in checks["route"].detail
    assert pod.name in checks["pods"].detail

    unmatched = doctor.blames("route", shell, f"http://{address}/other")
    assert "/other" in unmatched.detail
    assert get(host, address, "/other") == (404, f"kindlb: {unmatched.detail}\n")
    doctor.blames("gateway", shell, f"http://{address}:81/good")


def test_each_request_is_counted_and_logged_while_the_gateway_lasts(api, second, daemon, gateway):
    monitor, backend = Monitor(daemon), api.backend()
    route = api.route(gateway, rule(backend, "/shop"))
    address = gateway.programmed()
    wait_for_status(address, "/shop", 200)
    labels = {"cluster": "second", "namespace": "default", "gateway": gateway.name}
    routed = labels | {"route_kind": "HTTPRoute", "route": f"default/{route.name}"}

    def counts():
        return (
            monitor.value("kindlb_http_requests_total", code="200", **routed),
            monitor.value("kindlb_http_request_duration_seconds_count", **routed),
            monitor.value("kindlb_http_requests_total", code="404", route="", **labels),
        )

    get(host, address, "/other")
    before = counts()
    for path in "/shop/a?token=secret", "/shop/b", "/shop/c", "/lost":
        get(host, address, path)

    assert [now - then for now, then in zip(counts(), before, strict=True)] == [3, 3, 1]
    wait_for(lambda: monitor.value("kindlb_gateway_programmed", **labels) == 1, "the gauge")
    lines = daemon.wait_for_log(f"GET {address}/lost").log().splitlines()
    (served,) = (line for line in lines if f"GET {address}/shop/a" in line)
    for word in gateway.name, route.name, second.backends[0].name, ": 200 ":
        assert word in served
    assert "secret" not in served
    assert any(f"GET {address}/lost" in line and ": 404 " in line for line in lines)

    gateway.delete()
    wait_for(lambda: gateway.name not in monitor.get("/metrics")[1], "its series to go")
