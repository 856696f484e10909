"""The link to a rootless engine: what it carries, what it keeps closed, and how long it lasts."""

import signal
import socket
import struct
from contextlib import contextmanager
from pathlib import Path

import pytest

from gateway.support.traffic import answer, get
from harness import engine, ingress, netns
from harness.clients import Client, host
from harness.commands import run, run_json
from harness.imitation import TUNNEL
from harness.machine import nft_table, sysctl
from harness.manifests import DUAL_STACK
from harness.observe import SILENCE, answers, choice, choices, helpers
from harness.reports import reachable_addresses, wait_for_warning
from harness.specs import IPS, only
from harness.wait import eventually, wait_for

from .marks import by_link

pytestmark = [by_link, pytest.mark.usefixtures("way")]

KUBELET = 10250
MACHINE = {"IPv4": "169.254.107.1", "IPv6": "fd6b:696e:646c::1"}
FORWARDER = {"IPv4": "169.254.107.2", "IPv6": "fd6b:696e:646c::2"}
WHITELIST = "nginx.ingress.kubernetes.io/whitelist-source-range"


def links():
    names = (link["ifname"] for link in run_json("ip", "-json", "link"))
    return [name for name in names if name.startswith("kindlb-")]


def link():
    (name,) = wait_for(links, "the link")
    return name


def forwarder():
    (container,) = helpers("forwarder")
    return container


@contextmanager
def route(client, address, *words):
    client.run("ip", "route", "add", address, *words)
    try:
        yield
    finally:
        client.run("ip", "route", "delete", address)


@contextmanager
def counting(place, hook, match):
    """Gives a function that tells how many packets have matched, before any filter of kindlb's."""
    chain = f"counter seen {{}}\nchain c {{ type filter hook {hook} priority -400\n"
    with nft_table(place, f"{chain}{match} counter name seen\n}}") as table:
        yield lambda: int(place.run("nft", f"list counter inet {table} seen").split()[-5])


def connects(client, address, port):
    return answers(lambda **options: client.connect(address, port, **options).close())


def test_it_takes_no_portmap_and_no_alias(laptop, kindlb):
    addresses = reachable_addresses(laptop.service(**DUAL_STACK))

    assert choice(kindlb) == ("container", "direct")
    assert helpers("portmap") == []
    for address in addresses:
        assert run_json("ip", "-json", "route", "get", address)[0]["dev"] == link()


def test_the_kubelet_and_the_node_ports_stay_closed_to_this_machine(laptop, kindlb, family):
    """Any user can bind a socket to the link, which does what these routes do."""
    service = laptop.service(**DUAL_STACK)
    service.reachable(family)
    node = laptop.control_plane.address(family)
    by_link = ["via", FORWARDER[family], "dev", link(), "onlink", "src", MACHINE[family]]

    with (
        route(host, node, *by_link),
        counting(forwarder(), "prerouting", "iifname kindlb0") as arrived,
    ):
        for port in KUBELET, service.node_port():
            assert connects(laptop.control_plane.client(), node, port)
            assert not connects(host, node, port)
        assert arrived() > 0


@pytest.fixture
def neighbour():
    """Unlike a node, it masquerades nothing."""
    with engine.plain_container() as container:
        yield container.client()


def test_a_container_reaches_nothing_on_this_machine(laptop, kindlb, neighbour, family):
    address = laptop.service(**DUAL_STACK).reachable(family)
    through = ["via", forwarder().address(family)]
    with (
        socket.create_server(("::", 0), family=socket.AF_INET6, dualstack_ipv6=True) as server,
        route(neighbour, MACHINE[family], *through),
        counting(forwarder(), "prerouting", f"th dport {server.getsockname()[1]}") as tried,
        counting(host, "prerouting", f"iifname {link()} th dport {server.getsockname()[1]}") as got,
    ):
        port = server.getsockname()[1]
        assert not connects(neighbour, MACHINE[family], port)

        # The replies to a container that poses as this machine would go to it.
        posing = f"{MACHINE[family]}/{32 if family == 'IPv4' else 128}"
        neighbour.run(
            "ip", "address", "add", posing, "dev", "eth0", *["nodad"] * (family == "IPv6")
        )
        try:
            with route(neighbour, address, *through), pytest.raises(TimeoutError):
                neighbour.connect(address, 81, timeout=SILENCE, source=(MACHINE[family], port))
        finally:
            neighbour.run("ip", "address", "delete", posing, "dev", "eth0")

        assert (tried() > 0, got()) == (True, 0)


@contextmanager
def lan_neighbour(family):
    """Gives a client whose router is this machine."""
    prefix, length = ("192.168.51.", "/24") if family == "IPv4" else ("2001:db8:51::", "/64")
    nodad = ["nodad"] * (family == "IPv6")
    run("ip", "netns", "add", "neighbour")
    try:
        run("ip", "link", "add", "lan1", "up", "type", "veth", "peer", "eth0", "netns", "neighbour")
        run("ip", "address", "add", f"{prefix}1{length}", "dev", "lan1", *nodad)
        lan = Client(Path("/run/netns/neighbour"))
        lan.run("ip", "address", "add", f"{prefix}2{length}", "dev", "eth0", *nodad)
        lan.run("ip", "link", "set", "eth0", "up")
        lan.run("ip", "route", "add", "default", "via", f"{prefix}1")
        with sysctl("net.ipv4.ip_forward", 1), sysctl("net.ipv6.conf.all.forwarding", 1):
            yield lan
    finally:
        run("ip", "link", "delete", "lan1")
        run("ip", "netns", "delete", "neighbour")


@pytest.mark.parametrize("rule", ["accept", "iifname lan1 masquerade"], ids=["routed", "nat"])
def test_nothing_is_forwarded_from_another_network(laptop, kindlb, family, rule):
    address = laptop.service(**DUAL_STACK).reachable(family)
    with (
        lan_neighbour(family) as lan,
        nft_table(host, f"chain c {{ type nat hook postrouting priority 100\n{rule}\n}}"),
        counting(forwarder(), "prerouting", "iifname kindlb0 th sport 4321") as arrived,
    ):

        def attempt():
            with pytest.raises(TimeoutError):
                lan.connect(address, 80, timeout=SILENCE, source=("", 4321))
            return arrived()

        wait_for(attempt, "a packet to reach the forwarder")
        assert host.http(address)


def test_an_address_in_a_network_of_this_machine_fails_alone(laptop, pod, launcher):
    launcher.serve("--pool=192.168.50.0/25", f"--pool={laptop.network.subnet()[-30]}/32")
    good = laptop.service(annotations={IPS: str(laptop.network.subnet()[-30])})
    good.reachable()

    wait_for_warning(laptop.service(), "SyncLoadBalancerFailed", "192.168.50.0/24 through en0")

    assert host.http(good.address()).pod == pod.name
    assert "192.168.50" not in run("ip", "route", "show", "dev", link())


def test_no_router_advertisement_is_accepted(laptop, kindlb):
    """Not even from the forwarder container, and no other has a way to send one."""
    laptop.service().reachable()
    prefix = "2001:db8:5::"
    router = struct.pack("!BBHBBHII", 134, 0, 0, 64, 0, 1800, 0, 0)
    on_link = struct.pack("!BBBBIII", 3, 4, 64, 0xC0, 600, 600, 0)
    with netns.entered(forwarder().client().namespace):
        sender = socket.socket(socket.AF_INET6, socket.SOCK_RAW, socket.IPPROTO_ICMPV6)
        index = socket.if_nametoindex("kindlb0")

    with sender, counting(host, "input", "icmpv6 type nd-router-advert") as arrived:
        sender.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_MULTICAST_HOPS, 255)
        message = router + on_link + socket.inet_pton(socket.AF_INET6, prefix)
        sender.sendto(message, ("ff02::1", 0, 0, index))
        wait_for(arrived, "the advertisement to arrive")

    learnt = run("ip", "-6", "route", "show", "dev", link()) + run("ip", "address", "show", link())
    assert prefix not in learnt
    assert "default via" not in learnt


def test_this_machine_counts_as_the_gateway_and_its_firewall_does_not_matter(laptop, pod, kindlb):
    gateway = only(laptop.network.gateway())
    closed = "chain c { type filter hook input priority 0\niifname != lo ct state new drop\n}"
    with nft_table(host, closed):
        admitted = laptop.service(loadBalancerSourceRanges=gateway)
        refused = laptop.service(loadBalancerSourceRanges=only("192.0.2.1"))
        rules = [ingress.rule(None, ingress.path(path, admitted.name)) for path in ("/a", "/b")]
        entry = laptop.ingress(rules[0], annotations={WHITELIST: gateway[0]})
        laptop.ingress(rules[1])

        assert host.http(admitted.reachable()).pod == pod.name
        assert not answers(host.http, refused.address())
        assert eventually(lambda: answer(host, entry.address(), "/a")).pod == pod.name
        assert eventually(lambda: answer(pod.client(), entry.address(), "/b")).pod == pod.name
        assert get(pod.client(), entry.address(), "/a")[0] == 403


def test_a_connection_outlives_a_crash_and_the_next_start(laptop, pod, launcher):
    kindlb = launcher.serve()
    service = laptop.service()
    with host.http_session(service.reachable()) as session:
        kindlb.stop(signal.SIGKILL)
        assert session.request().pod == pod.name
        assert host.http(service.address()).pod == pod.name

        launcher.serve()

        assert host.http(laptop.service().reachable()).pod == pod.name
        assert session.request().pod == pod.name


@pytest.mark.parametrize("lost", ["link", "container"])
def test_it_comes_back_without_a_turn_to_tunnels(laptop, pod, launcher, lost):
    kindlb = launcher.serve()
    service = laptop.service()
    entry = laptop.ingress(ingress.rule(None, ingress.path("/", service.name)))
    addresses = service.reachable(), entry.address()

    if lost == "link":
        run("ip", "link", "delete", link())
    else:
        run("docker", "kill", forwarder().name)

    for address in addresses:
        assert eventually(lambda a=address: host.http(a, timeout=1)).pod == pod.name
    assert choices(kindlb) == [("container", "direct")]


def test_it_takes_the_place_of_tunnels_and_gives_way_to_them(laptop, pod, launcher):
    launcher.serve(TUNNEL, "--keep-on-exit")
    address = laptop.service().reachable()

    kindlb = launcher.serve("--keep-on-exit")

    assert choice(kindlb) == ("container", "direct")
    assert eventually(lambda: host.http(address, timeout=1)).pod == pod.name
    wait_for(lambda: not helpers("portmap"), "the portmaps to go")
    assert address not in run("ip", "address", "show", "lo")
    assert (kindlb.stop(), len(links())) == (0, 1)

    launcher.serve(TUNNEL)

    assert links() == []
    assert eventually(lambda: host.http(address, timeout=1)).pod == pod.name
