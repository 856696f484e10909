"""Something else changes what kindlb has made, and kindlb puts it back."""

from functools import partial
from ipaddress import ip_network
from itertools import count, product

import pytest

from harness.clients import host
from harness.commands import run
from harness.daemon import ROOT
from harness.forwarders import container_forwarder, each_forwarder
from harness.imitation import imitated
from harness.manifests import DUAL_STACK, tcp, udp
from harness.observe import helpers
from harness.specs import PASSTHROUGH, POD
from harness.wait import eventually, wait_for

from .support import statuses, tampering
from .support.processes import frozen, recorded_calls
from .support.rig import NOTICED, addresses_of, every_mode, web
from .support.traffic import IMPATIENT, Traffic

RESYNC = 30


@each_forwarder
@pytest.mark.essential
def test_rules_and_routes_are_restored(rig, main):
    rig.serve()
    addresses = addresses_of(*every_mode(main))
    eventually(rig.check)
    kernel = rig.kernel()
    before = kernel.contents()

    def is_restored():
        assert kernel.contents() == before

    with Traffic(addresses, timeout=IMPATIENT) as traffic:
        for tamper in tampering.ALL:
            tamper(kernel)
            rig.recovers(tampering.name_of(tamper), traffic, is_restored)

        # This raises no event, and is put back with the next repair of the routes.
        tampering.delete_a_proxy_entry(kernel, addresses[1])
        tampering.delete_a_policy_rule(kernel)
        rig.recovers("delete a proxy entry and a policy rule", traffic, is_restored)


# The kernel hands out no port this low, so no other connection can take one of these.
SOURCE_PORTS = count(19200)


def test_a_connection_tried_without_the_rules_does_not_spoil_its_source_port(rig, main):
    kindlb = rig.serve()
    addresses = addresses_of(*every_mode(main))
    sources = {address: ("", next(SOURCE_PORTS)) for address in addresses}

    with frozen(kindlb.process.pid):
        tampering.delete_the_table(rig.kernel())
        for address, source in sources.items():
            with pytest.raises(OSError):
                host.connect(address, 80, source=source, timeout=IMPATIENT)

    for address, source in sources.items():
        connect = partial(host.connect, address, 80, source=source, timeout=IMPATIENT)
        eventually(connect, NOTICED).close()


@container_forwarder
def test_the_forwarder_container_is_replaced_and_announced(rig, main):
    rig.serve()
    addresses = addresses_of(*every_mode(main))

    with Traffic(addresses, timeout=IMPATIENT) as traffic:
        for command in ["rm", "--force"], ["kill"]:
            (container,) = helpers("forwarder", main.network.name)
            run("docker", *command, container.name)
            rig.recovers(f"docker {command[0]} of the forwarder", traffic)


def test_an_overwritten_status_is_written_again(rig, main):
    rig.serve()
    service = web(main)
    addresses = addresses_of(service)

    def is_restored():
        assert list(service.addresses().values()) == addresses
        rig.check()

    with Traffic(addresses) as traffic:
        statuses.overwrite(service)
        rig.loses_nothing("status emptied", traffic, check=is_restored)
        statuses.overwrite(service, str(main.network.subnet()[-400]))
        rig.loses_nothing("status given another address", traffic, check=is_restored)


def test_passthrough_returns_with_its_overwritten_status(rig, main, second):
    rig.serve()
    services = [web(cluster, **PASSTHROUGH) for cluster in (main, second)]
    addresses = addresses_of(*services)

    with Traffic(addresses, timeout=IMPATIENT) as traffic:
        for service in services:
            statuses.overwrite(service)
        rig.recovers("status of passthrough emptied", traffic)
    assert addresses_of(*services) == addresses


def test_the_resync_repairs_what_raises_no_event(rig, main):
    rig.serve()
    address = web(main).reachable("IPv6")
    eventually(rig.check)
    kernel = rig.kernel()

    tampering.delete_a_proxy_entry(kernel, address)

    wait_for(lambda: address in kernel.proxy_entries(), "the proxy entry", RESYNC + NOTICED)
    assert main.workers[0].client().http(address).node.startswith("main-")


@container_forwarder
def test_a_deleted_alias_is_added_again(rig, main):
    with imitated("desktop") as runtime:
        desktop = runtime.side()
        rig.serve(**{"user": ROOT} | desktop.place)
        addresses = addresses_of(web(main))

        def is_restored():
            assert desktop.aliases() == set(addresses)

        with Traffic(addresses, desktop, IMPATIENT) as traffic:
            for address in addresses:
                desktop.run("ip", "address", "delete", str(ip_network(address)), "dev", "lo")
            rig.recovers("aliases of a tunnel deleted", traffic, is_restored)
        assert rig.kindlb.stop() == 0


@each_forwarder
def test_a_repair_ends_the_udp_flows_of_many_ports(rig, main):
    kindlb = rig.serve()
    ports, logged = range(1000, 1600), len(kindlb.log())
    addresses = addresses_of(main.service(*map(udp, ports), **DUAL_STACK))
    for address, port in product(addresses, ports):
        eventually(partial(host.udp, address, port, timeout=IMPATIENT))

    def flows():
        listing = rig.kernel().place.run("conntrack", "-L", "-p", "udp")
        return [
            line for line in listing.splitlines() if any(f"dst={a} " in line for a in addresses)
        ]

    assert len(flows()) >= len(addresses) * len(ports)
    tampering.delete_a_rule(rig.kernel())

    # Sooner than they would expire.
    wait_for(lambda: not flows(), "the flows to go", NOTICED)
    eventually(rig.check, NOTICED)
    assert "lost the container" not in kindlb.log()[logged:]


@container_forwarder
def test_a_repair_runs_conntrack_only_for_ports_that_have_stale_flows(rig, main):
    """Each deletion walks the kernel's whole table, and the network's other changes wait for it."""
    rig.serve()
    ports = range(1000, 1020)
    services = [main.service(*map(tcp, ports), **mode) for mode in (POD, PASSTHROUGH)]
    # These leave entries that are marked, and right.
    for address, port in product(addresses_of(*services), ports):
        eventually(partial(host.http, address, port, timeout=IMPATIENT))
    eventually(rig.check)

    with recorded_calls(rig.kernel().place, "conntrack") as calls:
        tampering.delete_a_rule(rig.kernel())
        eventually(rig.check, NOTICED)
        # A new Service is served only after the repair has ended.
        web(main).reachable()
        deletions = [call for call in calls() if call.startswith("-D")]

    assert "-D -f ipv4 -p udp" in deletions
    # A probe that meets the damaged rules may leave an entry at one port or another.
    assert len(deletions) < len(ports), deletions
