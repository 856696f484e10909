"""The address by which a pod sees a client that is on the kind network."""

from contextlib import ExitStack
from functools import partial
from itertools import count, product

import pytest

from harness import engine, machine
from harness.clients import host
from harness.forwarders import each_forwarder, own_address
from harness.manifests import DUAL_STACK, tcp, udp
from harness.specs import AFFINITY, FAMILIES, LOCAL, PASSTHROUGH, POD
from harness.wait import eventually

from .support.traffic import ENOUGH, names, wait_for_pods

pytestmark = pytest.mark.usefixtures("kindlb")

# Under the policy Cluster, kube-proxy masquerades whatever it gets.
VARIANTS = {"nodeport": LOCAL, "passthrough": LOCAL | PASSTHROUGH, "pod": POD}
UPLOAD = 200_000


def services_of(cluster, **options):
    return {
        mode: cluster.service(tcp(80), udp(53), **DUAL_STACK | variant | options)
        for mode, variant in VARIANTS.items()
    }


@each_forwarder
@pytest.mark.essential
def test_only_the_host_forwarder_keeps_it_and_only_for_clients_outside_the_cluster(
    main, second, forwarder
):
    services = services_of(main)

    with engine.plain_container() as container:
        # A pod's node masquerades it.
        outsiders = {
            container: container,
            second.control_plane: second.control_plane,
            second.backends[0]: second.control_plane,
        }
        insiders = [main.control_plane, main.workers[0], main.backends[0]]
        clients = {place: place.client() for place in [*outsiders, *insiders]}

        for bridge_nf, family, mode in product((0, 1), FAMILIES, services):
            address = services[mode].reachable(family)
            masqueraded = own_address(forwarder, main.network, family)
            expected = {host: masqueraded}
            for place, seen_as in outsiders.items():
                is_kept = forwarder == "host"
                expected[clients[place]] = seen_as.address(family) if is_kept else masqueraded
            # In passthrough, kube-proxy serves these before they reach kindlb.
            if mode != "passthrough":
                expected |= {clients[place]: masqueraded for place in insiders}

            print(f"{mode}, {family}, bridge-nf {bridge_nf}")
            with machine.bridge_netfilter(bridge_nf):
                for client, seen_as in expected.items():
                    answers = client.http(address, body=bytes(UPLOAD)), client.udp(address)
                    assert [answer.client for answer in answers] == [seen_as] * 2
                    assert answers[0].received == UPLOAD


def test_a_container_uses_the_address_and_the_node_ports_side_by_side(main):
    services = services_of(main).values()
    # Two flows from one port to one NodePort would be the same flow to the node.
    sources = (("", port) for port in count(20_000))

    with engine.plain_container() as container:
        client = container.client()
        for bridge_nf, family in product((0, 1), FAMILIES):
            streams = [(service.reachable(family), 80) for service in services]
            flows = [(service.address(family), 53) for service in services]
            for service, node in product(services, main.workers):
                streams.append((node.address(family), service.node_port()))
                flows.append((node.address(family), service.node_port(53, "UDP")))

            with machine.bridge_netfilter(bridge_nf), ExitStack() as stack:
                sessions = [
                    stack.enter_context(client.http_session(*to, source=next(sources)))
                    for to in streams
                ]
                for _ in range(2):
                    answers = [session.request() for session in sessions]
                    answers += [client.udp(*to, source=next(sources)) for to in flows]
                    assert {answer.pod for answer in answers} <= names(main.backends)


@pytest.mark.extended
def test_affinity_tells_containers_apart(main):
    """Both pods are on one node, so in the modes that lead to a node kube-proxy must choose."""
    app, node = "sticky", main.workers[0]
    pods = [main.pod(app, node) for _ in range(2)]
    services = services_of(main, app=app).values()
    for service in services:
        wait_for_pods(service.reachable(), pods)
        service.patch(**AFFINITY)
    subnet = main.network.subnet()
    # Docker gives out the lowest addresses, and kindlb the highest.
    sources = [str(subnet[2000 + number]) for number in range(ENOUGH)]

    with engine.plain_container() as container:
        client = container.client()
        additions = "".join(f"address add {s}/{subnet.prefixlen} dev eth0\n" for s in sources)
        client.run("ip", "-batch", "-", stdin=additions)

        def assert_each_keeps_a_pod(address):
            rounds = [[client.http(address, source=(s, 0)).pod for s in sources] for _ in range(2)]
            assert set(rounds[0]) == names(pods)
            assert rounds[1] == rounds[0]

        for service in services:
            eventually(partial(assert_each_keeps_a_pod, service.address()))
