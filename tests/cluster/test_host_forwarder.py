"""What the host forwarder puts into the kernel, and that it takes all of it out again."""

import signal

import pytest

from harness import engine, machine, snapshot
from harness.clients import host
from harness.commands import run, run_json
from harness.manifests import DUAL_STACK, tcp, udp
from harness.specs import PASSTHROUGH
from harness.wait import wait_for


@pytest.fixture
def kindlb(main, launcher):
    """A new daemon, so that no earlier test's Service is still being removed."""
    return launcher.serve("--forwarder", "host")


def new_service(cluster):
    return cluster.service(tcp(80), udp(53), **DUAL_STACK)


def served(service):
    addresses = [service.reachable("IPv4"), service.reachable("IPv6")]
    for address in addresses:
        host.http(address)
    return addresses


def served_service(cluster):
    service = new_service(cluster)
    return service, served(service)


def tables():
    listing = run_json("nft", "--json", "list", "tables")["nftables"]
    return {(item["table"]["family"], item["table"]["name"]) for item in listing if "table" in item}


def rules_of_base_chains():
    """The rules that every new connection passes."""
    listing = run_json("nft", "--json", "--stateless", "list", "table", "inet", "kindlb")[
        "nftables"
    ]
    hooked = {item["chain"]["name"] for item in listing if "hook" in item.get("chain", {})}
    hooked.add("dispatch")
    rules = [item["rule"] for item in listing if "rule" in item]
    return [(rule["chain"], rule["expr"]) for rule in rules if rule["chain"] in hooked]


def test_it_adds_one_table_and_a_local_route_on_the_bridge(main, launcher):
    launcher.reset()
    before = tables()
    launcher.serve("--forwarder", "host")
    _, addresses = served_service(main)

    assert tables() - before == {("inet", "kindlb")}
    for version, address in zip(["-4", "-6"], addresses, strict=True):
        (route,) = run_json("ip", version, "-json", "route", "show", "table", "all", address)
        assert (route["type"], route["dev"]) == ("local", main.network.bridge())
        assert run("ip", "address", "show", "to", address) == ""


@pytest.mark.extended
def test_more_services_add_no_rule_to_the_path_of_a_new_connection(kindlb, main):
    served_service(main)
    with_one = rules_of_base_chains()

    for service in [new_service(main) for _ in range(10)]:
        service.address()

    assert rules_of_base_chains() == with_one
    assert "vmap" in str(with_one)


def test_the_kernel_forwards_while_kindlb_is_frozen(kindlb, main):
    _, addresses = served_service(main)

    kindlb.process.send_signal(signal.SIGSTOP)
    try:
        for address in addresses:
            assert host.http(address).node.startswith("main-")
            assert host.udp(address).node.startswith("main-")
    finally:
        kindlb.process.send_signal(signal.SIGCONT)


def delete(service):
    service.delete()


def change_type(service):
    service.patch(type="NodePort")
    wait_for(lambda: not service.finalizers(), "the finalizer to go")


def test_a_service_that_ends_leaves_the_host_as_it_was(kindlb, main):
    """The last one leaves it as an idle kindlb had it."""
    idle = []
    for end in change_type, delete:
        first, first_addresses = served_service(main)
        before = snapshot.take()
        service, addresses = served_service(main)
        assert all(snapshot.mentions(address) for address in addresses)

        # The finalizer goes last, so there is nothing more to wait for.
        end(service)
        snapshot.assert_same(before)
        assert host.http(first_addresses[0]).node.startswith("main-")

        end(first)
        assert not any(snapshot.mentions(address) for address in first_addresses)
        # Taken after the first round, which shows that kindlb has finished starting.
        idle = idle or snapshot.take()

    snapshot.wait_until_same(idle)


@pytest.mark.parametrize(("how", "bridge_nf"), [(signal.SIGINT, 1), (signal.SIGTERM, 0)], ids=str)
def test_a_signal_leaves_host_and_clusters_as_they_were(main, second, launcher, how, bridge_nf):
    launcher.reset()
    with machine.bridge_netfilter(bridge_nf):
        before = snapshot.take()
        containers = engine.containers()
        kindlb = launcher.serve("--forwarder", "host")
        services = [new_service(cluster) for cluster in (main, second)]
        for service in services:
            served(service)
        assert engine.containers("label=kindlb.dev/role=lock") == ["kindlb-lock"]

        assert kindlb.stop(how) == 0

        snapshot.assert_same(before)
    for service in services:
        assert (service.ingress(), service.finalizers(), service.condition()) == ([], [], {})
    wait_for(lambda: engine.containers() == containers, "kindlb's containers to go")


def test_settings_that_the_user_made_are_restored_not_reset(main, launcher):
    launcher.reset()
    bridge = main.network.bridge()
    port = main.network.bridge_ports()[0]
    run("ip", "link", "set", port, "type", "bridge_slave", "hairpin", "on")
    run("ip", "link", "set", bridge, "alias", "the user's own note")
    try:
        with (
            machine.sysctl(f"net.ipv6.conf.{bridge}.proxy_ndp", 1),
            machine.sysctl(f"net.ipv6.neigh.{bridge}.proxy_delay", 33),
        ):
            before = snapshot.take()
            kindlb = launcher.serve("--forwarder", "host")
            served_service(main)

            assert kindlb.stop() == 0

            snapshot.assert_same(before)
    finally:
        launcher.stop_all()
        run("ip", "link", "set", port, "type", "bridge_slave", "hairpin", "off")
        run("ip", "link", "set", bridge, "alias", "")


# Mullvad and hardening guides set the first, and WSL2's mirrored mode the second.
@pytest.mark.parametrize(
    ("setting", "value", "mode"),
    [("arp_ignore", 2, {}), ("arp_filter", 1, PASSTHROUGH)],
    ids=["arp_ignore", "arp_filter"],
)
def test_neighbours_are_served_under_strict_arp_settings(main, launcher, setting, value, mode):
    launcher.reset()
    (pod, _), (node, _) = main.backends, main.workers

    with machine.sysctl(f"net.ipv4.conf.all.{setting}", value):
        launcher.serve("--forwarder", "host")
        address = main.service(**mode).reachable()

        with engine.plain_container() as container:
            for client, neighbour in (container, container), (pod, node):
                neighbour.client().run("ip", "neighbour", "flush", "to", address)
                assert client.client().http(address).node.startswith("main-")
        launcher.stop_all()
