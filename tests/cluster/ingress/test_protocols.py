"""HTTP/2, and what the pod learns of the client.

gRPC and WebSocket are in gateway/test_libraries.py.
"""

import json

import pytest

from harness import engine
from harness.ingress import path, rule

from .support.echo import ONE
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo", "daemon")

schemes = pytest.mark.parametrize("scheme", ["http", "https"])


@pytest.fixture(scope="module")
def ingress(_second):
    """The host names the Service's port. HTTPS has a certificate of kindlb's own."""
    ports = ["http", "says-h2c", "says-https"]
    yield _second.ingress(*(rule(f"{port}.test", path("/", ONE, port)) for port in ports))
    _second.clean()


@pytest.fixture
def browser(daemon, ingress):
    return Browser(ingress.address())


@schemes
def test_a_client_may_speak_http2_to_a_pod_that_does_not(browser, scheme):
    head, body = browser.http2(f"{scheme}://http.test/page")

    assert head[0] == "HTTP/2 200"
    seen = json.loads(body)
    assert (seen["proto"], seen["host"], seen["path"]) == ("HTTP/1.1", "http.test", "/page")


def test_the_app_protocol_decides_what_the_pod_is_spoken_to_in(browser):
    assert browser.get("http://says-h2c.test").seen["proto"] == "HTTP/2.0"
    assert "tls" in browser.get("http://says-https.test").seen
    assert "tls" not in browser.get("https://http.test").seen


def test_the_pod_learns_who_asked_and_how_whatever_the_client_claims(browser):
    names = ["Forwarded-For", "Forwarded-Proto", "Forwarded-Host", "Forwarded-Port", "Real-IP"]
    claims = {f"X-{name}": "claimed" for name in names}

    with engine.plain_container() as container:
        neighbour, own = Browser(browser.address, container.client()), container.address()
        for scheme, port in ("http", "80"), ("https", "443"):
            reply = neighbour.get(f"{scheme}://http.test", claims)

            sent = [reply.sent(name) for name in claims]
            assert sent == [own, scheme, "http.test", port, own]
