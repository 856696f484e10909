"""A Gateway and an Ingress on each imitated runtime that kindlb serves: all but `remote`."""

from contextlib import ExitStack

import pytest

from harness.clients import host
from harness.imitation import TUNNEL, imitated
from harness.observe import HOST_PORTS, LOCALHOST, choice, portmaps
from harness.reports import wait_for_warning
from harness.wait import eventually, wait_for
from ingress.support import guide

from .support.objects import rule
from .support.traffic import answer, answer_by_name

pytestmark = pytest.mark.extended

# The side that runs kindlb, the access that it has there, and the side that runs `connect`.
RUNTIMES = {
    "vm": ("host", "tunnel", None),
    "desktop": ("host", "tunnel", None),
    "colima": ("host", "tunnel", None),
    "orbstack": ("host", "direct", None),
    "wsl2-nat": ("windows", "tunnel", "wsl"),
    "wsl2-mirrored": ("wsl", "tunnel", "windows"),
}


@pytest.fixture
def imitate(api, launcher):
    """The runtime ends after the test's daemons, which need it to clean up."""
    launcher.stop_all()
    with ExitStack() as stack:
        yield lambda name: stack.enter_context(imitated(name))
        launcher.reset()


@pytest.fixture
def gateway(api):
    """It has its route and its endpoint before kindlb starts, so the first request must succeed."""
    gateway, backend = api.gateway(), api.backend()
    api.route(gateway, rule(backend))
    api.wait_for_endpoints(backend)
    return gateway


@pytest.fixture
def ingress(second):
    return guide.apply(second)


@pytest.mark.parametrize("name", RUNTIMES)
def test_they_answer_on_the_machine_and_in_pods(
    api, second, launcher, imitate, gateway, ingress, name
):
    (pod,), (side, access, other_side) = second.backends, RUNTIMES[name]
    runtime = imitate(name)
    machine = runtime.side(side)
    kindlb = launcher.serve(*[TUNNEL] * (access == "tunnel"), **machine.place)

    for client in machine, pod.client():
        guide.assert_answers(client, ingress.address())
    ipv4 = gateway.programmed()

    assert choice(kindlb) == ("container", access)
    for client in machine, pod.client():
        assert answer(client, ipv4).pod == pod.name
    assert answer_by_name(api, gateway).pod == pod.name
    # No runtime's name for its host has an IPv6 address, and only a tunnel does without one.
    ipv6 = gateway.addresses().get("IPv6")
    if access == "tunnel":
        assert answer(machine, ipv6).pod == pod.name
        assert ipv4 not in wait_for_warning(gateway, "NoWayBack", ipv6)
        guide.assert_answers(machine, ingress.address("IPv6"))
    else:
        assert ipv6 is None
        assert "IPv6" not in ingress.addresses()

    if other_side:
        other = runtime.side(other_side)
        launcher.spawn("connect", "--kubeconfig", str(second.kubeconfig), **other.place)
        for address in ipv4, ipv6:
            assert eventually(lambda address=address: answer(other, address)).pod == pod.name
        for address in ingress.addresses().values():
            eventually(lambda address=address: guide.assert_answers(other, address))
        gateway.delete()
        ingress.delete()
        wait_for(lambda: not machine.aliases() | other.aliases(), "the aliases of both sides to go")


def test_a_host_port_reaches_windows_from_an_engine_inside_wsl2(
    second, launcher, imitate, gateway, ingress
):
    (pod,), windows = second.backends, imitate("wsl2-engine").side("windows")
    gateway.patch(spec={"infrastructure": {"annotations": {HOST_PORTS: "80:8080"}}})
    ingress.annotate({HOST_PORTS: "80:8081"})
    launcher.serve()

    address = gateway.programmed()

    assert {answer(client, address).pod for client in (host, pod.client())} == {pod.name}
    assert eventually(lambda: answer(windows, LOCALHOST, port=8080)).pod == pod.name
    for client in host, pod.client():
        guide.assert_answers(client, ingress.address())
    eventually(lambda: guide.assert_answers(windows, LOCALHOST, 8081))


def test_a_portmap_answers_even_with_no_name_for_the_host(
    second, launcher, imitate, gateway, ingress
):
    (pod,), runtime = second.backends, imitate("desktop")
    desktop = runtime.side()

    with runtime.without_a_name_for_its_host():
        kindlb = launcher.serve("--access=portmap", **desktop.place)
        address = gateway.programmed()
        local, port = portmaps(gateway)["80/tcp"]

        assert answer(desktop, local, port=port).pod == pod.name
        ingress.address()
        guide.assert_answers(desktop, *portmaps(ingress)["80/tcp"])
        assert portmaps(ingress).keys() == {"80/tcp", "443/tcp"}
        assert choice(kindlb) == ("container", "portmap")
        assert desktop.aliases() == set()
        wait_for_warning(gateway, "NoWayBack", address)
