"""SCTP is forwarded, and obeys source ranges."""

from harness.clients import host
from harness.forwarders import each_forwarder
from harness.manifests import DUAL_STACK
from harness.reports import reachable_addresses
from harness.specs import FAMILIES, PASSTHROUGH, SOURCE_RANGES, only

from .support import sctp
from .support.traffic import wait_for_outcomes

PORT = {"name": "sctp", "protocol": "SCTP", "port": 3868, "targetPort": 13868}


# On `second`, because kube-proxy's iptables mode needs a kernel module to match SCTP ports.
@each_forwarder
def test_sctp_is_forwarded_for_admitted_clients_only(kindlb, main, second):
    services = [second.service(PORT, **DUAL_STACK | mode) for mode in ({}, PASSTHROUGH)]
    addresses = [address for service in services for address in reachable_addresses(service)]
    server, neighbour = second.backends[0].client(), main.workers[0]
    clients = {"the host": host, "a neighbour": neighbour.client()}
    attempts = {
        (name, address): (sctp.handshake, client, address, PORT["port"], server, PORT["targetPort"])
        for name, client in clients.items()
        for address in addresses
    }
    wait_for_outcomes(dict.fromkeys(attempts, "answered"), attempts)

    ranges = only(*(neighbour.address(family) for family in FAMILIES))
    for service in services:
        service.annotate({SOURCE_RANGES: ",".join(ranges)})
    expected = {key: "silent" if key[0] == "the host" else "answered" for key in attempts}
    wait_for_outcomes(expected, attempts)
