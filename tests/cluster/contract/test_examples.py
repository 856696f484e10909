"""The manifests in docs/examples do what the manual says."""

import pytest

from harness.clients import host
from harness.manifests import HTTP, OTHER_HTTP, UDP
from harness.reports import ip_modes, reachable_addresses

from .support.examples import apply_example
from .support.traffic import names, pods_reached, wait_for_admission, wait_for_pods

pytestmark = pytest.mark.usefixtures("kindlb")


def test_dual_stack(main):
    (service,) = apply_example(main, "dual-stack")

    for address in reachable_addresses(service):
        assert (host.http(address, 53).port, host.udp(address, 53).port) == (HTTP, UDP)


def test_sticky_local(main):
    (service,) = apply_example(main, "sticky-local")

    assert len(pods_reached(service.reachable())) == 1
    assert host.http(service.address()).client == main.network.gateway()


def test_source_ranges(main):
    (service,) = apply_example(main, "source-ranges")

    wait_for_admission([service.reachable()], [host], [main.backends[0].client()])


def test_passthrough(main):
    (service,) = apply_example(main, "passthrough")

    assert pods_reached(service.reachable()) == names(main.backends)
    assert ip_modes(service) == {"VIP"}


def test_pod(main):
    (service,) = apply_example(main, "pod")

    wait_for_pods(service.reachable(), main.backends)
    assert ip_modes(service) == {"Proxy"}


def test_shared_address(main):
    services = apply_example(main, "shared-address")

    assert [service.reachable() for service in services] == ["172.18.255.200"] * 2
    assert host.http("172.18.255.200", 80).port == HTTP
    assert host.http("172.18.255.200", 81).port == OTHER_HTTP
