"""In pod mode, every client reaches the right pod."""

import re
from contextlib import contextmanager

import pytest

from harness import engine, machine
from harness.clients import host
from harness.forwarders import each_forwarder
from harness.manifests import DUAL_STACK, HTTP, OTHER_HTTP, OTHER_UDP, UDP, tcp, udp, unique
from harness.reports import ip_modes, reachable_addresses
from harness.specs import FAMILIES, NO_NODE_PORTS, POD

from .support import sctp
from .support.endpoints import pod_address
from .support.traffic import wait_for_outcomes
from .support.twins import start_twins

pytestmark = pytest.mark.usefixtures("kindlb")

UPLOAD = 200_000


@contextmanager
def watching(node, pod):
    """Gives the destination ports of all that comes from the network for the pod's addresses."""
    four, six = (pod_address(pod, family) for family in FAMILIES)
    chains = f"""
        set ports {{ type inet_service; flags dynamic; }}
        chain watch {{
            type filter hook prerouting priority raw
            iifname eth0 ip daddr {four} meta l4proto {{ tcp, udp }} add @ports {{ th dport }}
            iifname eth0 ip6 daddr {six} meta l4proto {{ tcp, udp }} add @ports {{ th dport }}
        }}"""

    def ports():
        listing = node.run("nft", f"list set inet {table} ports").partition("elements")[2]
        return set(map(int, re.findall(r"\d+", listing)))

    with machine.nft_table(node, chains) as table:
        yield ports


@each_forwarder
def test_pods_of_one_address_in_two_clusters_each_get_only_their_own_packets(main, second):
    """The pod of `main` is on its control plane, whose label keeps the other modes away."""
    app, clusters = unique("twin"), (main, second)
    twins = start_twins(app, *clusters)
    # The ports tell whose packet it is, even one that the wrong pod would not answer.
    targets = (HTTP, UDP), (OTHER_HTTP, OTHER_UDP)
    options = POD | NO_NODE_PORTS | DUAL_STACK | {"name": app, "app": app}

    with (
        watching(main.control_plane, twins[0]) as seen_by_main,
        watching(second.control_plane, twins[1]) as seen_by_second,
        engine.plain_container() as container,
    ):
        services = [
            cluster.service(tcp(80, stream), udp(53, datagram), **options)
            for cluster, (stream, datagram) in zip(clusters, targets, strict=True)
        ]
        addresses = [reachable_addresses(service) for service in services]
        places = [container, main.control_plane, main.workers[0], second.control_plane]
        places += [main.backends[0], second.backends[0], *twins]
        clients = {"the host": host} | {place.name: place.client() for place in places}

        for bridge_nf in 0, 1:
            with machine.bridge_netfilter(bridge_nf):
                for name, client in clients.items():
                    for twin, pair in zip(twins, addresses, strict=True):
                        print(f"from {name} to {twin.node()}, with bridge-nf {bridge_nf}")
                        assert_serves(twin, pair, client)

        for seen, own in zip((seen_by_main, seen_by_second), targets, strict=True):
            assert seen() & {HTTP, UDP, OTHER_HTTP, OTHER_UDP} == set(own)
    assert [ip_modes(service) for service in services] == [{"Proxy"}] * 2


def assert_serves(pod, addresses, client):
    for address in addresses:
        assert {request(address).pod for request in [client.http, client.udp] * 2} == {pod.name}
        assert client.http(address, body=bytes(UPLOAD)).received == UPLOAD


# On `second`, because kube-proxy's iptables mode needs a kernel module to match SCTP ports.
def test_sctp_reaches_the_pod(main, second):
    port = {"name": "sctp", "protocol": "SCTP", "port": 3868, "targetPort": 13868}
    addresses = reachable_addresses(second.service(port, **POD | NO_NODE_PORTS | DUAL_STACK))
    server = second.backends[0].client()
    places = [main.workers[0], main.backends[0], second.control_plane, second.backends[0]]
    clients = {"the host": host} | {place.name: place.client() for place in places}
    attempts = {
        (name, address): (sctp.handshake, client, address, port["port"], server, port["targetPort"])
        for name, client in clients.items()
        for address in addresses
    }

    wait_for_outcomes(dict.fromkeys(attempts, "answered"), attempts)
