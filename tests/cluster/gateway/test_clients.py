"""Which clients the proxy admits, and what it knows of their address and port."""

from contextlib import suppress

import pytest

from harness import engine
from harness.clients import host
from harness.commands import run
from harness.forwarders import USERS
from harness.observe import HOST_PORTS, LOCALHOST, SILENCE
from harness.wait import eventually
from ingress.support.web import Browser

from .support.objects import listener
from .support.sites import forwarded_for

GATEWAY_HOST_PORT, INGRESS_HOST_PORT = 8080, 8081


def listening_ports(kindlb, address):
    listing = run("ss", "--listening", "--tcp", "--numeric", "--processes", "src", f"[{address}]")
    own = [line for line in listing.splitlines() if f"pid={kindlb.process.pid}," in line]
    return [int(line.split()[3].rpartition(":")[2]) for line in own]


def status_line(client, address, port):
    """Empty if the connection is refused, dropped or closed."""
    with suppress(OSError), client.connect(address, port, timeout=SILENCE) as stream:
        stream.sendall(b"GET / HTTP/1.1\r\nHost: any\r\n\r\n")
        return stream.recv(len("HTTP/1.1 200")).decode("latin-1")
    return ""


@pytest.mark.parametrize("kind", USERS)
def test_a_container_of_another_network_gets_in_only_by_a_host_port(second, launcher, sites, kind):
    sites.gateway.patch(metadata={"annotations": {HOST_PORTS: f"80:{GATEWAY_HOST_PORT}"}})
    sites.ingress.annotate({HOST_PORTS: f"80:{INGRESS_HOST_PORT}"})
    kindlb = launcher.serve("--forwarder", kind, "--listen-address=0.0.0.0", user=USERS[kind])
    addresses, gateway = sites.addresses().values(), second.network.gateway()

    with engine.plain_container() as insider, engine.plain_container(network="bridge") as outsider:
        for client in host, insider.client(), second.backends[0].client():
            for address in addresses:
                forwarded_for(client, address)
        for client, address in (host, LOCALHOST), (outsider.client(), gateway):
            for port in GATEWAY_HOST_PORT, INGRESS_HOST_PORT:
                eventually(lambda way=(client, address, port): forwarded_for(*way))

        ports = listening_ports(kindlb, gateway)
        # The host forwarder can do without these sockets.
        assert ports or kind == "host"
        targets = [*((address, 80) for address in addresses), *((gateway, port) for port in ports)]
        lines = {target: status_line(outsider.client(), *target) for target in targets}

    assert {target: line for target, line in lines.items() if line} == {}


def test_x_forwarded_for_has_the_clients_address_on_the_kind_network(second, launcher, sites):
    launcher.serve("--forwarder=host")

    with engine.plain_container() as container:
        sites.assert_seen_as(container.client(), container.address)
    sites.assert_seen_as(host, second.network.gateway)


def test_a_redirect_keeps_the_port_that_the_client_used(api, daemon):
    gateway = api.gateway(listener(port=8080), annotations={HOST_PORTS: "8080:80"})
    redirect = {"path": {"type": "ReplaceFullPath", "replaceFullPath": "/new"}}
    api.route(gateway, {"filters": [{"type": "RequestRedirect", "requestRedirect": redirect}]})
    browsers = {
        "http://shop.test:8080": Browser(gateway.programmed(), port=8080),
        "http://localhost": Browser(LOCALHOST),
    }

    for origin, browser in browsers.items():
        reply = browser.wait_for_status(302, f"{origin}/old")
        assert reply.headers["Location"] == f"{origin}/new"
