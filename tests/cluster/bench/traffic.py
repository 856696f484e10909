"""What each way of forwarding costs the packets.

The parts `pod`, `pod-container`, `host`, `container` and `tunnel` run iperf3 with 200 MB; wrk with
32 connections for 0.15 s, kept alive or new each time; 12,500 UDP packets of 64 bytes, counted on
arrival; and sockperf's TCP ping-pong. The tunnel and its HAProxy lead to the same docker-proxy.
"""

import json
import time
from contextlib import contextmanager
from dataclasses import replace

from harness import engine, machine, netns

from . import closed_connections, lanes, peers
from .figures import Target
from .loads import BULK, CONNECTIONS, PACKETS, REQUESTS, ROUND_TRIP
from .observe import POD_MODE
from .rounds import Comparison, compare

NODE_PORT, HOST, PASSTHROUGH = "NodePort", "host forwarder", "passthrough"
POD, CONTAINER_POD = "pod mode, host forwarder", "pod mode, container forwarder"
ONE_RULE = "one DNAT rule and plain routes"
CONTAINER, HAPROXY, ENVOY = "container forwarder", "HAProxy", "Envoy"
FILTERED = "container forwarder, br_netfilter on"
TUNNEL, HAPROXY_AS_TUNNEL = "tunnel", "HAProxy before the portmap"
# Runs are short, and a verdict that rests on a handful would come with a ratio too vague to quote.
FEWEST_ROUNDS = 24


def pod(stage):
    return _pod_mode(stage, "host", POD, dict.fromkeys([BULK, REQUESTS, CONNECTIONS, PACKETS], 1))


def pod_container(stage):
    least = dict.fromkeys([BULK, REQUESTS, CONNECTIONS, PACKETS], 0.9)
    return _pod_mode(stage, "container", CONTAINER_POD, least)


def _pod_mode(stage, forwarder, name, least):
    stage.serve(f"--forwarder={forwarder}")
    paths = {
        NODE_PORT: lanes.by_node_port(stage, 0),
        name: lanes.by_address(stage, 1, annotations=POD_MODE),
    }
    for load in stage.loads:
        target = Target(least=least[load]) if load in least else None
        comparisons = [Comparison(name, NODE_PORT, target)]
        if name != POD or load.server != "http":
            yield from measure(stage, load, paths, comparisons)
            continue
        comparisons += [
            Comparison(ONE_RULE, NODE_PORT),
            Comparison(POD, ONE_RULE, Target(least=0.98)),
        ]
        with lanes.by_one_rule(stage, 2) as paths[ONE_RULE]:
            yield from measure(stage, load, paths, comparisons)


def host(stage):
    stage.serve("--forwarder=host")
    paths = {
        NODE_PORT: lanes.by_node_port(stage, 0),
        HOST: lanes.by_address(stage, 1),
        PASSTHROUGH: lanes.by_address(stage, 2, annotations={"kindlb.dev/mode": "passthrough"}),
    }
    for load in stage.loads:
        target = Target(most=1.1) if load is ROUND_TRIP else Target(least=0.95)
        comparisons = [Comparison(HOST, NODE_PORT, target), Comparison(PASSTHROUGH, NODE_PORT)]
        yield from measure(stage, load, paths, comparisons)


def container(stage):
    stage.serve("--forwarder=container")
    paths = {NODE_PORT: lanes.by_node_port(stage, 0), CONTAINER: lanes.by_address(stage, 3)}
    with (
        _in_container(stage, peers.haproxy, lane=4) as paths[HAPROXY],
        _in_container(stage, peers.envoy, lane=5) as paths[ENVOY],
    ):
        for load in stage.loads:
            rivals = [ENVOY] if load is PACKETS else [HAPROXY, ENVOY]
            is_rate = load is not ROUND_TRIP
            comparisons = [
                Comparison(CONTAINER, NODE_PORT, Target(least=0.75) if is_rate else None),
                *(Comparison(CONTAINER, rival, Target(least=1)) for rival in rivals if is_rate),
                *(Comparison(rival, NODE_PORT) for rival in rivals),
            ]
            yield from measure(stage, load, paths, comparisons)
    paths[FILTERED] = paths[CONTAINER]
    with machine.bridge_netfilter(1):
        for load in (load for load in stage.loads if load in (REQUESTS, PACKETS)):
            comparison = Comparison(FILTERED, NODE_PORT, Target(least=0.75))
            yield from measure(stage, load, paths, [comparison])


def tunnel(stage):
    stage.serve("--forwarder=container", "--access=tunnel")
    paths = {NODE_PORT: lanes.by_node_port(stage, 0), TUNNEL: lanes.by_address(stage, 3)}
    portmaps = _portmaps(stage, paths[TUNNEL])
    with peers.haproxy(netns.HOST, "127.0.0.1", portmaps) as paths[HAPROXY_AS_TUNNEL]:
        for load in stage.loads:
            comparisons = [Comparison(TUNNEL, NODE_PORT)]
            if load is not PACKETS:
                target = None if load is ROUND_TRIP else Target(least=1)
                comparisons.append(Comparison(TUNNEL, HAPROXY_AS_TUNNEL, target))
            yield from measure(stage, load, paths, comparisons)


def measure(stage, load, paths, comparisons):
    rounds = replace(stage.rounds, fewest=FEWEST_ROUNDS)
    if load is CONNECTIONS:
        with closed_connections.not_lingering(stage) as forget:
            return compare(load, paths, comparisons, rounds, forget)
    if load is PACKETS and paths.keys() & {ENVOY, TUNNEL}:
        # iperf3 would take a datagram from a proxy's queue for the next client's first.
        return compare(load, paths, comparisons, rounds, lambda: time.sleep(0.3))
    return compare(load, paths, comparisons, rounds)


@contextmanager
def _in_container(stage, peer, lane):
    """On the kind network, where cloud-provider-kind runs its proxies."""
    upstreams = lanes.by_node_port(stage, lane)
    with (
        engine.plain_container() as place,
        peer(place.client().namespace, place.address(), upstreams) as path,
    ):
        yield path


def _portmaps(stage, path):
    """The same path through the ports that the engine publishes."""
    status = stage.launcher.spawn("status", "-o", "json")
    status.wait()
    published = {
        (address, port["port"]): ("127.0.0.1", int(port["portmap"].rpartition(":")[2]))
        for service in json.loads(status.output())["services"]
        for address in service["addresses"]
        for port in service["ports"]
        if port["protocol"] == "TCP" and port.get("portmap")
    }
    return {kind: [published[each] for each in ends] for kind, ends in path.items()}
