"""The annotations of ingress-nginx that need real pods. tests/ingress has the others."""

from collections import Counter
from http.cookies import SimpleCookie

import pytest

from harness.ingress import path, rule
from harness.wait import wait_for

from .support.echo import ALL, HOSTNAME, ONE, PODS, TWO
from .support.objects import nginx
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo", "daemon")

HOST = "shop.test"
SITE = f"http://{HOST}"
# Enough to reach each of three pods, were the requests balanced.
REPEATS = 12


@pytest.fixture
def create(second):
    """Makes an Ingress with these annotations, by default for all of HOST."""

    def create(annotations, *paths, host=HOST, **spec):
        paths = paths or [path("/", ONE)]
        return second.ingress(rule(host, *paths), annotations=nginx(annotations), **spec)

    return create


@pytest.fixture
def serve(create):
    """The same, and gives a browser once the Ingress is served."""
    return lambda *arguments, **options: Browser(create(*arguments, **options).address())


def test_ssl_passthrough_shows_the_pods_own_certificate_beside_a_terminated_host(serve, echo):
    serve({})
    browser = serve({"ssl-passthrough": "true"}, path("/", TWO, "https"), host=HOSTNAME)

    reply = browser.get(f"https://{HOSTNAME}/a", trust=echo)

    assert (reply.pod, reply.seen["tls"]["serverName"]) == (TWO, HOSTNAME)
    assert reply.sent("X-Forwarded-For") is None
    assert browser.get(f"https://{HOST}").sent("X-Forwarded-Proto") == "https"


@pytest.mark.parametrize(("value", "port"), [("HTTP", "http"), ("https", "https")])
def test_backend_protocol_of_http(serve, value, port):
    seen = serve({"backend-protocol": value}, path("/", ONE, port)).get(SITE).seen

    assert ("tls" in seen) == (port == "https")


@pytest.mark.parametrize(("value", "port"), [("GRPC", "grpc"), ("gRPCs ", "grpcs")])
def test_backend_protocol_of_grpc(serve, value, port):
    message = serve({"backend-protocol": value}, path("/", ONE, port)).grpc(f"https://{HOST}")

    assert ONE.encode() in message
    assert (b"TLSv1" in message) == (port == "grpcs")


def cookie_of(reply):
    (cookie,) = SimpleCookie(reply.headers["Set-Cookie"]).values()
    return cookie, {"Cookie": f"other=1; {cookie.key}={cookie.value}"}


def pods_reached(browser, headers=None):
    return Counter(browser.get(SITE, headers).pod for _ in range(REPEATS))


def test_a_cookie_keeps_a_client_with_its_pod_while_that_is_an_endpoint(second, serve):
    service = second.service(
        {"port": 80, "targetPort": "web"},
        selector=second.api.get("services", ALL)["spec"]["selector"],
        type="ClusterIP",
    )
    wait_for(lambda: len(second.api.endpoints(service.name)) == len(PODS), "its endpoints")
    browser = serve({"affinity": "cookie"}, path("/", service.name))
    first = browser.get(SITE)
    cookie, headers = cookie_of(first)

    assert (cookie.key, cookie["path"], cookie["httponly"]) == ("INGRESSCOOKIE", "/", True)
    assert pods_reached(browser, headers).keys() == {first.pod}
    assert len(pods_reached(browser)) > 1

    other = next(pod for pod in PODS if pod != first.pod)
    service.patch(selector={"app": other})

    wait_for(lambda: browser.get(SITE, headers).pod == other, "the client to move")
    assert cookie_of(browser.get(SITE, headers))[0].value != cookie.value
