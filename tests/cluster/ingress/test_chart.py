"""A chart that was written for ingress-nginx works as it is, with no flag."""

import base64
import json
from pathlib import Path

import pytest

from harness.ingress import Ingress, path, rule
from harness.reports import warnings

from .support.echo import HOSTNAME, ONE, THREE, TWO
from .support.objects import nginx, secret
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo", "daemon")

CHART = Path(__file__).parent / "support/chart.yaml"
SHOP = "https://shop.test"


def logged_in(password):
    return {"Authorization": "Basic " + base64.b64encode(f"ann:{password}".encode()).decode()}


def test_its_five_ingresses_are_served(second, shell, certify):
    secret(second, certify("shop.test"), "shop-tls")
    rendered = second.kubectl("patch", "--local", "-f", CHART, "--type=merge", "-p={}", "-o=json")
    objects = json.loads("[" + rendered.replace("}\n{", "},{") + "]")
    created = [second.create(manifest) for manifest in objects]
    ingresses = [Ingress(second.api, it) for it in created if it["kind"] == "Ingress"]

    shell.succeed("wait", "--strict", *(f"ingress/{it.name}" for it in ingresses))
    browser = Browser(ingresses[0].address())

    assert browser.get("http://shop.test/admin").redirect == (308, f"{SHOP}/admin")
    assert [browser.get(f"https://{host}").pod for host in ("shop.test", "www.shop.test")] == [
        ONE
    ] * 2

    assert browser.get(f"{SHOP}/admin", logged_in("guess")).status == 401
    admin = browser.get(f"{SHOP}/admin", logged_in("secret"))
    assert (admin.pod, admin.sent("Authorization")) == (TWO, None)

    assert browser.get(f"{SHOP}/account?verdict=200").pod == TWO
    back = f"{SHOP}%2Faccount%3Fverdict%3D401"
    assert browser.get(f"{SHOP}/account?verdict=401").redirect == (
        302,
        f"https://login.test/start?rd={back}",
    )

    api = browser.get(f"{SHOP}/api/orders")
    assert (api.seen["path"], api.headers["X-Frame-Options"]) == ("/orders", "DENY")
    assert api.sent("l5d-dst-override") == "echo-two.default.svc.cluster.local:80"

    assets = browser.get(f"{SHOP}/assets/a.css")
    assert (assets.pod, assets.seen["host"], "tls" in assets.seen) == (THREE, HOSTNAME, True)
    assert [warnings(it) for it in ingresses] == [[]] * 5

    second.api.delete("secrets", "shop-admins")
    assert (
        "does not exist"
        in browser.wait_for_status(500, f"{SHOP}/admin", headers=logged_in("secret")).body
    )


@pytest.mark.extended
def test_proxy_ssl_checks_the_pods_certificate_by_its_name(second, echo, certify):
    for name, authority in ("right", echo), ("wrong", certify(HOSTNAME)):
        second.create(
            {"kind": "Secret", "metadata": {"name": name}, "stringData": {"ca.crt": authority.text}}
        )

    def serve(host, trusted, name, sends_name="off"):
        annotations = {
            "backend-protocol": "HTTPS",
            "proxy-ssl-secret": f"default/{trusted}",
            "proxy-ssl-verify": "on",
            "proxy-ssl-name": name,
            "proxy-ssl-server-name": sends_name,
        }
        return second.ingress(rule(host, path("/", ONE, "https")), annotations=nginx(annotations))

    ingresses = [
        serve("quiet.test", "right", HOSTNAME),
        serve("named.test", "right", HOSTNAME, "on"),
        serve("other-name.test", "right", "other.test"),
        serve("other-authority.test", "wrong", HOSTNAME),
    ]
    (address,) = {ingress.address() for ingress in ingresses}
    browser = Browser(address)

    for host, sent in ("quiet.test", ""), ("named.test", HOSTNAME):
        assert browser.wait_for_status(200, f"http://{host}").seen["tls"]["serverName"] == sent
    for host in "other-name.test", "other-authority.test":
        assert "certificate" in browser.wait_for_status(502, f"http://{host}").body
