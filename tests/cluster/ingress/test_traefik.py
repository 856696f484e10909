"""Someone who runs the real Traefik beside kindlb notices nothing."""

import pytest

from harness.clients import host
from harness.manifests import tcp
from harness.reports import warnings
from harness.wait import eventually, wait_for

from .support import guide, traefik
from .support.objects import listed, written_by_kindlb

classes = pytest.mark.parametrize("has_class", [True, False], ids=["with a class", "without"])


def version(ingress):
    return ingress.get()["metadata"]["resourceVersion"]


def wait_until_traefiks(shell, ingress, address):
    def check():
        assert ingress.addresses() == {"IPv4": address}
        assert written_by_kindlb(ingress) == set()
        assert listed(shell, "ingresses", ingress) is None

    eventually(check)


def assert_left_alone(second, kindlb, shell, versions):
    """`versions` has the version that each Ingress must keep while kindlb works and stops."""
    second.service().reachable()
    assert shell.status()["unserved"] == []
    assert kindlb.stop() == 0

    assert {ingress: version(ingress) for ingress in versions} == versions
    for ingress in versions:
        assert warnings(ingress) == []
        lines = [line for line in kindlb.log().splitlines() if ingress.name in line]
        assert [line for line in lines if " warning: " in line] == []


@classes
def test_kindlb_gives_way_when_traefik_comes(second, launcher, shell, tmp_path, has_class):
    kindlb = launcher.serve()
    early = guide.apply(second)
    guide.assert_answers(host, early.address())
    service = second.service(tcp(80, traefik.PORT))

    if has_class:
        traefik.install_class(second)
        wait_for(lambda: not early.addresses(), "kindlb to take its status back")
    with traefik.running(second, tmp_path, f"publishedservice=default/{service.name}"):
        address = service.reachable()
        wait_until_traefiks(shell, early, address)
        late = guide.apply(second)
        wait_until_traefiks(shell, late, address)

        eventually(lambda: guide.assert_answers(host, address))
        assert_left_alone(second, kindlb, shell, {it: version(it) for it in (early, late)})
