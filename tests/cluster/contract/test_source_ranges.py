"""loadBalancerSourceRanges and its legacy annotation."""

import pytest

from harness import engine
from harness.clients import host
from harness.forwarders import each_forwarder, own_address
from harness.manifests import DUAL_STACK, tcp, udp
from harness.reports import reachable_addresses, wait_for_warning, wait_until_unreachable
from harness.specs import FAMILIES, MODE, NO_NODE_PORTS, PASSTHROUGH, POD, SOURCE_RANGES, only

from .support.endpoints import pod_address
from .support.traffic import wait_for_admission

pytestmark = pytest.mark.usefixtures("kindlb")

PORTS = tcp(80), udp(53)


def both(address_of):
    return only(*(address_of(family) for family in FAMILIES))


@each_forwarder
@pytest.mark.essential
def test_ranges_follow_their_changes(main):
    services = [main.service(*PORTS, **DUAL_STACK | mode) for mode in ({}, PASSTHROUGH, POD)]
    addresses = [address for service in services for address in reachable_addresses(service)]
    a, b = (pod.client() for pod in main.backends)
    pod_a_and_its_node = both(lambda family: pod_address(main.backends[0], family))
    pod_a_and_its_node += both(main.workers[0].address)

    for ranges, admitted, denied in [
        (None, [host, a, b], []),
        (pod_a_and_its_node, [a], [host, b]),
        (["0.0.0.0/1", "128.0.0.0/1", "::/1", "8000::/1"], [host, a, b], []),
        (only("198.51.100.200", "2001:db8::200"), [], [host, a, b]),
        (None, [host, a, b], []),
    ]:
        for service in services:
            service.patch(loadBalancerSourceRanges=ranges)
        wait_for_admission(addresses, admitted, denied)

    for service in services:
        service.delete()


def test_the_annotation_counts_unless_the_field_is_set(main):
    listed, other = main.workers
    annotations = {SOURCE_RANGES: " " + " , ".join(both(listed.address)).upper() + " "}
    service = main.service(*PORTS, annotations=annotations, **DUAL_STACK)
    addresses = reachable_addresses(service)
    wait_for_admission(addresses, [listed.client()], [other.client(), host])

    service.patch(loadBalancerSourceRanges=both(other.address))
    wait_for_admission(addresses, [other.client()], [listed.client(), host])


def test_a_client_is_checked_before_it_is_masqueraded(main, forwarder):
    masqueraded_as = both(lambda family: own_address(forwarder, main.network, family))
    service = main.service(*PORTS, **DUAL_STACK)
    addresses = reachable_addresses(service)

    service.patch(loadBalancerSourceRanges=masqueraded_as + both(main.network.gateway))

    wait_for_admission(addresses, [host], [main.workers[0].client(), main.backends[1].client()])


def test_a_family_without_a_range_is_closed(main):
    ranges = only(main.network.gateway("IPv4"))
    service = main.service(*PORTS, loadBalancerSourceRanges=ranges, **DUAL_STACK)

    wait_for_admission([service.reachable("IPv4")], admitted=[host])
    wait_for_admission([service.address("IPv6")], denied=[host])
    wait_for_warning(service, "SourceRangesIncomplete", "IPv6", service.address("IPv6"))


def test_a_range_that_cannot_be_parsed_closes_the_service(main):
    # The API server checks both the field and the annotation. These two get past it.
    faults = {
        SOURCE_RANGES: "0010.0.0.0/8",
        SOURCE_RANGES.replace("source", "Source"): "10.0.0.0/33",
    }
    services = {key: main.service(*PORTS, **DUAL_STACK) for key in faults}

    def once_reachable():
        return [a for service in services.values() for a in reachable_addresses(service)]

    addresses = once_reachable()
    for key, service in services.items():
        service.annotate({key: f"0.0.0.0/0,::/0,{faults[key]}"})
        wait_for_warning(service, "InvalidSourceRanges", SOURCE_RANGES, faults[key], "closed")
        wait_until_unreachable(service, "InvalidSourceRanges")
    wait_for_admission(addresses, denied=[host, main.workers[0].client()])

    for key, service in services.items():
        service.annotate({key: "0.0.0.0/0,::/0"})
    wait_for_admission(once_reachable(), admitted=[host])


@each_forwarder
def test_in_passthrough_kube_proxy_checks_the_field_again_on_the_node(main, forwarder):
    with engine.plain_container() as container:
        client, listed = container.client(), only(container.address())
        annotated = main.service(*PORTS, annotations={SOURCE_RANGES: listed[0]}, **NO_NODE_PORTS)
        service = main.service(*PORTS, loadBalancerSourceRanges=listed, **NO_NODE_PORTS)

        # kube-proxy does not read the annotation.
        wait_for_admission([annotated.reachable()], [client], [host])
        if forwarder == "host":
            # The container keeps its address, so it passes both checks.
            wait_for_admission([service.address()], [client], [host])
            return

        masqueraded_as = own_address(forwarder, main.network)
        wait_for_admission([service.address()], denied=[client, host])
        wait_for_warning(service, "SourceRangesIncomplete", *only(masqueraded_as))

        service.patch(loadBalancerSourceRanges=listed + only(masqueraded_as))
        wait_for_admission([service.address()], admitted=[client])


def test_passthrough_with_node_ports_admits_the_host_by_the_gateways_address(main):
    ranges = both(main.network.gateway)
    service = main.service(
        *PORTS, annotations={MODE: "passthrough"}, loadBalancerSourceRanges=ranges, **DUAL_STACK
    )

    wait_for_admission(reachable_addresses(service), [host], [main.backends[0].client()])
