"""Which nodes take new connections, under either policy and in either mode."""

import shlex
from contextlib import ExitStack

import pytest

from harness.clients import host
from harness.cluster import EXCLUDED_LABEL
from harness.commands import run
from harness.manifests import DUAL_STACK, tcp, udp
from harness.reports import wait_for_warning, wait_until_unreachable
from harness.specs import CLUSTER, FAMILIES, LOCAL, PASSTHROUGH, free_address
from harness.wait import eventually

from .support import faults
from .support.traffic import entry_node, wait_for_nodes, wait_for_pods, wait_until_refused

pytestmark = pytest.mark.usefixtures("kindlb")

VARIANTS = [CLUSTER, LOCAL, CLUSTER | PASSTHROUGH, LOCAL | PASSTHROUGH]


def wait_for_all(cluster, addresses, nodes):
    for address in addresses:
        wait_for_nodes(cluster, address, nodes)


def session_through(cluster, node, address, sessions):
    def connect():
        session = sessions.enter_context(host.http_session(address))
        assert entry_node(cluster, session.request()) == node.name
        return session

    return eventually(connect)


def test_a_node_leaves_by_label_or_taint_and_its_connections_live_on(main):
    staying, leaving = main.workers
    services = [main.service(**variant) for variant in VARIANTS]
    addresses = [service.reachable() for service in services]

    for departure in (
        main.excluded_from_load_balancers(leaving),
        faults.tainted(main, leaving, "ToBeDeletedByClusterAutoscaler"),
    ):
        wait_for_all(main, addresses, main.workers)
        with ExitStack() as stack:
            sessions = [session_through(main, leaving, address, stack) for address in addresses]
            with departure:
                wait_for_all(main, addresses, [staying])
                for session in sessions:
                    assert entry_node(main, session.request()) == leaving.name
    wait_for_all(main, addresses, main.workers)


def test_a_node_leaves_while_its_address_is_in_doubt(main):
    staying, moved = main.workers
    address = main.service(**LOCAL).reachable()
    anywhere = main.service(**CLUSTER).reachable()
    wait_for_nodes(main, address, main.workers)

    with faults.reporting_address(main, moved, free_address(main.network)):
        wait_for_nodes(main, address, [staying])

    # The second also shows that the routes between the nodes are back.
    wait_for_all(main, [address, anywhere], main.workers)


@pytest.mark.parametrize("verdict", ["reject with tcp reset", "drop"], ids=["refused", "silent"])
def test_a_node_leaves_while_kube_proxy_is_not_healthy(main, verdict):
    healthy, sick = main.workers
    address = main.service(**CLUSTER).reachable()
    wait_for_nodes(main, address, main.workers)

    with faults.blocked_port(sick, faults.KUBE_PROXY_HEALTH_PORT, verdict):
        wait_for_nodes(main, address, [healthy])

    wait_for_nodes(main, address, main.workers)


def test_with_no_backend_a_connection_is_refused(main):
    services = [main.service(tcp(80), udp(53), app="nobody", **DUAL_STACK | v) for v in VARIANTS]

    wait_until_refused(*(service.address(family) for service in services for family in FAMILIES))


def test_an_event_gives_the_command_that_lifts_an_exclusion(main, selection):
    node, pod = main.workers[0], main.backends[0]
    selection.choose(pod)

    with main.excluded_from_load_balancers(node):
        service = main.service(tcp(80), udp(53), selector=selection.selector, **LOCAL)
        message = wait_for_warning(service, "UnAvailableLoadBalancer", EXCLUDED_LABEL, node.name)
        assert wait_until_unreachable(service, "UnAvailableLoadBalancer") == message
        wait_until_refused(service.address())

        run(*shlex.split(message[message.index("kubectl") :]))

        wait_for_pods(service.reachable(), [pod])
