"""Faults on a Gateway, a route and an Ingress."""

import pytest

from cli.support import doctor
from gateway.support.objects import rule
from gateway.support.traffic import answer, get
from harness import ingress
from harness.observe import SILENCE
from harness.wait import eventually, seconds

from .measures import DELAY_FLAG, assert_share, each_way, is_delayed, resets


@pytest.fixture
def gateway(api, desk):
    gateway, backend = api.gateway(), api.backend()
    gateway.shop = api.route(gateway, rule(backend, "/"))
    api.route(gateway, rule(backend, "/other"))
    address = gateway.programmed()
    for path in "/", "/other":
        eventually(lambda path=path: answer(desk.client, address, path))
    return gateway


@each_way
def test_a_gateway_takes_every_fault(desk, gateway):
    address, name = gateway.programmed(), f"gateway/{gateway.name}"
    with desk.client.http_session(address, timeout=SILENCE) as session:
        session.request()

        desk.fault(name, DELAY_FLAG)
        assert is_delayed(session.request)

        desk.fault(name, "--blackhole")
        with pytest.raises(TimeoutError):
            session.request()
        with pytest.raises(TimeoutError):
            desk.client.http(address, timeout=SILENCE)

    desk.fault(name, "--reset=30%")
    assert_share(resets(lambda: desk.client.http(address), 300), 300, 0.3)

    desk.fault(name, "--status=503:30%")
    statuses = [get(desk.client, address)[0] for _ in range(300)]
    assert set(statuses) == {200, 503}
    assert_share(statuses.count(503), 300, 0.3)

    desk.fault(name, "--rate=2mbit")
    assert seconds(lambda: desk.client.http(address, body=bytes(750_000), timeout=60)) > 2


def test_a_route_has_its_fault_to_itself(desk, gateway):
    address = gateway.programmed()

    desk.fault(f"httproute/{gateway.shop.name}", "--status=418")

    assert get(desk.client, address, "/")[0] == 418
    assert get(desk.client, address, "/other")[0] == 200


def test_doctor_names_a_routes_fault_where_it_applies(desk, gateway):
    def warnings(subject):
        return [check.hop for check in doctor.problems(desk.shell, subject)]

    address, route = gateway.programmed(), f"httproute/{gateway.shop.name}"

    desk.fault(route, "--status=503")

    assert warnings(route) == ["fault"]
    assert warnings(f"http://{address}/") == ["fault", "request"]
    assert warnings(f"http://{address}/other") == []


def test_a_pod_with_a_fault_runs_into_the_timeout_of_its_rule(second, api, desk):
    gateway, (pod,) = api.gateway(), second.backends
    route = api.route(gateway, rule(api.backend(), "/") | {"timeouts": {"backendRequest": "1s"}})
    address = gateway.programmed()
    eventually(lambda: answer(desk.client, address, "/"))

    desk.fault(f"httproute/{route.name}", "--blackhole", f"--pod={pod.name}")

    assert get(desk.client, address)[0] == 504


def test_an_ingress_has_its_faults_to_itself_and_no_retry_hides_a_pods(main, desk):
    bad, good = (pod.name for pod in main.backends)
    service = main.service(type="ClusterIP")
    shop, other = (
        main.ingress(ingress.rule(None, ingress.path(path, service.name)))
        for path in ("/", "/other")
    )
    address, name = shop.address(), f"ingress/{shop.name}"
    desk.shell.succeed("wait", "--strict", name, f"ingress/{other.name}")

    desk.fault(name, "--reset=100%")
    assert resets(lambda: desk.client.http(address), 5) == 5
    assert answer(desk.client, address, "/other")

    desk.fault(name, "--clear")
    desk.fault(name, "--status=502", f"--pod={bad}")
    replies = [get(desk.client, address) for _ in range(10)]
    assert sorted(status for status, _ in replies) == [200] * 5 + [502] * 5
    assert all(good in text for status, text in replies if status == 200)

    assert f"did you mean {bad}" in desk.refusal(name, "--loss=1%", f"--pod={bad}x")
