"""Tunnels and the link, on the real engines that a laptop has.

Each part has one pod on one node. The peer is HAProxy in TCP mode, before the published port of an
Envoy that dials the NodePort. The link and the tunnel take turns, with a restart of kindlb between.
Inside these engines br_netfilter is on. The 1,000 endpoints are addresses that no pod has.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from ipaddress import ip_network
from pathlib import Path

from harness import cluster, engine, ingress, manifests, netns
from harness.imitation import TUNNEL as TUNNEL_FLAG
from harness.observe import helpers, portmaps
from harness.rigs import CLUSTER, RIGS
from harness.wait import eventually, wait_for

from . import lanes, peers, servers
from .figures import Figure, Target
from .lanes import HTTP, IPERF3
from .loads import CONNECTIONS, DOWNLOAD, PACKETS, REQUESTS, UPLOAD
from .observe import Addresses, first_byte, node_port, web_service
from .rounds import Comparison, compare

TUNNEL, LINK, PORTMAP = "tunnel", "link", "its portmap, with no relay"
PEER = "HAProxy before the published port of an Envoy"
LEAST_OF_PEER = {REQUESTS: 1.3, CONNECTIONS: 1.3, UPLOAD: 1, DOWNLOAD: 1}
# Envoy's listeners for HTTP and iperf3.
ENVOY_PORTS = [22_000, 22_001]
ENDPOINTS = 1000


def on(name):
    """The part for one rig."""

    def part(stage):
        with RIGS[name].running(stage.launcher) as rig:
            laptop = cluster.Cluster(CLUSTER)
            for pod in servers.start(laptop, stage.tools / "server.tar"):
                pod.wait_ready()
            stage.launcher.serve(TUNNEL_FLAG)
            for measure in _tunnel, _new_service, _many_endpoints, *[_link] * rig.is_rootless:
                for figure in measure(stage, laptop, rig):
                    figure.measure += f", on {name}"
                    yield figure
                laptop.clean()

    return part


def _service(laptop, lane, **options):
    ports = [manifests.tcp(HTTP, HTTP + lane), manifests.tcp(IPERF3, IPERF3 + lane)]
    return laptop.service(*ports, manifests.udp(IPERF3, IPERF3 + lane), app=servers.APP, **options)


def _path(locate):
    return {"http": [locate(HTTP)], "iperf3": [locate(IPERF3)]}


def _tunnel(stage, laptop, rig):
    services = _service(laptop, 0), _service(laptop, 1)
    address, _ = (service.reachable() for service in services)
    published = portmaps(services[1])
    paths = {
        TUNNEL: _path(lambda port: (address, port)),
        PORTMAP: _path(lambda port: published[f"{port}/tcp"]),
    }
    # iperf3 needs one number for TCP and UDP.
    tcp, udp = (published[f"{IPERF3}/{protocol}"][1] for protocol in ("tcp", "udp"))
    with _peer(laptop) as paths[PEER], lanes.output_rules(f"udp dport {tcp} redirect to :{udp}"):
        for load in *LEAST_OF_PEER, PACKETS:
            stage.wait_until_quiet()
            comparisons = [Comparison(TUNNEL, PORTMAP, Target(least=0.9))]
            if load in LEAST_OF_PEER:
                target = None if rig.is_rootless else Target(least=LEAST_OF_PEER[load])
                comparisons.append(Comparison(TUNNEL, PEER, target))
            # What a relay has queued must not count for the next run.
            yield from compare(load, paths, comparisons, stage.rounds, lambda: time.sleep(0.3))


@contextmanager
def _peer(laptop):
    """Has the shape of cloud-provider-kind's tunnel."""
    service, node = _service(laptop, 2, type="NodePort"), laptop.control_plane.address()
    upstreams = _path(lambda port: (node, service.node_port(port)))
    with engine.plain_container(*(f"--publish=127.0.0.1::{port}" for port in ENVOY_PORTS)) as place:
        bindings = place.inspect()["NetworkSettings"]["Ports"]
        outside = [int(bindings[f"{port}/tcp"][0]["HostPort"]) for port in ENVOY_PORTS]
        published = _path(lambda port: ("127.0.0.1", outside[port == IPERF3]))
        with (
            peers.envoy(place.client().namespace, place.address(), upstreams),
            peers.haproxy(Path("/proc/thread-self/ns/net"), "127.0.0.1", published) as path,
        ):
            yield path


def _link(stage, laptop, _):
    """One kindlb has one access, so they take turns."""
    service = _service(laptop, 3)
    figures = {
        load: Figure(load.measure, load.unit, LINK, against=TUNNEL, target=Target(least=2.5))
        for load in (REQUESTS, CONNECTIONS)
    }

    def one_round(_):
        for flags in [], [TUNNEL_FLAG]:
            stage.launcher.serve(*flags)
            path = _path(lambda port: (service.reachable(), port))
            stage.wait_until_quiet()
            for load, figure in figures.items():
                (figure.reference if flags else figure.values).append(load.over(path))

    return stage.rounds.repeat(one_round, list(figures.values()))


def _new_service(stage, laptop, _):
    measure = "a new Service's first byte, after its NodePort's"
    figure = Figure(measure, "ms", TUNNEL, target=Target(most=100))
    node = laptop.control_plane
    inside, address = node.client().namespace, node.address()

    def by_node_port(port):
        with netns.entered(inside):
            return first_byte(address, port)

    def one_round(_):
        stage.wait_until_quiet()
        created = laptop.create(web_service())
        direct = pool.submit(by_node_port, node_port(created))
        figure.values.append((first_byte(addresses.of(created), 80) - direct.result()) * 1000)
        laptop.clean()

    with Addresses(laptop.api) as addresses, ThreadPoolExecutor() as pool:
        return stage.rounds.repeat(one_round, [figure])


def _many_endpoints(stage, laptop, _):
    """What the engine and kindlb gain for one backend of an Ingress."""
    stage.launcher.serve(TUNNEL_FLAG)
    stage.wait_until_quiet()
    before = _processes_and_descriptors()
    service = laptop.service(selector=None, type="ClusterIP")
    pods = ip_network(laptop.api.get("nodes", laptop.control_plane.name)["spec"]["podCIDR"])
    listed = [
        {"addresses": [str(pods[0] + 4096 + number)], "nodeName": laptop.control_plane.name}
        for number in range(ENDPOINTS)
    ]
    ports = [{"name": service.get()["spec"]["ports"][0]["name"], "port": HTTP}]
    laptop.create(manifests.endpoint_slice(service.name, ports, listed))
    eventually(laptop.ingress(ingress.rule(None, ingress.path("/", service.name))).address)
    wait_for(lambda: len(helpers("portmap")) > 1, "more slots")
    stage.wait_until_quiet()
    for what, old, new in zip(
        ("processes", "descriptors"), before, _processes_and_descriptors(), strict=True
    ):
        yield Figure(
            f"further {what} for {ENDPOINTS:,} endpoints behind the proxy", "", TUNNEL, [new - old]
        )


def _processes_and_descriptors():
    """Of the whole lab."""
    counts = []
    for folder in Path("/proc").glob("[0-9]*/fd"):
        with suppress(OSError):
            counts.append(len(list(folder.iterdir())))
    return len(counts), sum(counts)
