"""The scenarios of kubernetes-sigs/ingress-controller-conformance that need TLS or many pods.

This is our own rendering, and passing it is no certification. docs/conformance.md has the others.
"""

import pytest

from gateway.support.certificates import Certificate
from gateway.support.traffic import POD_START_SECONDS
from harness import manifests
from harness.ingress import backend, path, rule
from harness.pod import Pod
from harness.wait import wait_for

from .support.echo import ONE, TWO
from .support.objects import tls
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo", "daemon")


@pytest.fixture(scope="class")
def cluster(_second):
    """What is made in it lasts for all tests of a class."""
    yield _second
    _second.clean()


@pytest.fixture
def browser(daemon, ingress):
    return Browser(ingress.address())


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

    def test_a_matching_host_reaches_its_pod_unchanged_over_tls(self, browser, certificate):
        seen = browser.get("https://shop.bar.test", trust=certificate).seen

        assert (seen["pod"], seen["host"]) == (TWO, "shop.bar.test")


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
