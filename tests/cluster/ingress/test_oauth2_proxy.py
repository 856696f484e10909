"""The real oauth2-proxy guards an Ingress, with the annotations that its manual gives."""

from urllib.parse import parse_qs, urlsplit

import pytest

from gateway.support.certificates import Certificate
from harness.ingress import path, rule

from .support import oauth2_proxy
from .support.echo import ONE
from .support.oauth2_proxy import COOKIE, PROVIDER, USER, sign_in, submit_form
from .support.objects import nginx, tls
from .support.web import Browser

pytestmark = [pytest.mark.extended, pytest.mark.usefixtures("echo", "daemon")]

HOST = "guarded.test"
SITE = f"https://{HOST}"
TARGET = "/orders/7?sort=date&page=2"
PAGE = SITE + TARGET
USER_HEADER, EMAIL_HEADER = "X-Auth-Request-User", "X-Auth-Request-Email"
FORGED = {USER_HEADER: "mallory", EMAIL_HEADER: "mallory@guarded.test"}
GUARD = {
    "auth-url": "https://$host/oauth2/auth",
    "auth-signin": "https://$host/oauth2/start?rd=$escaped_request_uri",
    "auth-response-headers": "x-auth-request-user, x-auth-request-email",
}


@pytest.fixture(scope="module")
def proxy(_second):
    yield oauth2_proxy.start(_second)
    _second.clean()


@pytest.fixture(scope="module")
def ingresses(proxy, _second, tmp_path_factory):
    entries = [tls(_second, Certificate(tmp_path_factory.mktemp("oauth2-proxy"), HOST))]
    return [
        _second.ingress(rule(HOST, path("/oauth2", proxy.service.name)), tls=entries),
        _second.ingress(rule(HOST, path("/", ONE)), tls=entries, annotations=nginx(GUARD)),
    ]


@pytest.fixture
def browser(daemon, ingresses):
    (address,) = {ingress.address() for ingress in ingresses}
    return Browser(address)


def redirect_of(reply):
    """The URL without its query, and the query."""
    assert reply.status == 302, f"{reply.status} {reply.body}"
    location = reply.headers["Location"]
    return location.partition("?")[0], parse_qs(urlsplit(location).query)


def test_oauth2_proxy_itself_is_not_guarded_and_knows_who_has_signed_in(browser):
    auth = f"{SITE}/oauth2/auth"
    assert browser.get(auth).status == 401
    assert submit_form(browser, SITE, "a wrong password").status == 401

    reply = browser.get(auth, sign_in(browser, SITE))

    assert reply.status == 202
    assert (reply.headers[USER_HEADER], reply.headers[EMAIL_HEADER]) == (USER, None)


@pytest.mark.parametrize(
    "headers",
    [{}, FORGED, {"Cookie": f"{COOKIE}=forged"}],
    ids=["nothing", "forged-header", "forged-cookie"],
)
def test_without_a_session_a_browser_is_sent_to_sign_in(browser, headers):
    reply = browser.get(PAGE, headers)

    assert redirect_of(reply) == (f"{SITE}/oauth2/start", {"rd": [TARGET]})
    url, query = redirect_of(browser.get(reply.headers["Location"]))
    assert (url, query["redirect_uri"]) == (PROVIDER, [f"{SITE}/oauth2/callback"])
    assert query["state"][0].endswith(f":{TARGET}")


def test_after_signing_in_the_pod_learns_the_user(browser):
    reply = browser.get(PAGE, sign_in(browser, SITE))

    assert (reply.pod, reply.seen["path"], reply.sent(USER_HEADER)) == (ONE, TARGET, USER)


def test_a_forged_header_does_not_reach_the_pod(browser):
    reply = browser.get(PAGE, sign_in(browser, SITE) | FORGED)

    # A user of the password file has no email address, so nothing overwrites that header.
    assert (reply.sent(USER_HEADER), reply.sent(EMAIL_HEADER)) == (USER, None)


@pytest.fixture
def remove_proxy(proxy, browser, _second):
    """Takes its pod out of its Service until the end of the test."""

    def label(app):
        _second.api.patch("pods", proxy.pod.name, {"metadata": {"labels": {"app": app}}})

    yield lambda: label("gone")
    label(oauth2_proxy.APP)
    browser.wait_for_status(401, f"{SITE}/oauth2/auth")


def test_with_oauth2_proxy_gone_requests_fail_closed(browser, remove_proxy):
    session = sign_in(browser, SITE)
    assert browser.get(PAGE, session).pod == ONE

    remove_proxy()
    browser.wait_for_status(503, f"{SITE}/oauth2/auth")

    assert [browser.get(PAGE, headers).status for headers in (session, {})] == [500, 500]
