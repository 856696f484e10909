"""A UDP sender with a fixed source port follows every change."""

from contextlib import ExitStack

import pytest

from harness.clients import assert_refused
from harness.forwarders import each_forwarder
from harness.manifests import DUAL_STACK, tcp, udp
from harness.specs import FAMILIES, IPS, LOCAL, MODE, free_address
from harness.wait import eventually, wait_for

from .support.flows import UdpFlow

pytestmark = pytest.mark.usefixtures("kindlb")


@each_forwarder
@pytest.mark.essential
def test_a_flow_follows_the_first_install_the_backends_and_the_removal(main, selection):
    """Under Local no node passes a datagram on, so only kindlb can move the flow."""
    first, second = main.backends
    selection.choose(first)
    wanted = {
        mode: [free_address(main.network, family) for family in FAMILIES]
        for mode in ("nodeport", "passthrough")
    }
    with ExitStack() as stack:
        flows = [stack.enter_context(UdpFlow(a)) for pair in wanted.values() for a in pair]
        for flow in flows:
            assert not flow.is_answered(timeout=0.01)

        options = LOCAL | DUAL_STACK | {"selector": selection.selector}
        services = [
            main.service(tcp(80), udp(53), annotations={MODE: mode, IPS: ",".join(pair)}, **options)
            for mode, pair in wanted.items()
        ]
        for flow in flows:
            flow.wait_for_pod(first)

        selection.choose(second)
        for flow in flows:
            flow.wait_for_pod(second)

        for service in services:
            service.patch(ports=[tcp(80)])
        for flow in flows:
            eventually(lambda flow=flow: assert_refused(flow.ask))

        for service in services:
            service.patch(ports=[tcp(80), udp(53)])
        for flow in flows:
            flow.wait_for_pod(second)


def test_a_flow_ends_with_its_load_balancer_although_the_node_port_lives_on(main, selection):
    selection.choose(main.backends[0])
    service = main.service(udp(53), selector=selection.selector)

    with UdpFlow(service.reachable()) as flow:
        flow.wait_for_pod(main.backends[0])
        service.patch(type="NodePort")
        wait_for(lambda: not service.finalizers(), "the teardown")
        assert not flow.is_answered()
