"""The manual's example from its first request to kindlb's end, under each forwarder."""

import signal

import pytest

from harness import engine, snapshot
from harness.clients import host
from harness.forwarders import USERS
from harness.manifests import ECHO, tcp
from harness.observe import HOST_PORTS, LOCALHOST, choice, helpers
from harness.specs import FAMILIES
from harness.wait import eventually, wait_for

from .support.objects import listener, rule, verdicts
from .support.traffic import answer, answer_by_name

# Not the fixture `forwarder`: pytest would leave this package between its values, and the CRDs
# would be installed twice.
pytestmark = pytest.mark.parametrize("kind", ["host", "container"])


@pytest.fixture
def serve(launcher, kind):
    return lambda: launcher.serve("--forwarder", kind, user=USERS[kind])


@pytest.fixture
def before(_clusters, api, launcher):
    """The machine without kindlb."""
    launcher.reset()
    return snapshot.take()


def assert_nothing_is_left(api, gateway, routes, before):
    status = gateway.status()
    assert set(verdicts(status.pop("conditions")).values()) == {("Unknown", "Pending")}
    assert status == {}
    assert [route.status()["parents"] for route in routes] == [[]] * len(routes)
    assert api.names("GatewayClass") == set()
    assert api.made_by_kindlb() == []
    wait_for(lambda: not helpers(), "the containers to go")
    snapshot.wait_until_same(before)


def test_the_example_answers_everywhere_and_a_stop_takes_all_back(api, second, kind, serve, before):
    (pod,) = second.backends
    # Programmed does not wait for a route or an endpoint that is still to come.
    gateway, route = api.apply_example()
    wait_for(lambda: api.endpoints("shop"), "the example's endpoints")
    kindlb = serve()

    addresses = [gateway.programmed(family) for family in FAMILIES]

    assert [answer(host, address, "/shop").pod for address in addresses] == [pod.name] * 2
    with engine.plain_container() as container:
        for client in container.client(), pod.client():
            for address in addresses:
                assert answer(client, address, "/shop").pod == pod.name
    assert answer_by_name(api, gateway, "/shop").pod == pod.name
    assert choice(kindlb) == (kind, "direct")

    gateway.patch(metadata={"annotations": {HOST_PORTS: "80:8080"}})
    assert eventually(lambda: answer(host, LOCALHOST, "/shop", 8080)).pod == pod.name

    assert kindlb.stop() == 0
    assert_nothing_is_left(api, gateway, [route], before)

    serve()
    assert [gateway.programmed(family) for family in FAMILIES] == addresses
    for address, port in *((address, 80) for address in addresses), (LOCALHOST, 8080):
        assert answer(host, address, "/shop", port).pod == pod.name


def test_a_tcp_route_outlives_a_kill_and_cleanup_takes_all_back(api, launcher, serve, before):
    kindlb = serve()
    backend = api.backend(tcp(80), tcp(7, ECHO))
    gateway = api.gateway(listener(), listener("TCP", 7))
    routes = [
        api.route(gateway, rule(backend)),
        api.route(gateway, rule(backend, port=7), kind="TCPRoute"),
    ]
    address = gateway.programmed()
    addresses = gateway.addresses()
    eventually(lambda: answer(host, address))
    eventually(lambda: host.echo(address, 7, b"ready"))

    with host.connect(address, 7) as stream:

        def assert_echoes():
            stream.sendall(b"x")
            assert stream.recv(1) == b"x"
            assert host.echo(address, 7, b"new") == b"new"

        assert_echoes()
        kindlb.stop(signal.SIGKILL)
        assert_echoes()

        kindlb = serve()
        eventually(lambda: answer(host, address))
        assert_echoes()
    assert gateway.programmed() == address
    assert gateway.addresses() == addresses

    kindlb.stop(signal.SIGKILL)
    launcher.clean_up()

    assert_nothing_is_left(api, gateway, routes, before)
    assert not gateway.get()["metadata"].get("annotations")
