"""Which Ingresses are kindlb's, and what it says of those that nobody serves."""

import pytest

from cli.support import doctor
from cli.support.monitoring import Monitor
from harness.ingress import ingress_class, path, rule
from harness.wait import wait_for

from .support.echo import ONE
from .support.objects import listed, tls, written_by_kindlb
from .support.web import Browser

pytestmark = pytest.mark.usefixtures("echo")

CLASS_ANNOTATION = "kubernetes.io/ingress.class"
FOREIGN = "example.com/controller"


@pytest.fixture
def create(second):
    """An Ingress whose host is its name."""
    return lambda name, **options: second.ingress(rule(name, path("/", ONE)), name=name, **options)


def assert_served(ingress):
    assert Browser(ingress.address()).get(f"http://{ingress.name}").pod == ONE


def wait_until_given_up(ingress):
    wait_for(lambda: not ingress.addresses(), f"the status of {ingress.name} to go")
    wait_for(lambda: not written_by_kindlb(ingress), f"the annotations of {ingress.name} to go")


def unserved(shell, ingress):
    return wait_for(lambda: listed(shell, "unserved", ingress), f"{ingress.name} to be unserved")


def test_its_names_and_controllers_are_served_until_another_owns_the_class(second, daemon, create):
    second.create(ingress_class("own", "kindlb.dev/ingress"))
    second.create(ingress_class("inherited", "kind.sigs.k8s.io/ingress-controller"))
    classes = ["kindlb", "cloud-provider-kind", "own", "inherited"]
    ingresses = {name: create(name, ingressClassName=name) for name in classes}
    ingresses["annotated"] = create("annotated", annotations={CLASS_ANNOTATION: "kindlb"})
    ingresses["classless"] = create("classless")
    for ingress in ingresses.values():
        assert_served(ingress)
    browser = Browser(ingresses["own"].address())

    second.create(ingress_class("kindlb", FOREIGN))

    for name in "kindlb", "annotated", "classless":
        wait_until_given_up(ingresses[name])
        browser.wait_for_status(404, f"http://{name}")
    for name in classes[1:]:
        assert_served(ingresses[name])

    second.api.delete("ingressclasses", "kindlb")
    for ingress in ingresses.values():
        assert_served(ingress)


@pytest.mark.extended
def test_one_that_nobody_serves_shows_everywhere_with_its_flag(daemon, shell, create):
    ingress, flag = create("chart", ingressClassName="nginx"), "--ingress-class nginx"

    entry = unserved(shell, ingress)

    assert (entry["kind"], entry["cluster"], entry["namespace"]) == ("Ingress", "second", "default")
    assert flag in entry["reason"]
    assert flag in shell.succeed("status").output
    check = doctor.blames("ingress", shell, "default/chart")
    assert flag in check.detail + check.help
    assert any(flag in f"{it.detail} {it.help}" for it in doctor.examine(shell))
    labels = {"cluster": "second", "namespace": "default", "ingress": "chart"}
    assert Monitor(daemon).value("kindlb_ingress_served", **labels) == 0
    start = "second/default/chart: the Ingress is not served: "
    (line,) = (it for it in daemon.wait_for_log(start).log().splitlines() if start in it)
    assert " warning: " in line
    assert flag in line
    assert (ingress.addresses(), written_by_kindlb(ingress)) == ({}, set())


def test_flags_add_classes_and_decline_those_without_one(second, launcher, shell, create, certify):
    certificate = certify("chart")
    chart = create("chart", ingressClassName="nginx", tls=[tls(second, certificate)])
    other, classless = create("other", annotations={CLASS_ANNOTATION: "alb"}), create("classless")

    launcher.serve("--ingress-class=nginx", "--ingress-class=alb", "--enable-default-ingress=false")

    assert_served(other)
    # The class alone turns ssl-redirect on.
    assert Browser(chart.address()).get("http://chart/a").redirect == (308, "https://chart/a")
    assert "--enable-default-ingress" in unserved(shell, classless)["reason"]
    assert classless.addresses() == {}


def test_a_flag_serves_those_without_a_class_beside_another_controller(second, launcher, create):
    second.create(ingress_class("foreign", FOREIGN))
    foreign, classless = create("foreign", ingressClassName="foreign"), create("classless")

    launcher.serve("--enable-default-ingress", "--ingress-class=foreign")

    assert_served(classless)
    assert Browser(classless.address()).get("http://foreign").status == 404
    assert foreign.addresses() == {}
