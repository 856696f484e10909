"""The names of Gateways and Ingresses."""

import pytest

from gateway.support import definitions
from gateway.support.objects import listener, rule
from harness import ingress as ingresses
from harness.imitation import TUNNEL, imitated
from harness.reports import wait_for_warning
from harness.wait import eventually, wait_for

from .support.hosts import PLAIN
from .support.objects import claiming, own_name
from .support.reports import wait_for_names


@pytest.fixture(scope="module")
def _api(_second, _launcher):
    with definitions.installed(_second, _launcher, *definitions.FOR_HTTP) as api:
        yield api


@pytest.fixture
def api(_api, second):
    yield _api
    _api.clean()


@pytest.fixture
def backend(api):
    backend = api.backend()
    api.wait_for_endpoints(backend)
    return backend


def site(host, backend):
    """A rule of an Ingress."""
    return ingresses.rule(host, ingresses.path("/", backend.name))


def route(api, gateway, backend, *hostnames):
    spec = {"parentRefs": [{"name": gateway.name}], "rules": [rule(backend)]}
    return api.make("HTTPRoute", spec=spec | {"hostnames": hostnames})


def test_a_gateway_has_its_own_name_and_its_hosts(api, second, backend, daemon, hosts, shell):
    (pod,) = second.backends
    listeners = listener(), listener(port=81, hostname="listener.test")
    gateway = api.gateway(*listeners, annotations=claiming("annotated.test"))
    api.route(gateway, rule(backend))
    names = [own_name(second, gateway), "annotated.test", "listener.test"]
    gateway.programmed()
    wait_for(lambda: all(it["attachedRoutes"] for it in gateway.listeners().values()), "the route")

    for host in names[0], "annotated.test", "listener.test:81":
        assert hosts.curl(f"http://{host}").pod == pod.name
    assert shell.succeed("url", gateway.name, "--port=81").output == "http://listener.test:81\n"

    hosted = route(api, gateway, backend, "route.test", "bank.example", "*.routes.test")
    hosts.wait_for("route.test", *gateway.addresses().values())
    assert hosts.curl("http://route.test").pod == pod.name
    assert {name for name, _ in hosts.entries()} == {*names, "route.test"}
    wait_for_names(shell, "gateways", gateway, [*names, "route.test"])
    wait_for_warning(gateway, "NameNotWritten", "*.routes.test")

    hosted.delete()
    hosts.wait_for("route.test")
    gateway.delete()
    wait_for(lambda: not hosts.entries(), "the Gateway's names to go")


@pytest.mark.extended
def test_each_side_of_wsl2_gets_the_names_in_its_own_file(
    api, second, backend, launcher, lasting, new_hosts
):
    runtime = lasting(imitated("wsl2-nat"))
    wsl, windows = runtime.side("wsl"), runtime.side("windows")
    wsl_hosts, windows_hosts = new_hosts(), new_hosts()
    service, gateway = second.service(annotations=claiming("api.corp.example")), api.gateway()
    route(api, gateway, backend, "route.test", "bank.example")
    ingress = second.ingress(site("shop.test", backend))
    flags = "--names", "--domain=corp.example"
    answering = [own_name(second, service), "api.corp.example", "route.test", "shop.test"]

    kindlb = launcher.serve(TUNNEL, *flags, wrapper=wsl_hosts.wrapper, **wsl.place)
    connect = "connect", "--kubeconfig", str(second.kubeconfig), *flags
    other_side = launcher.spawn(*connect, wrapper=windows_hosts.wrapper, **windows.place)
    service.address()
    gateway.programmed()
    ingress.address()

    def every_name_answers(side, hosts):
        for name in answering:
            assert hosts.curl(f"http://{name}", client=side).pod == second.backends[0].name
        assert {name for name, _ in hosts.entries()} == {*answering, own_name(second, gateway)}

    every_name_answers(wsl, wsl_hosts)
    eventually(lambda: every_name_answers(windows, windows_hosts))

    service.delete()
    for hosts in wsl_hosts, windows_hosts:
        hosts.wait_for("api.corp.example")
    assert (other_side.stop(), kindlb.stop()) == (0, 0)
    assert (windows_hosts.read(), wsl_hosts.read()) == (PLAIN, PLAIN)
