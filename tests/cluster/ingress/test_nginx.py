"""A real request for each of ingress-nginx's annotations, with values as people type them.

The kernel tier has the timeouts and the details of proxy-body-size.
"""

from collections import Counter
from http.cookies import SimpleCookie

import pytest

from harness.ingress import path, rule
from harness.reports import wait_for_warning, warnings
from harness.wait import wait_for

from .support.echo import ALL, HOSTNAME, ONE, PODS, TWO
from .support.objects import listed, nginx, tls
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo", "daemon")

HOST = "shop.test"
SITE = f"http://{HOST}"
CHALLENGE = "/.well-known/acme-challenge/token"
# Enough to reach each of three pods, were the requests balanced.
REPEATS = 12


def pattern(text, service=ONE):
    return path(text, service, kind="ImplementationSpecific")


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


def test_use_regex_ignores_case_and_tries_the_longest_first(serve):
    browser = serve({"use-regex": "True"}, pattern("/item/.*"), pattern("/item/[0-9]+/edit", TWO))

    assert browser.get(f"{SITE}/ITEM/7/edit/more").pod == TWO
    assert browser.get(f"{SITE}/item/x/edit").pod == ONE
    assert browser.get(f"{SITE}/old/item/7").status == 404

    serve({}, pattern("/v[12]/", TWO))
    assert browser.get(f"{SITE}/v2/list").pod == TWO


def test_rewrite_target_replaces_the_path_with_its_captures(serve):
    annotations = {"rewrite-target": "/$2", "x-forwarded-prefix": "/api"}
    browser = serve(annotations, pattern("/api(/|$)(.*)"))

    targets = {"/api": "/", "/api/": "/", "/api/a/b?c=d": "/a/b?c=d", "/api/a%20b": "/a%20b"}
    assert {it: browser.get(SITE + it).seen["path"] for it in targets} == targets
    assert browser.get(f"{SITE}/api").sent("X-Forwarded-Prefix") == "/api"
    assert browser.get(f"{SITE}/apiary").status == 404


def test_rewrite_target_without_captures_replaces_the_whole_path(serve):
    browser = serve({"rewrite-target": "/"}, path("/app", ONE))

    assert browser.get(f"{SITE}/app/deep").seen["path"] == "/"


def test_upstream_vhost_sets_the_host(serve):
    reply = serve({"upstream-vhost": " inner.example "}).get(SITE)

    assert (reply.seen["host"], reply.sent("X-Forwarded-Host")) == ("inner.example", HOST)


@pytest.mark.parametrize(
    ("annotations", "target", "status", "location"),
    [
        ({"permanent-redirect": "https://new.test/x"}, "/a", 301, "https://new.test/x"),
        (
            {
                "permanent-redirect": "$scheme://new.test$request_uri",
                "permanent-redirect-code": "308",
            },
            "/a?b=c",
            308,
            "http://new.test/a?b=c",
        ),
        ({"temporal-redirect": "https://new.test "}, "/a", 302, "https://new.test"),
        (
            {
                "temporal-redirect": "https://$host/v2$uri$is_args$args",
                "temporal-redirect-code": " 307",
            },
            "/a?b=c",
            307,
            f"https://{HOST}/v2/a?b=c",
        ),
        ({"force-ssl-redirect": "TRUE"}, "/a?b=c", 308, f"https://{HOST}/a?b=c"),
    ],
    ids=["permanent", "permanent-code", "temporal", "temporal-code", "force-ssl"],
)
def test_a_redirect(serve, annotations, target, status, location):
    assert serve(annotations).get(SITE + target).redirect == (status, location)


def test_rewrite_target_with_a_whole_url_redirects(serve):
    browser = serve({"rewrite-target": "https://new.test/$1"}, pattern("/old/(.*)"))

    assert browser.get(f"{SITE}/old/page").redirect == (302, "https://new.test/page")


def test_app_root_redirects_only_the_root(serve):
    browser = serve({"app-root": "/app"})

    assert browser.get(SITE).redirect == (302, f"{SITE}/app")
    assert browser.get(f"{SITE}/app").pod == ONE


@pytest.mark.parametrize(("own", "other"), [(HOST, f"www.{HOST}"), (f"www.{HOST}", HOST)])
def test_from_to_www_redirect_yields_to_an_ingress_of_that_host(serve, own, other):
    browser = serve({"from-to-www-redirect": "true"}, host=own)
    assert browser.get(f"http://{other}/a?b=c").redirect == (308, f"http://{own}/a?b=c")

    serve({}, path("/", TWO), host=other)

    assert browser.get(f"http://{other}/a").pod == TWO


def test_ssl_redirect_is_on_for_a_tls_host_with_any_annotation_until_declined(
    second, create, certify
):
    certificate = certify(HOST)
    ingress = create({"proxy-body-size": "10m"}, tls=[tls(second, certificate)])
    browser = Browser(ingress.address())

    assert browser.get(f"{SITE}/a?b=c").redirect == (308, f"https://{HOST}/a?b=c")
    assert browser.get(f"https://{HOST}/a", trust=certificate).pod == ONE
    assert browser.get(SITE + CHALLENGE).pod == ONE

    ingress.annotate(nginx({"ssl-redirect": "False"}))
    assert browser.wait_for_status(200, f"{SITE}/a").pod == ONE


def test_ssl_redirect_leaves_a_host_without_tls_alone(serve):
    assert serve({"ssl-redirect": "true"}).get(SITE).pod == ONE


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


def cors_of(reply):
    """Each Access-Control header as a set, by the rest of its name."""
    return {
        name.lower().removeprefix("access-control-"): {it.strip() for it in value.split(",")}
        for name, value in reply.headers.items()
        if name.lower().startswith("access-control-")
    }


def preflight(browser, origin):
    headers = {"Origin": origin, "Access-Control-Request-Method": "PUT"}
    return browser.request("OPTIONS", SITE, headers)


def test_enable_cors_has_the_defaults_of_ingress_nginx(serve):
    browser = serve({"enable-cors": "true"})

    reply = preflight(browser, "https://app.test")

    cors = cors_of(reply)
    assert reply.status == 204
    assert {"Authorization", "Content-Type", "X-Requested-With"} <= cors.pop("allow-headers")
    assert cors == {
        "allow-origin": {"*"},
        "allow-credentials": {"true"},
        "allow-methods": {"GET", "PUT", "POST", "DELETE", "PATCH", "OPTIONS"},
        "max-age": {"1728000"},
    }


def test_cors_answers_only_the_origins_that_it_lists(serve):
    browser = serve(
        {
            "enable-cors": "True",
            "cors-allow-origin": "https://app.test, https://*.apps.test:8443",
            "cors-allow-methods": "PUT, GET",
            "cors-allow-headers": "X-Token,X-Other",
            "cors-allow-credentials": "false",
            "cors-expose-headers": "X-Total",
            "cors-max-age": "600",
        }
    )

    cors = cors_of(preflight(browser, "https://app.test"))
    expected = {
        "allow-origin": {"https://app.test"},
        "allow-methods": {"PUT", "GET"},
        "allow-headers": {"X-Token", "X-Other"},
        "max-age": {"600"},
    }
    assert {key: cors.get(key) for key in expected} == expected
    assert "allow-credentials" not in cors

    reply = browser.get(SITE, {"Origin": "https://a.apps.test:8443"})
    assert reply.pod == ONE
    assert cors_of(reply)["allow-origin"] == {"https://a.apps.test:8443"}
    assert cors_of(reply)["expose-headers"] == {"X-Total"}
    assert "allow-origin" not in cors_of(browser.get(SITE, {"Origin": "https://other.test"}))


def test_proxy_body_size_turns_a_larger_request_away(serve):
    browser = serve({"proxy-body-size": "1K"})

    statuses = [browser.request("POST", SITE, body=bytes(size)).status for size in (1024, 1025)]

    assert statuses == [200, 413]


def cookie_of(reply):
    (cookie,) = SimpleCookie(reply.headers["Set-Cookie"]).values()
    return cookie, {"Cookie": f"other=1; {cookie.key}={cookie.value}"}


def pods_reached(browser, headers=None, repeats=REPEATS):
    return Counter(browser.get(SITE, headers).pod for _ in range(repeats))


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


@pytest.mark.parametrize("lifetime", ["max-age", "expires"])
def test_the_cookie_has_the_attributes_that_are_asked_for(serve, lifetime):
    attributes = {
        "name": "route",
        "path": "/app",
        "domain": HOST,
        lifetime: "172800",
        "samesite": "Strict",
        "secure": "true",
    }
    annotations = {f"session-cookie-{key}": value for key, value in attributes.items()}

    cookie, _ = cookie_of(serve({"affinity": "Cookie"} | annotations, path("/", ALL)).get(SITE))

    assert (cookie.key, cookie["secure"], cookie["max-age"]) == ("route", True, "172800")
    for key in "path", "domain", "samesite":
        assert cookie[key] == attributes[key]


@pytest.fixture
def canary(serve):
    """Serves ONE with the main Ingress, and TWO with a canary that has these annotations."""

    def canary(annotations, main=None):
        serve(main or {})
        return serve({"canary": "true"} | annotations, path("/", TWO))

    return canary


@pytest.mark.parametrize(
    ("annotations", "pods"),
    [
        ({"canary-weight": "0"}, {ONE}),
        ({"canary-weight": " 50"}, {ONE, TWO}),
        ({"canary-weight": "100"}, {TWO}),
        ({"canary-weight": "100", "canary-weight-total": "200"}, {ONE, TWO}),
    ],
    ids=["none", "half", "all", "total"],
)
def test_a_canary_takes_its_weight(canary, annotations, pods):
    assert pods_reached(canary(annotations), repeats=40).keys() == pods


@pytest.mark.parametrize(
    ("annotations", "to_canary", "to_main"),
    [
        ({"canary-by-header": "X-Beta"}, {"x-beta": "always"}, {"x-beta": "yes"}),
        ({"canary-by-header": "X-Beta", "canary-weight": "100"}, {}, {"x-beta": "never"}),
        (
            {"canary-by-header": "X-Beta", "canary-by-header-value": "on"},
            {"x-beta": "on"},
            {"x-beta": "always"},
        ),
        (
            {"canary-by-header": "X-Beta", "canary-by-header-pattern": "^v[23]"},
            {"x-beta": "v2.1"},
            {"x-beta": "v1"},
        ),
        ({"canary-by-cookie": "beta"}, {"Cookie": "a=b; beta=always"}, {"Cookie": "beta=never"}),
    ],
    ids=["always", "never", "value", "pattern", "cookie"],
)
def test_a_canary_takes_the_requests_that_ask_for_it(canary, annotations, to_canary, to_main):
    browser = canary(annotations)

    assert [browser.get(SITE, headers).pod for headers in (to_canary, to_main)] == [TWO, ONE]


def test_the_main_ingress_gives_a_canary_its_other_annotations(canary):
    seen = canary({"canary-weight": "100"}, main={"upstream-vhost": "main.test"}).get(SITE).seen

    assert (seen["pod"], seen["host"]) == (TWO, "main.test")


@pytest.mark.parametrize(("behavior", "stays"), [("sticky", True), ("legacy", False)])
def test_a_cookie_keeps_a_client_with_the_canary_unless_that_is_legacy(canary, behavior, stays):
    annotations = {"canary-weight": "50", "affinity-canary-behavior": behavior}
    browser = canary(annotations, main={"affinity": "cookie"})
    replies = (browser.get(SITE) for _ in range(40))
    from_canary = next(reply for reply in replies if reply.pod == TWO)
    headers = cookie_of(from_canary)[1] if from_canary.headers["Set-Cookie"] else {}

    assert (pods_reached(browser, headers, repeats=40).keys() == {TWO}) == stays


def test_a_canary_with_no_rule_to_join_says_so(create):
    wait_for_warning(create({"canary": "true", "canary-weight": "100"}), "InvalidRule", HOST)


def test_tuning_is_accepted_and_only_the_rest_gets_warnings(create, shell):
    accepted = {
        "proxy-buffer-size": "128k",
        "proxy-buffers-number": "4",
        "client-body-buffer-size": "1M",
        "proxy-buffering": "off",
        "proxy-request-buffering": "off",
        "proxy-http-version": "1.1",
        "affinity-mode": "persistent",
        "service-upstream": "true",
        "preserve-trailing-slash": "true",
        "proxy-connect-timeout": "30",
        "proxy-send-timeout": "3600",
        "proxy-read-timeout": " 3600 ",
        "app-root": "",
    }
    ingress = create(accepted | {"limit-rps": "5", "proxy-body-size": "plenty"})

    assert Browser(ingress.address()).get(SITE).pod == ONE
    wait_for_warning(ingress, "UnsupportedAnnotation", "limit-rps")
    wait_for_warning(ingress, "InvalidAnnotation", "proxy-body-size")
    said = str([warnings(ingress), listed(shell, "ingresses", ingress)["warnings"]])
    assert [key for key in accepted if key in said] == []


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("auth-type", "basic"),
        ("auth-url", "http://auth.default.svc/check"),
        ("configuration-snippet", "deny all;"),
        ("enable-modsecurity", "true"),
        ("whitelist-source-range", "10.0.0.0/33"),
        ("backend-protocol", "FCGI"),
    ],
)
def test_a_guard_that_kindlb_lacks_closes_that_ingress_alone(create, serve, key, value):
    browser = serve({})
    guarded = create({key: value}, path("/admin", TWO))
    wait_for_warning(guarded, "IngressClosed", key)

    # The shorter prefix of the other Ingress must not get these requests.
    assert key in browser.wait_for_status(500, f"{SITE}/admin").body
    assert browser.get(SITE).pod == ONE

    guarded.annotate(nginx({key: None}))
    assert browser.wait_for_status(200, f"{SITE}/admin").pod == TWO
