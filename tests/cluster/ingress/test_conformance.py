"""The 30 scenarios of kubernetes-sigs/ingress-controller-conformance, in our own rendering.

This is not upstream's suite, and passing it is no certification. The cases are the same: 16 on
paths, 6 on hosts, 6 on the default backend, one on the class and one on balancing. Upstream gives
each rule a Service of its own; here the rules of one host have different pods, which tells as much.
"""

import pytest

from gateway.support.certificates import Certificate
from gateway.support.traffic import POD_START_SECONDS
from harness import manifests
from harness.ingress import backend, path, rule
from harness.pod import Pod
from harness.wait import wait_for

from .support.echo import ONE, THREE, TWO
from .support.objects import listed, tls
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo", "daemon")

NOT_FOUND = None


@pytest.fixture(scope="class")
def cluster(_second):
    """What is made in it lasts for all tests of a class."""
    yield _second
    _second.clean()


@pytest.fixture
def browser(daemon, ingress):
    return Browser(ingress.address())


def pod_behind(browser, url):
    reply = browser.get(url)
    return NOT_FOUND if reply.status == 404 else reply.pod


class TestPaths:
    @pytest.fixture(scope="class")
    @staticmethod
    def ingress(cluster):
        return cluster.ingress(
            rule("exact", path("/foo", ONE, kind="Exact")),
            rule("prefix", path("/foo", ONE), path("/aaa/bbb", TWO), path("/aaa", THREE)),
            rule("mixed", path("/foo", TWO), path("/foo", ONE, kind="Exact")),
            rule("slash", path("/aaa/bbb/", THREE), path("/foo/", TWO, kind="Exact")),
        )

    # Upstream has the request for prefix/foo/ twice, so the second goes one segment deeper here.
    @pytest.mark.parametrize(
        ("url", "pod"),
        [
            ("exact/foo", ONE),
            ("exact/foo/", NOT_FOUND),
            ("exact/FOO", NOT_FOUND),
            ("exact/bar", NOT_FOUND),
            ("prefix/foo", ONE),
            ("prefix/foo/", ONE),
            ("prefix/FOO", NOT_FOUND),
            ("prefix/aaa/bbb", TWO),
            ("prefix/aaa/bbb/ccc", TWO),
            ("prefix/aaa/ccc", THREE),
            ("prefix/aaaccc", NOT_FOUND),
            ("prefix/foo/x/", ONE),
            ("mixed/foo", ONE),
            ("slash/aaa/bbb", THREE),
            ("slash/aaa/bbb/", THREE),
            ("slash/foo", NOT_FOUND),
        ],
    )
    def test_the_path_chooses_the_backend(self, browser, url, pod):
        assert pod_behind(browser, f"http://{url}") == pod


class TestHosts:
    @pytest.fixture(scope="class")
    @staticmethod
    def certificate(tmp_path_factory):
        return Certificate(tmp_path_factory.mktemp("hosts"), "shop.bar.test")

    @pytest.fixture(scope="class")
    @staticmethod
    def ingress(cluster, certificate):
        return cluster.ingress(
            rule("*.foo.test", path("/", ONE)),
            rule("shop.bar.test", path("/", TWO, "http")),
            tls=[tls(cluster, certificate)],
        )

    @pytest.mark.parametrize(
        ("scheme", "host", "pod"),
        [
            ("https", "shop.bar.test", TWO),
            ("http", "shop.bar.test", TWO),
            ("http", "a.foo.test", ONE),
        ],
    )
    def test_a_matching_host_reaches_its_pod_unchanged(
        self, browser, certificate, scheme, host, pod
    ):
        seen = browser.get(f"{scheme}://{host}", trust=certificate).seen

        assert (seen["pod"], seen["host"]) == (pod, host)

    @pytest.mark.parametrize("host", ["other.bar.test", "b.a.foo.test", "foo.test"])
    def test_a_sibling_two_labels_or_none_match_nothing(self, browser, host):
        assert pod_behind(browser, f"http://{host}") == NOT_FOUND


class TestDefaultBackend:
    @pytest.fixture(scope="class")
    @staticmethod
    def ingress(cluster):
        return cluster.ingress(defaultBackend=backend(ONE))

    @pytest.mark.parametrize(
        ("method", "host", "target"),
        [
            ("GET", "first", "/"),
            ("GET", "first", "/below"),
            ("POST", "second", "/"),
            ("PUT", None, "/thing"),
            ("DELETE", "second", "/thing"),
            ("PATCH", "first", "/thing"),
        ],
    )
    def test_it_gets_every_request_as_sent(self, browser, method, host, target):
        url = f"http://{host or browser.address}{target}"

        reply = browser.request(method, url, {"User-Agent": "scenario/1"})

        expected = {"pod": ONE, "method": method, "path": target, "proto": "HTTP/1.1"}
        assert {key: reply.seen[key] for key in expected} == expected
        assert reply.sent("User-Agent") == "scenario/1"
        assert reply.version == 11
        required = ["Content-Length", "Content-Type", "Date", "Server"]
        assert [name for name in required if not reply.headers[name]] == []


def test_an_unknown_class_gets_no_address(second, shell):
    stray = second.ingress(rule("stray", path("/", ONE)), ingressClassName="nobodys")
    # Once this later one has its address, kindlb has decided on the first.
    browser = Browser(second.ingress(rule("later", path("/", ONE))).address())

    wait_for(lambda: listed(shell, "unserved", stray), "kindlb to list it as unserved")
    assert stray.addresses() == {}
    assert pod_behind(browser, "http://stray") == NOT_FOUND


@pytest.mark.extended
def test_a_hundred_requests_reach_all_of_ten_pods(second):
    app = manifests.unique("ten")
    service = second.service(app=app, type="ClusterIP")
    browser = Browser(second.ingress(defaultBackend=backend(service.name)).address())
    names = {f"{app}-{number}" for number in range(10)}
    for name in names:
        second.create(manifests.pod(name, app))
    for name in names:
        Pod(second.api, name).wait_ready()

    def reached():
        return {browser.get("http://balanced").pod for _ in range(100)}

    wait_for(lambda: reached() == names, "the proxy to learn of every pod", POD_START_SECONDS)
    assert reached() == names
