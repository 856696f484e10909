"""Backends as Kubernetes resolves them, and Ingresses that are broken."""

import pytest

from harness.ingress import path, rule
from harness.manifests import tcp
from harness.reports import wait_for_warning, warnings
from harness.wait import wait_for

from .support.echo import ONE, THREE, TWO
from .support.objects import nginx
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo", "daemon")

SPECIFIC = "ImplementationSpecific"


def test_a_backend_may_be_headless_and_its_ports_may_have_names(second):
    # The Service's port has one name, and the pod's has another.
    headless = second.service(tcp(8000, "web"), app=TWO, type="ClusterIP", clusterIP="None")
    second.api.wait_for_endpoints(headless)
    paths = path("/number", headless.name, 8000), path("/name", headless.name, "tcp-8000")

    browser = Browser(second.ingress(rule(None, *paths)).address())

    assert [browser.get(f"http://any/{it}").pod for it in ("number", "name")] == [TWO, TWO]


def test_a_broken_ingress_harms_no_other_and_heals(second):
    empty = second.service(app="absent", type="ClusterIP")
    bucket = {"resource": {"apiGroup": "example.com", "kind": "Bucket", "name": "files"}}
    broken = second.ingress(
        rule(
            "shop.test",
            path("/late", "comes-late"),
            path("/port", ONE, "no-such-port"),
            path("/empty", empty.name),
            path("/bucket", ONE) | {"backend": bucket},
            path("/fine", TWO),
        )
    )
    unreadable = second.ingress(
        rule("regex.test", path("/(open", ONE, kind=SPECIFIC), path("/fine", TWO, kind=SPECIFIC)),
        annotations=nginx({"use-regex": "true"}),
    )
    sound = second.ingress(rule("shop.test", path("/", ONE)))
    (address,) = {ingress.address() for ingress in (broken, unreadable, sound)}
    browser = Browser(address)

    assert browser.get("http://shop.test/").pod == ONE
    assert [browser.get(f"http://{it}.test/fine").pod for it in ("shop", "regex")] == [TWO, TWO]
    for name in "late", "port", "empty":
        reply = browser.get(f"http://shop.test/{name}")
        assert (reply.status, broken.name in reply.body) == (503, True), reply.body
    assert browser.get("http://shop.test/bucket").status in {500, 503}
    for culprit in "comes-late", "no-such-port":
        wait_for_warning(broken, "InvalidBackend", culprit)
    wait_for_warning(unreadable, "InvalidRule", "/(open")
    assert warnings(sound) == []

    second.service(tcp(80, "web"), name="comes-late", app=THREE, type="ClusterIP")
    assert browser.wait_for_status(200, "http://shop.test/late").pod == THREE

    broken.delete()
    wait_for(lambda: browser.get("http://shop.test/late").pod == ONE, "its rules to go")
