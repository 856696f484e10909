"""kindlb is killed, stopped or upgraded, and starts again."""

import signal
import time

import pytest

from harness import engine, snapshot
from harness.clients import host
from harness.commands import run
from harness.daemon import ENGINE_USER, ROOT
from harness.forwarders import each_forwarder
from harness.lab import POD_IMAGE
from harness.manifests import tcp, udp
from harness.reports import assert_pending
from harness.specs import IPS, PASSTHROUGH
from harness.wait import DEADLINE, wait_for

from .support.processes import api_server_pid, frozen
from .support.rig import addresses_of, every_mode, newcomer, web
from .support.traffic import IMPATIENT, Traffic

# Seconds of life, from before the lock is taken to after the first writes.
LIFETIMES = [0.02, 0.1, 0.2, 0.3, 0.45, 0.6, 0.9]


@each_forwarder
def test_a_kill_at_any_moment_loses_nothing_and_is_caught_up_on(rig, main):
    rig.serve()
    services, changed, deleted = every_mode(main), web(main), web(main)
    addresses = addresses_of(*services)
    addresses_of(changed, deleted)

    with Traffic(addresses) as traffic:
        rig.kill()
        main.api.delete("services", deleted.name)
        newcomer(main)
        for port, lifetime in enumerate(LIFETIMES, start=81):
            changed.patch(ports=[tcp(port), udp(port)])
            rig.spawn()
            time.sleep(lifetime)
            rig.kill()
        changed.patch(ports=[tcp(90)])
        rig.spawn()

        rig.loses_nothing("kindlb killed 8 times, and started", traffic)
    assert addresses_of(*services) == addresses


def test_a_lock_that_was_never_started_blocks_no_start(rig, main):
    rig.serve()
    addresses, changed = addresses_of(web(main)), main.service()
    changed.reachable()

    with Traffic(addresses) as traffic:
        rig.kill()
        rig.launcher.stop_all()
        run("docker", "create", "--name=kindlb-lock", "--label=kindlb.dev/role=lock", POD_IMAGE)
        changed.patch(ports=[tcp(90)])
        rig.spawn()
        rig.loses_nothing("kindlb killed as it took the lock, and started", traffic)


@pytest.mark.essential
def test_an_upgrade_loses_nothing_even_while_an_api_server_hangs(rig, main, second):
    rig.serve("--keep-on-exit")
    services = [web(main), *every_mode(second)]
    addresses = addresses_of(*services)
    unread = services[1].address()

    with Traffic(addresses) as traffic:
        assert rig.kindlb.stop() == 0
        services.append(newcomer(main))
        rig.spawn()
        rig.loses_nothing("upgrade with --keep-on-exit", traffic)

        with frozen(api_server_pid(second)):
            rig.kill()
            rig.spawn()
            # Only the kernel can tell this process that the address is taken.
            envious = main.service(annotations={IPS: unread})
            assert_pending(envious, unread, services[1].name)
            envious.delete()
            traffic.wait_until_steady()
        rig.loses_nothing("restart while an API server hangs", traffic)
    assert addresses_of(*services[:-1]) == addresses


def test_another_forwarder_takes_over_and_announces_the_addresses(rig, main):
    rig.serve(user=ROOT)
    addresses = addresses_of(*every_mode(main))

    # A neighbour on the bridge, which has cached the first forwarder's MAC address.
    with (
        engine.plain_container() as neighbour,
        Traffic(addresses, neighbour.client(), IMPATIENT) as traffic,
    ):
        rig.kill()
        refused = rig.launcher.spawn("--forwarder=container", user=ENGINE_USER)
        assert refused.wait() == 1
        assert "sudo kindlb cleanup" in refused.log()
        rig.check()

        for rig.forwarder in "container", "host":
            rig.spawn()
            rig.recovers("restart after the other forwarder", traffic)
            rig.kill()


def test_a_clean_stop_keeps_only_the_addresses_and_cleanup_keeps_nothing(rig, main, second):
    rig.launcher.reset()
    machine, containers = snapshot.take(), engine.containers()
    rig.serve()
    # Not its first choice, so that only the record on the Service can bring it back.
    unusual = str(main.network.subnet()[-300])
    displaced = web(second, annotations={IPS: unusual})
    services = [displaced, *every_mode(main)]
    addresses = addresses_of(*services)
    displaced.annotate({IPS: None})

    def assert_only_left(annotations):
        snapshot.wait_until_same(machine)
        wait_for(lambda: engine.containers() == containers, "kindlb's containers to go")
        for service in services:
            assert (service.ingress(), service.finalizers(), service.condition()) == ([], [], {})
            keys = set(service.get()["metadata"].get("annotations", {})) - {"kindlb.dev/mode"}
            assert keys == annotations

    with Traffic(addresses, timeout=IMPATIENT) as traffic:
        assert rig.kindlb.stop() == 0
        assert_only_left({"kindlb.dev/assigned-ips"})
        rig.spawn()
        rig.recovers("clean stop, and a later start", traffic)
    assert addresses_of(*services) == addresses

    rig.kill()
    assert rig.launcher.spawn("cleanup").wait() == 0
    assert_only_left(set())


def test_a_clean_stop_ends_forwarding_before_kube_proxy_loses_the_address(rig, main):
    rig.serve()
    service = main.service(**PASSTHROUGH)
    address = service.reachable()
    name = f"metadata.name={service.name}"
    versions = main.api.watch("services", fieldSelector=name, timeoutSeconds=DEADLINE)

    rig.kindlb.process.send_signal(signal.SIGTERM)
    next(version for version in versions if not version["status"]["loadBalancer"])

    with pytest.raises(OSError):
        host.http(address, timeout=IMPATIENT)
    assert rig.kindlb.wait() == 0
