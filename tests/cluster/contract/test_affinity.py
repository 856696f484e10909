"""sessionAffinity: ClientIP."""

import time
from contextlib import contextmanager

import pytest

from harness.clients import host
from harness.cluster import EXCLUDED_LABEL
from harness.forwarders import each_forwarder
from harness.manifests import DUAL_STACK
from harness.reports import reachable_addresses
from harness.specs import AFFINITY, CLUSTER, LOCAL, PASSTHROUGH
from harness.wait import wait_for

from .support.outside import host_addresses
from .support.traffic import entry_node, names, pods_reached, wait_for_nodes, wait_for_pods

pytestmark = pytest.mark.usefixtures("kindlb")


@pytest.fixture
def clients():
    """Two groups, each too large to land on one node by chance."""
    with host_addresses(*(f"198.51.100.{number}" for number in range(1, 61))) as addresses:
        yield addresses[:30], addresses[30:]


def placement(cluster, address, clients):
    return {c: entry_node(cluster, host.http(address, source=(c, 0))) for c in clients}


@contextmanager
def control_plane_as_backend(cluster):
    cluster.include_in_load_balancers(cluster.control_plane)
    try:
        yield
    finally:
        labels = {"metadata": {"labels": {EXCLUDED_LABEL: ""}}}
        cluster.api.patch("nodes", cluster.control_plane.name, labels)


def test_affinity_holds_and_can_be_switched_under_both_policies(main):
    variants = [CLUSTER, LOCAL, CLUSTER | PASSTHROUGH, LOCAL | PASSTHROUGH]
    services = [main.service(**AFFINITY | DUAL_STACK | variant) for variant in variants]
    addresses = [address for service in services for address in reachable_addresses(service)]

    for address in addresses:
        assert len(pods_reached(address)) == 1

    for service in services:
        service.patch(sessionAffinity="None")
    for address in addresses:
        wait_for_pods(address, main.backends)

    for service in services:
        service.patch(**AFFINITY)
    for address in addresses:
        wait_for(lambda a=address: len(pods_reached(a)) == 1, f"one pod to answer at {address}")


def test_a_client_is_forgotten_after_the_timeout_and_not_before(main, clients):
    one_second = {"sessionAffinityConfig": {"clientIP": {"timeoutSeconds": 1}}}
    short = [main.service(**AFFINITY | policy | one_second) for policy in (CLUSTER, LOCAL)]
    long = [main.service(**AFFINITY | policy) for policy in (CLUSTER, LOCAL)]
    for service in short + long:
        service.reachable()

    def placements(services):
        return [placement(main, service.address(), clients[0]) for service in services]

    short_before, long_before = placements(short), placements(long)
    # Polling would renew the very entries that must expire.
    time.sleep(1.5)

    assert placements(long) == long_before
    for before, after in zip(short_before, placements(short), strict=True):
        assert after != before


@each_forwarder
@pytest.mark.essential
def test_clients_stay_when_another_node_comes_or_goes(main, clients):
    (early, late), (first, second) = clients, main.workers
    with main.excluded_from_load_balancers(second):
        services = [main.service(**AFFINITY | v) for v in (CLUSTER, LOCAL, CLUSTER | PASSTHROUGH)]
        # Without affinity, so these show when the rules have followed the nodes.
        witness, local_witness = main.service(**CLUSTER), main.service(**LOCAL)
        addresses = [service.reachable() for service in services]
        wait_for_nodes(main, witness.reachable(), [first])
        placed = {address: placement(main, address, early) for address in addresses}

    def assert_nobody_moved():
        for address, before in placed.items():
            assert placement(main, address, before) == before

    for service in witness, local_witness:
        wait_for_nodes(main, service.address(), [first, second])
    for service in services:
        service.reachable()
    assert_nobody_moved()
    for address in addresses:
        placed[address] |= placement(main, address, late)
    assert set(placed[addresses[0]].values()) == names(main.workers)

    with control_plane_as_backend(main):
        wait_for_nodes(main, witness.address(), main.nodes)
        assert_nobody_moved()
    wait_for_nodes(main, witness.address(), main.workers)
    assert_nobody_moved()
