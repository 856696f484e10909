"""A stop, while connections pass through kindlb's process."""

from contextlib import ExitStack

from gateway.support.objects import rule
from gateway.support.traffic import answer
from harness.manifests import ECHO, HTTP, tcp
from harness.observe import HOST_PORTS, LOCALHOST
from harness.wait import eventually, wait_for

from .measures import each_way, exchange

HOST_PORT = 18107


@each_way
def test_a_stop_leaves_no_connection_open_in_a_pod(second, api, desk, launcher):
    """Nothing else would end them, and the pod would be short of descriptors in the next run."""

    def open_in_pod():
        ports = f"sport {HTTP} or sport {ECHO}"
        listing = second.backends[0].client().run("ss", "-Htn", "state", "established", ports)
        return {tuple(line.split()[2:]) for line in listing.splitlines()}

    gateway, delayed = api.gateway(), second.service(tcp(7, ECHO))
    published = second.service(tcp(7, ECHO), annotations={HOST_PORTS: f"7:{HOST_PORT}"})
    api.route(gateway, rule(api.backend(), "/"))
    published.reachable()
    relayed = [(delayed.reachable(), 7), (LOCALHOST, HOST_PORT)]
    desk.fault(delayed.name, "--delay=1ms")
    before = open_in_pod()

    with ExitStack() as connections:
        for target in relayed:
            exchange(connections.enter_context(desk.client.connect(*target)))
        eventually(lambda: answer(desk.client, gateway.programmed(), "/"))
        ours = open_in_pod() - before
        assert len(ours) > len(relayed)

        launcher.stop_all()

        wait_for(lambda: not ours & open_in_pod(), "the pod's connections to end", timeout=10)
