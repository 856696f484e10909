"""What `status`, `doctor`, the metrics and the log say about a Gateway."""

from functools import partial

import pytest

from cli.support import doctor
from cli.support.monitoring import Monitor
from harness.clients import host
from harness.manifests import tcp
from harness.specs import FAMILIES
from harness.wait import eventually, wait_for

from .support.objects import listener, rule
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


def problems(hops, shell, *arguments):
    """Asserts that exactly these hops fail or warn, and that none is only waiting."""
    found = doctor.problems(shell, *arguments)
    assert [check.hop for check in found] == hops, found
    assert not any("it is pending" in check.detail for check in found), found
    return found


def test_doctor_fails_for_what_is_attached_to_nothing(api, shell, gateway):
    backend = api.backend()
    good = api.route(gateway, rule(backend))
    spec = {"parentRefs": [{"name": gateway.name[:-1]}], "rules": [rule(backend)]}
    stray = api.make("HTTPRoute", spec=spec)
    orphan = api.make("Gateway", spec={"gatewayClassName": "kindbl", "listeners": [listener()]})

    of_route, of_orphan = eventually(partial(problems, ["route", "gateway"], shell))

    assert {of_route.status, of_orphan.status} == {"failed"}
    assert stray.name in of_route.subject and f"did you mean {gateway.name}?" in of_route.detail
    assert orphan.name in of_orphan.subject and "kindbl" in of_orphan.detail
    doctor.blames("route", shell, f"httproute/{stray.name}")
    doctor.comes_to_pass("address", shell, f"httproute/{good.name}")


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
        (failed,) = eventually(partial(problems, ["request"], shell, f"http://{address}{path}"))
        assert (failed.status, backend.name in failed.detail) == ("failed", True)
    assert pod.name in doctor.blames("request", shell, f"http://{address}/shut").detail

    # While one rule answers, the others are warnings, and the Gateway does not repeat them.
    of_route, of_gateway = eventually(partial(problems, ["route", "gateway"], shell))
    assert {of_route.status, of_gateway.status} == {"ok"}
    for backend in empty, closed:
        assert backend.name in of_route.detail and backend.name not in of_gateway.detail
    checks = doctor.examine(shell, f"http://{address}/good/x")
    assert {check.status for check in checks if check.hop in ("route", "request")} == {"ok"}
    assert route.name in next(check.detail for check in checks if check.hop == "route")

    unmatched = doctor.blames("route", shell, f"http://{address}/other")
    assert "/other" in unmatched.detail
    assert get(host, address, "/other") == (404, f"kindlb: {unmatched.detail}\n")
    doctor.blames("address", shell, f"http://{address}:81/good")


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
