"""A desktop's other routes lead to a LAN or a VPN, where the kind network's addresses may be
another machine's.
"""

import json
import socket
from contextlib import contextmanager

import pytest

from cli.support import doctor
from cli.support.shell import Shell
from harness import machine
from harness.manifests import DUAL_STACK
from harness.observe import choices
from harness.specs import FAMILIES
from ingress.support import guide


def add_default_route(desktop, _network):
    """It has one for IPv4 already."""
    desktop.run("ip", "address", "add", "2001:db8:77::10/64", "dev", "eth0", "nodad")
    desktop.run("ip", "route", "add", "default", "via", "2001:db8:77::1")


def add_vpn(desktop, network):
    """With kind's usual subnet, it routes 172.16.0.0/12."""
    commands = [
        "link add vpn up type veth peer name vpn-server",
        "link set vpn-server up",
        "address add 10.78.0.10/24 dev vpn",
        "address add 2001:db8:78::10/64 dev vpn nodad",
        f"route add {network.subnet().supernet(4)} via 10.78.0.1",
        "route add fc00::/7 via 2001:db8:78::1",
    ]
    desktop.run("ip", "-batch", "-", stdin="\n".join(commands) + "\n")


@contextmanager
def recording_departures(desktop, network):
    """Gives a function that lists where on the network packets were bound that left the desktop."""
    chains = f"""
        set IPv4 {{ type ipv4_addr; flags dynamic; }}
        set IPv6 {{ type ipv6_addr; flags dynamic; }}
        chain departures {{
            type filter hook postrouting priority 500
            oif != lo ip daddr {network.subnet("IPv4")} add @IPv4 {{ ip daddr }}
            oif != lo ip6 daddr {network.subnet("IPv6")} add @IPv6 {{ ip6 daddr }}
        }}
    """
    with machine.nft_table(desktop, chains) as table:

        def destinations():
            items = json.loads(desktop.run("nft", "--json", f"list table inet {table}"))["nftables"]
            return {address for item in items for address in item.get("set", {}).get("elem", [])}

        yield destinations


# Docker Desktop says what it is, whereas on `vm` kindlb has only the routes to go by.
@pytest.mark.parametrize(
    ("runtime", "add_routes"),
    [("desktop", add_default_route), ("vm", add_default_route), ("vm", add_vpn)],
    ids=["desktop-default", "vm-default", "vm-vpn"],
)
def test_nothing_for_the_kind_network_leaves_by_a_wider_route(
    second, launcher, imitate, runtime, add_routes
):
    launcher.reset()
    desktop, network = imitate(runtime).side(), second.network
    add_routes(desktop, network)
    shell = Shell(launcher, **desktop.place)
    service, ingress = second.service(**DUAL_STACK), guide.apply(second)

    with recording_departures(desktop, network) as destinations:
        kindlb = launcher.serve(**desktop.place)
        for family in FAMILIES:
            assert desktop.http(service.reachable(family)).node.startswith("second-")
        guide.assert_answers(desktop, ingress.address())
        shell.succeed("status")
        assert "address" in {check.hop for check in doctor.examine(shell)}
        assert choices(kindlb) == [("container", "tunnel")]
        assert kindlb.stop() == 0

        assert destinations() == set()

        # The routes do lead out, and a departure would have been seen.
        node = {second.control_plane.address(family) for family in FAMILIES}
        for address in node:
            with desktop.connect(address, 9, socket.SOCK_DGRAM) as flow:
                flow.send(b"")
        assert destinations() == node
