"""What each command says of an Ingress that nobody serves."""

import pytest

from cli.support import doctor
from cli.support.monitoring import Monitor
from harness.ingress import path, rule
from harness.wait import wait_for

from .support.echo import ONE
from .support.objects import listed, written_by_kindlb

pytestmark = pytest.mark.usefixtures("echo")


@pytest.fixture
def create(second):
    """An Ingress whose host is its name."""
    return lambda name, **options: second.ingress(rule(name, path("/", ONE)), name=name, **options)


def unserved(shell, ingress):
    return wait_for(lambda: listed(shell, "unserved", ingress), f"{ingress.name} to be unserved")


def test_one_that_nobody_serves_shows_everywhere_with_its_flag(daemon, shell, create):
    ingress, flag = create("chart", ingressClassName="alb"), "--ingress-class alb"

    entry = unserved(shell, ingress)

    assert (entry["kind"], entry["cluster"], entry["namespace"]) == ("Ingress", "second", "default")
    assert flag in entry["reason"]
    assert flag in shell.succeed("status").unwrapped
    check = doctor.blames("ingress", shell, "default/chart")
    assert flag in check.detail + check.help
    assert any(flag in f"{it.detail} {it.help}" for it in doctor.examine(shell))
    labels = {"cluster": "second", "namespace": "default", "ingress": "chart"}
    assert Monitor(daemon).value("kindlb_ingress_served", **labels) == 0
    assert (ingress.addresses(), written_by_kindlb(ingress)) == ({}, set())
