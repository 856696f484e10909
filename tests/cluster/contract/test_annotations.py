"""Annotations as people type them."""

import pytest

from harness.clients import host
from harness.manifests import DUAL_STACK, HTTP
from harness.reports import ip_modes, reachable_addresses, wait_for_warning, warnings
from harness.specs import FAMILIES, IPS, MODE, PASSTHROUGH, SOURCE_RANGES, free_address

pytestmark = pytest.mark.usefixtures("kindlb")


def test_spaces_case_and_stray_commas_mean_the_same_as_the_clean_form(main):
    wanted = {}
    for ips, mode in (IPS, MODE), ("metallb.io/loadbalancerips", "Kindlb.dev/Mode"):
        four, six = (free_address(main.network, family) for family in FAMILIES)
        annotations = {ips: f" {six.upper()} , {four},\n", mode: " PassThrough, "}
        wanted[main.service(annotations=annotations, **DUAL_STACK)] = [four, six]

    for service, addresses in wanted.items():
        assert reachable_addresses(service) == addresses
        assert ip_modes(service) == {"VIP"}
        assert warnings(service) == []


def test_an_empty_value_means_no_annotation(main):
    keys = [IPS, MODE, SOURCE_RANGES, "metallb.io/loadBalancerIPs", "metallb.io/allow-shared-ip"]
    services = [main.service(annotations=dict.fromkeys(keys, value)) for value in ("", " ")]

    for service in services:
        assert host.http(service.reachable()).port == HTTP
        assert ip_modes(service) == {"Proxy"}
        assert warnings(service) == []


def test_a_typo_is_named_and_leaves_a_working_service_as_it_was(main):
    service = main.service(**PASSTHROUGH)
    address = service.reachable()

    with host.http_session(address) as session:
        for key, value, reason, fault in [
            (
                MODE,
                "passthru",
                "InvalidAnnotation",
                '"passthru" is not nodeport, passthrough or pod',
            ),
            (IPS, "172.18.255.1O", "AllocationFailed", "172.18.255.1O"),
            ("kindlb.dev/host-ports", "80-8080", "InvalidAnnotation", "80-8080"),
            ("kindlb.dev/ip", address, "InvalidAnnotation", "no such annotation"),
        ]:
            service.annotate({key: value})
            wait_for_warning(service, reason, f"{key}:", fault)

            assert (service.reachable(), ip_modes(service)) == (address, {"VIP"})
            assert host.http(address).port == HTTP
            assert session.request().port == HTTP
