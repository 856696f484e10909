"""The condition kindlb.dev/Reachable."""

import pytest

from harness.clients import host
from harness.manifests import DUAL_STACK, tcp, udp
from harness.reports import wait_until_unreachable
from harness.service import REACHABLE
from harness.specs import CLUSTER, LOCAL, NO_NODE_PORTS

from .support.traffic import names, pods_reached

pytestmark = pytest.mark.usefixtures("kindlb")

UNUSED_PORT = 8099


def test_after_kubectl_wait_no_connection_fails(main, second):
    services = {
        cluster.service(**DUAL_STACK | variant): cluster
        for cluster in (main, second)
        for variant in (CLUSTER, LOCAL, NO_NODE_PORTS)
    }

    for service, cluster in services.items():
        cluster.kubectl(
            "wait", f"--for=condition={REACHABLE}", "--timeout=60s", f"svc/{service.name}"
        )
        assert len(service.addresses()) == 2
        for address in service.addresses().values():
            assert pods_reached(address) <= names(cluster.backends)


def test_the_first_datagram_after_it_is_answered(main):
    services = [main.service(udp(53), **variant) for variant in (CLUSTER, NO_NODE_PORTS)]

    for service in services:
        assert host.udp(service.reachable()).pod in names(main.backends)


def test_it_is_false_with_the_cause_until_the_service_answers(main, selection):
    service = main.service(tcp(80, UNUSED_PORT), selector=selection.selector)
    wait_until_unreachable(service, "NoEndpoints")

    selection.choose(*main.backends)
    assert "port 80" in wait_until_unreachable(service, "WaitingForNodes")

    service.patch(ports=[tcp(80)])
    assert pods_reached(service.reachable()) == names(main.backends)

    selection.choose()
    wait_until_unreachable(service, "NoEndpoints")
