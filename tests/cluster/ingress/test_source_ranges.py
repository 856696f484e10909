"""whitelist-source-range and its kin, for each way that a client comes by."""

import pytest

from harness import engine
from harness.clients import host
from harness.forwarders import USERS
from harness.imitation import LAN_ADDRESS, ROUTER, TUNNEL, imitated
from harness.observe import HOST_PORTS, LOCALHOST
from harness.reports import wait_for_warning
from harness.wait import eventually

from .support import guide
from .support.objects import nginx
from .support.web import Browser

KEYS = ALLOW, WHITELIST, DENY = [f"{it}list-source-range" for it in ("allow", "white", "deny")]
ON_EVERY_ADDRESS = "--listen-address=0.0.0.0"
HOST_PORT = 8080


@pytest.fixture
def ingress(second):
    return guide.apply(second, annotations={HOST_PORTS: f"80:{HOST_PORT}"})


def assert_admits(ingress, ranges, browsers, admitted):
    """Once the Ingress has just these annotations, the other browsers get 403."""
    ingress.annotate(nginx(dict.fromkeys(KEYS) | ranges))
    expected = {name: 200 if name in admitted else 403 for name in browsers}
    # A header is no address.
    claim = {"X-Forwarded-For": next(iter(ranges.values())).split("/")[0]}

    def check():
        found = {name: it.get("http://any/foo", claim).status for name, it in browsers.items()}
        assert found == expected

    eventually(check)


def test_this_machine_a_container_and_a_host_port(second, launcher, forwarder, ingress):
    launcher.serve("--forwarder", forwarder, ON_EVERY_ADDRESS, user=USERS[forwarder])
    address, gateway = ingress.address(), second.network.gateway()

    with engine.plain_container() as container:
        own = container.address()
        browsers = {
            "machine": Browser(address),
            "localhost": Browser(LOCALHOST, host, HOST_PORT),
            "container": Browser(address, container.client()),
            "container by host port": Browser(gateway, container.client(), HOST_PORT),
        }
        machine, outsider = {"machine", "localhost"}, {"container by host port"}
        # The forwarder container hides a client of the address, who then counts as this machine.
        (outsider if forwarder == "host" else machine).add("container")

        assert_admits(ingress, {WHITELIST: f"{gateway}/32, 192.0.2.0/24"}, browsers, machine)
        assert_admits(ingress, {ALLOW: own}, browsers, outsider)
        assert_admits(ingress, {DENY: f"{own}/32"}, browsers, machine)
        both = {WHITELIST: str(second.network.subnet()), DENY: gateway}
        assert_admits(ingress, both, browsers, outsider)

    if forwarder == "container":
        wait_for_warning(ingress, "SourceRangesIncomplete")


@pytest.fixture
def runtime(launcher):
    """It ends after the test's daemon, which needs it to clean up."""
    launcher.stop_all()
    with imitated("desktop") as runtime:
        yield runtime
        launcher.reset()


@pytest.mark.extended
def test_a_desktop_and_its_lan(second, launcher, runtime, ingress):
    desktop = runtime.side()
    launcher.serve(TUNNEL, ON_EVERY_ADDRESS, **desktop.place)
    browsers = {
        "tunnel": Browser(ingress.address(), desktop),
        "localhost": Browser(LOCALHOST, desktop, HOST_PORT),
        "lan": Browser(LAN_ADDRESS, runtime.side("lan"), HOST_PORT),
    }

    assert_admits(ingress, {WHITELIST: f"{ROUTER}/32"}, browsers, {"lan"})
    gateway = second.network.gateway()
    assert_admits(ingress, {WHITELIST: f"{gateway}/32"}, browsers, {"tunnel", "localhost"})
