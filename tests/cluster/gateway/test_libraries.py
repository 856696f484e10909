"""grpc-go and coder/websocket, through an Ingress and a Gateway. tests/clients has their tests."""

import re

import pytest

from harness import ingress, lab
from harness.clients import host
from harness.manifests import tcp
from harness.wait import wait_for
from ingress.support.objects import secret

from .support import images
from .support.certificates import Certificate
from .support.objects import listener, rule

pytestmark = pytest.mark.extended

APP, IMAGE = "clients-server", "lab.local/clients-server:1"
# As the names of the Go tests have them.
PROTOCOLS = GRPC, WEBSOCKET = "GRPC", "WebSocket"
HOSTS = {GRPC: "grpc.libraries.test", WEBSOCKET: "websocket.libraries.test"}
POD_PORTS = {GRPC: 9000, WEBSOCKET: 8080}
PORTS = {"plain": 80, "tls": 443}
# Every test of a run may use up its minute of patience.
SECONDS = 600


@pytest.fixture(scope="module")
def part():
    return lab.built("clients")


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return Certificate(tmp_path_factory.mktemp("libraries"), "*.libraries.test")


@pytest.fixture(scope="module")
def service(part, _api, _second):
    images.load(_second, part / "server.tar")
    images.start(_second, APP, IMAGE, POD_PORTS[WEBSOCKET])
    grpc = tcp(POD_PORTS[GRPC], POD_PORTS[GRPC], appProtocol="grpc")
    service = _api.backend(grpc, tcp(POD_PORTS[WEBSOCKET], POD_PORTS[WEBSOCKET]), app=APP)
    _api.wait_for_endpoints(service)
    yield service
    _api.clean()
    _second.clean()


@pytest.fixture(scope="module")
def address_of(service, certificate, _api, _second):
    """For each kind, a function that waits for the address."""
    name = secret(_second, certificate)
    rules = [
        ingress.rule(HOSTS[protocol], ingress.path("/", service.name, POD_PORTS[protocol]))
        for protocol in PROTOCOLS
    ]
    own_ingress = _second.ingress(*rules, tls=[{"hosts": [*HOSTS.values()], "secretName": name}])

    https = listener("HTTPS", PORTS["tls"], tls={"certificateRefs": [{"name": name}]})
    gateway = _api.gateway(listener(), https)
    routes = []
    for protocol, kind in (GRPC, "GRPCRoute"), (WEBSOCKET, "HTTPRoute"):
        spec = {
            "parentRefs": [{"name": gateway.name}],
            "hostnames": [HOSTS[protocol]],
            "rules": [rule(service, port=POD_PORTS[protocol])],
        }
        routes.append(_api.make(kind, spec=spec))

    def gateway_address():
        wait_for(lambda: all(route.status().get("parents") for route in routes), "the routes")
        return gateway.programmed()

    return {"Ingress": own_ingress.address, "Gateway": gateway_address}


@pytest.mark.parametrize("security", PORTS)
@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("kind", ["Ingress", "Gateway"])
def test_every_call_of_a_real_client_succeeds(
    part, address_of, certificate, daemon, tmp_path, kind, protocol, security
):
    program, pattern = part / "bin/clients", f"^Test{protocol}"
    flags = [f"-address={address_of[kind]()}:{PORTS[security]}", f"-host={HOSTS[protocol]}"]
    if security == "tls":
        trusted = tmp_path / "trusted.pem"
        trusted.write_text(certificate.text)
        flags.append(f"-certificate={trusted}")
    tests = host.run(program, f"-test.list={pattern}").split()

    output = host.run(program, "-test.v", f"-test.run={pattern}", *flags, timeout=SECONDS)

    assert tests
    assert re.findall(r"^--- PASS: (\w+)", output, re.MULTILINE) == tests, output
