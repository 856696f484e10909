"""kind's guide and the manual's example, from the first request to kindlb's end."""

import signal

import pytest

from harness import engine, lab, snapshot
from harness.clients import Answer, host
from harness.cluster import TEST_LABEL
from harness.forwarders import USERS
from harness.ingress import ASSIGNED_IPS, Ingress
from harness.observe import HOST_PORTS, LOCALHOST, answers, choice, helpers
from harness.specs import FAMILIES
from harness.wait import eventually, wait_for

from .support import guide
from .support.objects import written_by_kindlb

EXAMPLE = lab.CHECKOUT / "docs/examples/ingress.yaml"


@pytest.fixture
def serve(launcher, forwarder):
    return lambda: launcher.serve("--forwarder", forwarder, user=USERS[forwarder])


@pytest.fixture
def before(_clusters, launcher):
    """The machine without kindlb."""
    launcher.reset()
    return snapshot.take()


def assert_nothing_is_left(ingress, before):
    assert ingress.get()["status"] == {"loadBalancer": {}}
    wait_for(lambda: not helpers(), "the containers to go")
    snapshot.wait_until_same(before)


def test_the_guide_answers_at_once_and_keeps_its_address(main, launcher, forwarder, serve, before):
    kindlb = serve()
    ingress = guide.apply(main)

    addresses = [ingress.address(family) for family in FAMILIES]

    for client in host, *(pod.client() for pod in main.backends):
        for address in addresses:
            guide.assert_answers(client, address)
    with engine.plain_container() as container:
        guide.assert_answers(container.client(), addresses[0])
    assert choice(kindlb) == (forwarder, "direct")
    assert ingress.annotations()[ASSIGNED_IPS].split(",") == addresses
    assert main.api.list("ingressclasses") == []

    assert kindlb.stop() == 0
    assert_nothing_is_left(ingress, before)

    kindlb = serve()
    assert [ingress.address(family) for family in FAMILIES] == addresses
    guide.assert_answers(host, addresses[0])

    kindlb.stop(signal.SIGKILL)
    kindlb = serve()
    for client in host, main.backends[0].client():
        eventually(lambda client=client: guide.assert_answers(client, addresses[0]))
    assert [ingress.address(family) for family in FAMILIES] == addresses

    kindlb.stop(signal.SIGKILL)
    launcher.clean_up()
    assert_nothing_is_left(ingress, before)
    assert written_by_kindlb(ingress) == set()


def test_the_example_answers_as_shop_localhost_on_80_and_443(kindlb, second):
    second.kubectl("apply", "--filename", EXAMPLE)
    second.kubectl("label", "--filename", EXAMPLE, f"{TEST_LABEL}=test")
    second.kubectl("wait", "--for=jsonpath={.status.loadBalancer.ingress[0].ip}", "ingress/shop")

    curl = ["curl", "--silent", "--show-error", "--fail", "--max-time", "10", "--retry", "3"]
    for request in ["http://shop.localhost"], ["--insecure", "https://shop.localhost"]:
        assert Answer.parse(host.run(*curl, *request)).pod == second.backends[0].name

    # The ports lead to the shared address, and so to the cluster's other Ingresses.
    guide.apply(second).address()
    guide.assert_answers(host, LOCALHOST)

    Ingress(second.api, second.api.get("ingresses", "shop")).annotate({HOST_PORTS: None})
    wait_for(lambda: not answers(host.connect, LOCALHOST, 80), "the port to close")
