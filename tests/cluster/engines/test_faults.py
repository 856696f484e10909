"""`kindlb fault` and the PROXY protocol, whose relays need a way back from the engine."""

import socket

import pytest

from harness.clients import host
from harness.imitation import TUNNEL
from harness.manifests import ECHO, tcp, udp
from harness.observe import SILENCE
from harness.wait import eventually
from injection.measures import DELAY_FLAG, exchange, is_delayed


@pytest.fixture
def service(laptop, kindlb, shell):
    service = laptop.service(tcp(80), udp(53))
    eventually(lambda: host.udp(service.reachable(), timeout=SILENCE))
    yield service
    shell.run("fault", "--clear")


def test_a_blackhole_silences_an_open_connection(service, shell):
    with host.http_session(service.address(), timeout=SILENCE) as session:
        session.request()

        shell.succeed("fault", service.name, "--blackhole", "--rate=1mbit")

        with pytest.raises(TimeoutError):
            session.request()


def test_a_delay_holds_or_is_refused_with_the_cause(service, shell, real_engine, flags):
    whole = shell.run("fault", service.name, DELAY_FLAG)

    if TUNNEL in flags:
        assert (whole.code, "rootless engine" in whole.log) == (1, True), whole
        return
    if real_engine.is_rootless:
        assert (whole.code, "no UDP" in whole.log) == (1, True), whole
        shell.succeed("fault", service.name, DELAY_FLAG, "--port=80")
    else:
        with host.connect(service.address(), 53, socket.SOCK_DGRAM) as flow:
            assert is_delayed(exchange, flow)
    assert is_delayed(host.http, service.address())


def test_the_proxy_protocol_has_this_machines_address(laptop, kindlb, way):
    service = laptop.service(tcp(7, ECHO), annotations={"kindlb.dev/proxy-protocol": "v1"})
    address = service.reachable()

    with host.connect(address, 7) as stream, stream.makefile("rb") as reader:
        client, port = stream.getsockname()
        if way == "link":
            # There this machine stands in for the gateway, as it is on a rootful engine.
            client = laptop.network.gateway()
        assert reader.readline() == f"PROXY TCP4 {client} {address} {port} 7\r\n".encode()
