"""Certificates by server name, and hosts whose Secret is still to come."""

import ssl

import pytest

from harness.ingress import path, rule
from harness.reports import wait_for_warning
from harness.wait import eventually

from .support.echo import ONE, THREE, TWO
from .support.objects import nginx, secret, tls
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo", "daemon")

CHALLENGE = "/.well-known/acme-challenge/token"


def test_the_server_name_chooses_the_certificate(second, certify):
    shop, wildcard, bare = map(certify, ["shop.foo.test", "*.foo.test", "bare.test"])
    named = second.ingress(
        rule("*.foo.test", path("/", TWO)),
        rule("shop.foo.test", path("/", ONE)),
        tls=[tls(second, wildcard), tls(second, shop)],
    )
    without_hosts = second.ingress(
        rule("bare.test", path("/", THREE)), tls=[{"secretName": secret(second, bare)}]
    )
    named.address()
    browser = Browser(without_hosts.address())

    assert browser.get("https://shop.foo.test", trust=shop).pod == ONE
    assert browser.get("https://blog.foo.test", trust=wildcard).pod == TWO
    assert browser.get("https://bare.test", trust=bare).pod == THREE
    assert browser.certificate("other.test") not in {shop.text, wildcard.text, bare.text}
    assert browser.get("https://other.test").status == 404


def test_http_01_finishes_while_the_secret_is_missing_and_then_it_is_used(second, certify):
    issued, renewed = certify("shop.test"), certify("shop.test")
    ingress = second.ingress(
        rule("shop.test", path("/", ONE)),
        tls=[{"hosts": ["shop.test"], "secretName": "to-be-issued"}],
        annotations=nginx({"ssl-redirect": "true"}),
    )
    browser = Browser(ingress.address())

    wait_for_warning(ingress, "InvalidCertificate", "to-be-issued")
    assert browser.get("https://shop.test").pod == ONE
    with pytest.raises(ssl.SSLCertVerificationError, match="local issuer"):
        browser.get("https://shop.test", trust=issued)
    assert browser.get(f"http://shop.test{CHALLENGE}").pod == ONE

    # cert-manager makes such an Ingress for its solver.
    second.ingress(rule("shop.test", path(CHALLENGE, TWO, kind="Exact"))).address()
    assert browser.get(f"http://shop.test{CHALLENGE}").pod == TWO

    secret(second, issued, "to-be-issued")
    assert eventually(lambda: browser.get("https://shop.test", trust=issued)).pod == ONE

    second.api.patch("secrets", "to-be-issued", renewed.secret())
    assert eventually(lambda: browser.get("https://shop.test", trust=renewed)).pod == ONE
