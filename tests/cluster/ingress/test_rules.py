"""Backends, precedence among Ingresses, and those that conflict or are broken."""

from contextlib import ExitStack, suppress

import pytest

from harness.api import ApiError, resource_of
from harness.ingress import backend, manifest, path, rule
from harness.manifests import pod, tcp, unique
from harness.reports import wait_for_warning, warnings
from harness.wait import eventually, wait_for

from .support.echo import ONE, THREE, TWO
from .support.objects import nginx, tls
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo", "daemon")

SPECIFIC = "ImplementationSpecific"


@pytest.fixture
def namespace(second):
    name = unique("closing")
    second.api.create({"kind": "Namespace", "metadata": {"name": name}})
    yield name
    with suppress(ApiError):
        second.api.delete("namespaces", name)


@pytest.fixture
def hold(second, namespace):
    """Creates an object in `namespace`, with a finalizer that stays until the test ends."""
    api = second.api
    with ExitStack() as undo:

        def hold(manifest):
            resource, name = resource_of(manifest), manifest["metadata"]["name"]
            manifest["metadata"] |= {"namespace": namespace, "finalizers": ["lab.local/held"]}
            # A pod is refused until the namespace has its ServiceAccount.
            eventually(lambda: api.create(manifest))
            undo.callback(api.patch, resource, name, {"metadata": {"finalizers": None}}, namespace)
            undo.callback(api.delete, resource, name, namespace)

        yield hold


def test_a_backend_may_be_headless_and_its_ports_may_have_names(second):
    # The Service's port has one name, and the pod's has another.
    headless = second.service(tcp(8000, "web"), app=TWO, type="ClusterIP", clusterIP="None")
    second.api.wait_for_endpoints(headless)
    paths = path("/number", headless.name, 8000), path("/name", headless.name, "tcp-8000")

    browser = Browser(second.ingress(rule(None, *paths)).address())

    assert [browser.get(f"http://any/{it}").pod for it in ("number", "name")] == [TWO, TWO]


def test_implementation_specific_is_a_prefix_that_may_end_in_a_star(second):
    paths = path("/plain", ONE, kind=SPECIFIC), path("/star/*", TWO, kind=SPECIFIC)

    browser = Browser(second.ingress(rule(None, *paths)).address())

    assert [browser.get(f"http://any/{it}/x").pod for it in ("plain", "star")] == [ONE, TWO]
    assert browser.get("http://any/plainer").status == 404


def test_ingresses_share_an_address_and_a_host_comes_before_a_wildcard_and_none(second, family):
    ingresses = [
        second.ingress(rule(None, path("/", THREE))),
        second.ingress(rule("*.shop.test", path("/own", TWO), path("/wild", TWO))),
        second.ingress(rule("www.shop.test", path("/own", ONE))),
    ]

    (address,) = {ingress.address(family) for ingress in ingresses}

    browser = Browser(address)
    pods = [browser.get(f"http://WWW.shop.test:80/{it}").pod for it in ("own", "wild", "other")]
    assert pods == [ONE, TWO, THREE]


def test_a_default_backend_has_its_own_hosts_and_one_without_rules_has_the_rest(second):
    with_rules = second.ingress(rule("shop.test", path("/a", ONE)), defaultBackend=backend(TWO))
    browser = Browser(with_rules.address())
    urls = ["http://shop.test/a", "http://shop.test/b", "http://other.test/a"]
    assert [browser.get(url).pod for url in urls[:2]] == [ONE, TWO]
    assert browser.get(urls[2]).status == 404

    second.ingress(defaultBackend=backend(THREE)).address()

    assert [browser.get(url).pod for url in urls] == [ONE, TWO, THREE]


def test_the_older_keeps_a_path_and_a_certificate_until_it_goes(second, certify):
    old, new = certify("shop.test"), certify("shop.test")
    # Within one second of age, the name decides.
    older = second.ingress(rule("shop.test", path("/", ONE)), name="a", tls=[tls(second, old)])
    paths = path("/", TWO), path("/own", TWO)
    newer = second.ingress(rule("shop.test", *paths), name="b", tls=[tls(second, new)])
    older.address()
    browser = Browser(newer.address())

    wait_for_warning(newer, "RuleConflict", "shop.test", "default/a")
    assert browser.get("https://shop.test/", trust=old).pod == ONE
    assert browser.get("https://shop.test/own", trust=old).pod == TWO
    assert warnings(older) == []

    older.delete()

    assert eventually(lambda: browser.get("https://shop.test/", trust=new)).pod == TWO


def test_one_whose_namespace_is_being_deleted_gives_way(second, namespace, hold):
    # Kubernetes deletes nothing else in a namespace until its pods have gone.
    hold(pod("slow", "slow", schedulingGates=[{"name": "lab.local/never"}]))
    hold(manifest(rule("shop.test", path("/", "gone")), name="a-host"))
    hold(manifest(defaultBackend=backend("gone"), name="a-rest"))
    browser = Browser(second.ingress(rule("other.test", path("/", THREE))).address())
    urls = ["http://shop.test", "http://any.test"]
    for url in urls:
        assert namespace in browser.wait_for_status(503, url).body

    second.api.delete("namespaces", namespace)
    second.ingress(rule("shop.test", path("/", ONE)))
    second.ingress(defaultBackend=backend(TWO))

    def check():
        assert [browser.get(url).pod for url in urls] == [ONE, TWO]

    eventually(check)


def test_one_that_has_lost_all_its_rules_has_no_address_until_the_older_goes(second):
    older = second.ingress(rule("shop.test", path("/", ONE)), name="a")
    newer = second.ingress(rule("shop.test", path("/", TWO)), name="b")
    address = older.address()
    wait_for_warning(newer, "RuleConflict", "shop.test", "default/a")
    # A further Ingress takes kindlb through another round of statuses.
    second.ingress(rule("other.test", path("/", THREE))).address()

    assert newer.addresses() == {}

    older.delete()

    assert newer.address() == address
    assert Browser(address).get("http://shop.test").pod == TWO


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
