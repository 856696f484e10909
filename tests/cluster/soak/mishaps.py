"""The faults of the soak. Each takes the `Soak`, and most edit objects while they last."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from faults.support import nodes, statuses, tampering
from faults.support.addresses import IPV4_ONLY, next_for_docker
from faults.support.processes import api_server_pid, engine_pid, engine_stopped, frozen
from faults.support.rig import web
from harness import engine
from harness.commands import run
from harness.observe import helpers
from harness.reports import assert_pending
from harness.specs import IPS


@dataclass(frozen=True)
class Mishap:
    name: str
    cause: Callable
    loses_traffic: bool = False
    ends_kindlb: bool = False


def edit(soak):
    for _ in range(soak.random.randint(1, 4)):
        soak.edit()
    soak.edit_sites()


def _linger(soak, longest=2):
    edit(soak)
    time.sleep(soak.random.uniform(0, longest))


def _kill(soak):
    soak.rig.kill()
    soak.rig.spawn()
    _linger(soak, longest=1)
    soak.rig.kill()
    edit(soak)
    soak.rig.spawn()


def _stop(soak):
    assert soak.rig.kindlb.stop() == 0
    edit(soak)
    soak.rig.spawn()


def _during(fault):
    def cause(soak):
        with fault(soak):
            _linger(soak)

    return cause


def _restart_engine(soak):
    edit(soak)
    with engine_stopped():
        time.sleep(soak.random.uniform(0, 2))


def _hang_api_server(soak):
    edit(soak)
    with frozen(api_server_pid(soak.random.choice(soak.rig.clusters))):
        time.sleep(soak.random.uniform(0, 3))


def _a_worker(soak):
    return soak.random.choice(soak.rig.clusters[0].workers)


def _tamper(action):
    def cause(soak):
        action(soak.rig.kernel())
        edit(soak)

    return Mishap(tampering.name_of(action), cause, loses_traffic=True)


def _remove_forwarder(soak):
    (container,) = helpers("forwarder", soak.rig.clusters[0].network.name)
    run("docker", "rm", "--force", container.name)
    edit(soak)


def _overwrite_status(soak):
    # A new Service, because kindlb rightly backs off from one that is overwritten again and again.
    service = web(soak.rig.clusters[0])
    address = service.reachable()
    statuses.overwrite(service)
    assert service.address() == address
    service.delete()


def _take_address(soak):
    cluster = soak.rig.clusters[0]
    (address,) = next_for_docker(cluster.network, 1)
    service = web(cluster, annotations={IPS: address}, **IPV4_ONLY)
    assert service.reachable() == address
    with engine.plain_container():
        assert_pending(service, address)
    assert service.reachable() == address
    service.delete()


def _second_kindlb(soak):
    assert soak.rig.launcher.spawn().wait() == 1


def possible(forwarder):
    mishaps = [
        Mishap("kindlb killed", _kill, ends_kindlb=True),
        Mishap("kindlb stopped and started", _stop, loses_traffic=True, ends_kindlb=True),
        Mishap("a second kindlb", _second_kindlb),
        Mishap("engine hangs", _during(lambda _: frozen(engine_pid()))),
        Mishap("engine restarts", _restart_engine, loses_traffic=True),
        Mishap("engine's socket goes away", _during(lambda soak: soak.socket.gone())),
        Mishap("API server hangs", _hang_api_server),
        Mishap("node paused", _during(lambda s: nodes.paused(_a_worker(s))), loses_traffic=True),
        Mishap("node silent", _during(lambda s: nodes.silent(_a_worker(s))), loses_traffic=True),
        Mishap("status overwritten", _overwrite_status),
        Mishap("a container takes an address", _take_address),
        *map(_tamper, tampering.ALL),
    ]
    if forwarder == "container":
        mishaps.append(Mishap("forwarder removed", _remove_forwarder, loses_traffic=True))
    return mishaps
