"""The engine hangs, vanishes or restarts, and the load balancers stay."""

import signal

from harness import engine
from harness.commands import run
from harness.forwarders import each_forwarder
from harness.wait import eventually, wait_for

from .support.engine_socket import EngineSocket
from .support.nodes import paused
from .support.processes import engine_pid, engine_stopped, frozen
from .support.rig import NOTICED, addresses_of, newcomer, node_modes, web
from .support.traffic import Traffic


def assert_follows_the_engine(rig, cluster):
    """It holds the lock, and hears of a node that is paused."""
    running = ["label=kindlb.dev/role=lock", "status=running"]
    wait_for(lambda: engine.containers(*running), "the lock", NOTICED)
    with paused(cluster.workers[0]):
        eventually(rig.check, NOTICED)
    eventually(rig.check, NOTICED)


@each_forwarder
def test_an_engine_that_hangs_vanishes_or_restarts_breaks_no_connection(rig, main, second):
    with EngineSocket() as socket:
        rig.serve(env=socket.environment)
        addresses = addresses_of(*node_modes(second), web(main))[:-2]

        with Traffic(addresses) as traffic:
            with frozen(engine_pid()):
                newcomer(second)
                traffic.wait_until_steady()
            rig.loses_nothing("engine hangs", traffic)

            with socket.gone():
                rig.kindlb.wait_for_log("lost the engine")
                newcomer(second)
                traffic.wait_until_steady()
            rig.loses_nothing("engine's socket goes away", traffic)

            with engine_stopped():
                traffic.wait_until_steady()
            # Not earlier: the API server's published port goes with the engine.
            newcomer(second)
            losses = rig.recovers("engine restarts, with live-restore", traffic)
            # Docker rewrites its firewall as it starts, and nothing sends a datagram again.
            assert [loss for loss in losses if not loss.startswith("UdpFlow")] == []

        assert_follows_the_engine(rig, main)
        assert rig.kindlb.stop() == 0


def test_a_holder_that_died_while_the_engine_was_away_blocks_no_start(_clusters, launcher):
    """With live-restore, nothing closes the input that the lock is waiting on."""
    holder = launcher.serve()
    (lock,) = engine.containers("label=kindlb.dev/role=lock")
    old = engine.Container(lock).inspect()["Id"]
    with engine_stopped():
        holder.stop(signal.SIGKILL)

    try:
        launcher.spawn().wait_for_log("serving")
    finally:
        run("docker", "rm", "--force", old)


def test_the_lock_has_no_endpoint_that_the_engine_could_leak(_clusters, launcher):
    before = engine.Network("none").inspect()["Containers"].keys()
    launcher.serve()

    assert engine.containers("label=kindlb.dev/role=lock", "status=running") == ["kindlb-lock"]
    assert engine.Network("none").inspect()["Containers"].keys() <= before


def test_a_start_gives_up_on_an_engine_that_hangs(launcher):
    launcher.stop_all()
    with frozen(engine_pid()):
        kindlb = launcher.spawn()

        assert kindlb.wait() == 1
    assert "docker.sock" in kindlb.log()
