"""Each hop of each path is broken in turn. The state must agree with clients, and name it."""

import json
import socket
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import pytest

from harness import ingress
from harness.clients import host
from harness.imitation import imitated
from harness.machine import nft_table
from harness.manifests import OTHER_HTTP, tcp, unique
from harness.observe import helpers
from harness.wait import eventually

from .support.objects import listener, rule
from .support.traffic import get

MODES = ["nodeport", "passthrough", "pod"]
PROXIED = ["Ingress", "Gateway", "HTTPRoute"]
# kindlb itself chooses among the pods of these.
TO_PODS = ["pod", *PROXIED, "TCP Gateway", "TCPRoute"]
ALL = [*MODES[:2], *TO_PODS]
REQUESTS = 12


def status(launcher, machine, place):
    variables = [f"{name}={value}" for name, value in place.get("env", {}).items()]
    return json.loads(machine.run("env", *variables, launcher.binary, "status", "-o", "json"))


class Shop:
    """One app of two pods, behind every kind of owner. Their readiness goes by another port."""

    def __init__(self, api):
        cluster, app = api.cluster, unique("shop")
        self.node = cluster.control_plane
        self.pods = [cluster.pod(app, self.node) for _ in range(2)]
        self.neighbour = cluster.backends[0].client()
        port = tcp(80, OTHER_HTTP)
        self.services = {
            mode: cluster.service(port, app=app, annotations={"kindlb.dev/mode": mode})
            for mode in MODES
        }
        backend, web, plain = (
            api.backend(port, app=app),
            api.gateway(),
            api.gateway(listener("TCP")),
        )
        entry = cluster.ingress(ingress.rule(None, ingress.path("/", backend.name)))
        # Each with its section of the status, and the object whose address it answers on.
        self.objects = {mode: ("services", it, it) for mode, it in self.services.items()} | {
            "Ingress": ("ingresses", entry, entry),
            "Gateway": ("gateways", web, web),
            "HTTPRoute": ("routes", api.route(web, rule(backend)), web),
            "TCP Gateway": ("gateways", plain, plain),
            "TCPRoute": ("routes", api.route(plain, rule(backend), kind="TCPRoute"), plain),
        }

    def addresses(self, family="IPv4"):
        owners = [owner for _, _, owner in self.objects.values()]
        return ", ".join({it.addresses()[family] for it in owners if family in it.addresses()})


@dataclass
class Scene:
    shop: Shop
    launcher: object
    machine: object
    place: dict
    access: str
    runtime: object = None

    def entries(self):
        report = status(self.launcher, self.machine, self.place)
        by_name = {
            it["name"]: it
            for key in ["services", "ingresses", "gateways", "routes"]
            for it in report[key]
        }
        assert all(it.name in by_name for _, it, _ in self.shop.objects.values())
        return {
            kind: (by_name[it.name], by_name[owner.name])
            for kind, (_, it, owner) in self.shop.objects.items()
        }

    def answered(self, owner, client):
        """How many of some requests the app answers."""
        address, port = owner["addresses"][0], 80
        if self.access == "portmap" and client is self.machine:
            portmap = next(it["portmap"] for it in owner["ports"] if it["port"] == 80)
            address, port = portmap.split(":")

        def is_answered(_):
            try:
                return bool(client.http(address, int(port), timeout=2).pod)
            except Exception:
                return False

        with ThreadPoolExecutor(REQUESTS) as pool:
            return sum(pool.map(is_answered, range(REQUESTS)))

    def assert_states(self, expected, client=None):
        """`expected` has the state and some words for each object that is not ready."""

        # The runtime's name for its host has no IPv6 address.
        at_best = dict.fromkeys(PROXIED if self.runtime else [], ("degraded", "not for pods"))

        def said():
            entries = self.entries()
            for kind, (entry, _) in entries.items():
                state, *words = (at_best | expected).get(kind, ["ready"])
                message = entry["message"] or ""
                assert entry["state"] == state, f"{kind} is {entry['state']}: {message}"
                assert all(word in message for word in words), f"{kind} says {message}"
            return entries

        # Behind a NodePort it is chance that leads a probe to one bad pod.
        entries = eventually(said, timeout=120)

        def check(kind):
            (entry, owner), is_hit = entries[kind], kind in expected
            answered = self.answered(owner, client or self.machine)
            if entry["state"] == "failing" or (client and is_hit):
                assert answered == 0, kind
            elif is_hit and kind not in TO_PODS:
                assert 0 < answered < REQUESTS, kind
            else:
                assert answered == REQUESTS, kind

        with ThreadPoolExecutor(len(entries)) as pool:
            list(pool.map(lambda kind: eventually(lambda: check(kind), timeout=20), entries))


def blocking(place, hook, match, verdict="drop"):
    return nft_table(
        place, f"chain c {{ type filter hook {hook} priority raw\n{match} {verdict}\n}}"
    )


@contextmanager
def pods_broken(pods, verdict):
    with ExitStack() as stack:
        for pod in pods:
            stack.enter_context(blocking(pod.client(), "input", f"tcp dport {OTHER_HTTP}", verdict))
        yield


def one_pod(verdict, observed):
    def run(scene):
        pod = scene.shop.pods[0]
        with pods_broken([pod], verdict):
            scene.assert_states(
                dict.fromkeys(ALL, ("degraded", "some connections", "NodePort"))
                | dict.fromkeys(TO_PODS, ("degraded", pod.name, observed, "left out"))
            )

    return run


def all_pods(verdict, *words):
    def run(scene):
        with pods_broken(scene.shop.pods, verdict):
            scene.assert_states(dict.fromkeys(ALL, ("failing", *words)))

    return run


def node_port(scene):
    shop = scene.shop
    number = shop.services["nodeport"].node_port()
    with blocking(shop.node, "prerouting", f"tcp dport {number}"):
        scene.assert_states({"nodeport": ["failing", f"{shop.node.address()}:{number}"]})


def kind_network(scene):
    """Under passthrough kube-proxy serves the pods itself."""
    shop = scene.shop
    with blocking(
        host, "prerouting", f"ip saddr {shop.node.address()} ip daddr {{ {shop.addresses()} }}"
    ):
        hit = [kind for kind in ALL if kind != "passthrough"]
        words = ["degraded", f"from the node {shop.node.address()}"]
        scene.assert_states(dict.fromkeys(hit, words), client=shop.neighbour)


def this_machine(scene):
    shop, machine = scene.shop, scene.machine
    with (
        blocking(machine, "output", f"ip daddr {{ {shop.addresses()} }}"),
        blocking(machine, "output", f"ip6 daddr {{ {shop.addresses('IPv6')} }}"),
    ):
        scene.assert_states(dict.fromkeys(ALL, ("failing", "this machine", "firewall")))


def engines_relay(scene):
    """It accepts each connection, and closes it."""
    published = [it.inspect()["NetworkSettings"]["Ports"].values() for it in helpers("portmap")]
    with scene.runtime.reserving(to[0]["HostPort"] for ports in published for to in ports if to):
        scene.assert_states(dict.fromkeys(ALL, ("failing", "the engine's relay")))


def way_to_the_forwarder(scene):
    (forwarder,) = helpers("forwarder")
    pools = ", ".join(pool.address() for pool in helpers("portmap"))
    with blocking(forwarder, "prerouting", f"ip saddr {{ {pools} }}"):
        scene.assert_states(dict.fromkeys(ALL, ("failing", "no answer from the forwarder")))


RESET = "reject with tcp reset"
BEHIND_THE_FORWARDER: list[Callable] = [
    one_pod(RESET, "refuses connections"),
    one_pod("drop", "does not answer"),
    all_pods(RESET, "refuses connections", "targetPort"),
    all_pods("drop", "does not answer", "NetworkPolicy"),
    node_port,
]
RELAYS = [engines_relay, way_to_the_forwarder]
HOPS = {
    ("host", "direct"): [*BEHIND_THE_FORWARDER, kind_network, this_machine],
    ("container", "direct"): [*BEHIND_THE_FORWARDER, this_machine],
    ("container", "tunnel"): [*BEHIND_THE_FORWARDER, *RELAYS, this_machine],
    ("container", "portmap"): [*BEHIND_THE_FORWARDER, *RELAYS],
}


@pytest.mark.parametrize(("forwarder", "access"), HOPS)
def test_the_state_agrees_with_a_client_whichever_hop_is_broken(api, launcher, forwarder, access):
    launcher.stop_all()
    with ExitStack() as stack:
        scene = Scene(Shop(api), launcher, host, {}, access)
        if access != "direct":
            scene.runtime = stack.enter_context(imitated("desktop"))
            scene.machine = scene.runtime.side()
            scene.place = scene.machine.place
        stack.callback(launcher.reset)
        launcher.serve(f"--forwarder={forwarder}", f"--access={access}", **scene.place)

        scene.assert_states({})
        for break_hop in HOPS[forwarder, access]:
            break_hop(scene)
            scene.assert_states({})


def test_a_full_proxy_fails_until_it_has_room_again(sites, launcher):
    kindlb = launcher.serve(wrapper=["/usr/bin/prlimit", "--nofile=1024"])
    address = sites.addresses()["Ingress"]

    def assert_state(state, *words):
        report = status(launcher, host, {})
        for entry in report["ingresses"] + report["gateways"] + report["routes"]:
            assert entry["state"] == state
            assert all(word in entry["message"] for word in words)

    eventually(lambda: assert_state("ready"))
    with ExitStack() as idle:
        for _ in range(320):
            idle.enter_context(socket.create_connection((address, 80)))
        eventually(lambda: assert_state("failing", "the proxy is full", "ulimit -n"))
        assert get(host, address)[0] == 503
    eventually(lambda: assert_state("ready"))
    assert get(host, address)[0] == 200
    assert 1 <= kindlb.log().count("the proxy is full") <= 3
