"""The scenario of kubernetes-sigs/ingress-controller-conformance that needs TLS.

This is our own rendering, and passing it is no certification.
tests/ingress/conformance.rs says where the other scenarios are.
"""

import pytest

from gateway.support.certificates import Certificate
from harness.ingress import path, rule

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
