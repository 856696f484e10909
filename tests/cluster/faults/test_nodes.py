"""A node stops answering for a while, and traffic goes round it."""

from harness.wait import eventually, wait_for

from .support.nodes import paused, silent
from .support.processes import frozen, pid_in
from .support.rig import NOTICED, addresses_of, newcomer, node_modes
from .support.traffic import IMPATIENT, Traffic


def test_traffic_avoids_a_node_that_is_paused_or_silent(rig, main):
    rig.serve()
    # Under the other policy the healthy node's kube-proxy would still send some to the pod there.
    addresses = addresses_of(*node_modes(main, externalTrafficPolicy="Local"))
    eventually(rig.check)
    node, kernel = main.workers[0], rig.kernel()
    own = {node.address("IPv4"), node.address("IPv6")}

    def is_avoided():
        used = {address for f in kernel.frontends().values() for address, _ in f.backends}
        assert used and not used & own

    with Traffic(addresses, timeout=IMPATIENT) as traffic:
        with paused(node):
            rig.recovers("node paused (from the start)", traffic, is_avoided)
        rig.recovers("node resumed", traffic)

        with silent(node):
            rig.recovers("node silent, with no event (from the start)", traffic, is_avoided)
        rig.recovers("node answers again", traffic)


def test_the_only_node_keeps_its_traffic_while_kube_proxy_does_not_answer(rig, second):
    """That is how a saturated machine looks, on which the kernel still forwards."""
    rig.serve()
    addresses = addresses_of(
        *node_modes(second), *node_modes(second, externalTrafficPolicy="Local")
    )
    eventually(rig.check)

    def is_noticed():
        """A new Service gets no node that has failed, and its condition says why."""
        witness = newcomer(second)
        message = wait_for(lambda: witness.condition().get("message"), "a condition")
        witness.delete()
        return "fails the health check" in message

    with Traffic(addresses) as traffic:
        with frozen(pid_in(second.control_plane, "kube-proxy")):
            wait_for(is_noticed, "kindlb to notice")
            traffic.wait_until_steady(NOTICED)
        rig.loses_nothing("kube-proxy hangs", traffic)
