"""Once the condition kindlb.dev/Reachable is True, it changes only when the facts do."""

import pytest

from harness.clients import host
from harness.manifests import DUAL_STACK, HTTP, tcp
from harness.reports import wait_until_unreachable

from .support.endpoints import Slice, endpoint
from .support.history import History
from .support.traffic import wait_for_pods

pytestmark = pytest.mark.usefixtures("kindlb")

CLOSED_PORT = 8099


def test_it_is_false_while_the_target_port_is_edited_to_a_closed_one(main):
    service = main.service()
    address, node_port = service.reachable(), service.node_port()

    # The NodePort stays, so kindlb's own rules have no reason to change.
    service.patch(ports=[tcp(80, CLOSED_PORT, nodePort=node_port)])
    assert "refuses" in wait_until_unreachable(service, "NoAnswer")

    service.patch(ports=[tcp(80, nodePort=node_port)])
    assert service.reachable() == address
    assert host.http(address).port == HTTP


def test_it_turns_true_once_when_the_second_family_gets_its_endpoint_later(main):
    pod = main.backends[0]
    service = main.service(selector=None, **DUAL_STACK)
    history = History(service)
    late = Slice(main, service, "IPv6")
    Slice(main, service, "IPv4", [endpoint(pod)])
    address = service.reachable("IPv6")

    late.write(endpoint(pod, family="IPv6"))

    wait_for_pods(address, [pod])
    service.reachable()
    assert history.reachability() in (["True"], ["False", "True"])
