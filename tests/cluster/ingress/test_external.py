"""ExternalName backends outside the cluster, and the ports that a node publishes."""

import signal
from contextlib import contextmanager
from pathlib import Path

import pytest

from contract.support.outside import lan_server
from gateway.support.traffic import answer
from harness import cluster, manifests, ufw
from harness.clients import host
from harness.forwarders import USERS, each_forwarder
from harness.imitation import TUNNEL, imitated
from harness.manifests import HTTP
from harness.observe import HOST_PORTS, LOCALHOST
from harness.wait import eventually, wait_for

from .support import guide
from .support.external import PAGE, dev_server, ingress_to, wait_for_answer
from .support.web import Browser

pytestmark = pytest.mark.extended

THIS_MACHINE = "host.docker.internal"


@contextmanager
def name_for(address):
    hosts = Path("/etc/hosts")
    before = hosts.read_text()
    hosts.write_text(f"{before}{address} api.example.test\n")
    try:
        yield "api.example.test"
    finally:
        hosts.write_text(before)


@each_forwarder
def test_a_name_outside_the_kind_network_is_resolved_and_reached(second, kindlb):
    with lan_server() as (server, address), name_for(address) as name:
        ingress = ingress_to(second, name, HTTP)

        assert eventually(lambda: answer(host, ingress.address())).pod == server.name[:12]


@each_forwarder
def test_a_dev_server_is_reached_only_where_a_pod_would_reach_it(second, kindlb):
    with dev_server(host) as everywhere, dev_server(host, LOCALHOST) as on_loopback:
        address = ingress_to(second, THIS_MACHINE, everywhere).address()
        ingress_to(second, THIS_MACHINE, on_loopback, "/private")
        ingress_to(second, "localhost", on_loopback, "/by-name")

        for client in host, second.backends[0].client():
            wait_for_answer(client, address, 200, PAGE)
        wait_for_answer(
            host, address, 503 if "host" in kindlb.arguments else 502, "refuse", "/private"
        )
        wait_for_answer(host, address, 503, "a loopback address", "/by-name")


def test_a_firewall_that_keeps_pods_from_this_machine_keeps_the_proxy_out_too(second, kindlb):
    with dev_server(host) as port, ufw.enabled() as firewall:
        address = ingress_to(second, THIS_MACHINE, port).address()
        wait_for_answer(host, address, 503, "let the firewall admit")

        firewall("allow", "in", "on", second.network.bridge())

        wait_for_answer(host, address, 200, PAGE)


@pytest.mark.parametrize(
    ("name", "side"), [("desktop", "host"), ("orbstack", "host"), ("wsl2-nat", "windows")]
)
def test_on_a_desktop_a_dev_server_on_loopback_is_reached_and_a_loop_ends(
    second, launcher, name, side
):
    launcher.stop_all()
    with imitated(name) as runtime, dev_server(runtime.side(side), LOCALHOST) as port:
        desktop = runtime.side(side)
        launcher.serve(*[TUNNEL] * (name != "orbstack"), **desktop.place)
        address = ingress_to(second, THIS_MACHINE, port).address()
        ingress_to(second, THIS_MACHINE, 8088, "/loop").annotate({HOST_PORTS: "80:8088"})

        wait_for_answer(desktop, address, 200, PAGE)
        wait_for_answer(desktop, address, 508, "keeps coming back", "/loop")
        launcher.reset()


def own_tables(node):
    return [line for line in node.run("nft", "list", "tables").splitlines() if "kindlb" in line]


def test_extra_port_mappings_lead_to_the_ingresses_while_nothing_else_serves_them(
    _clusters, launcher
):
    launcher.stop_all()
    with cluster.temporary("mapped") as mapped:
        (node,) = mapped.nodes
        guide.apply(mapped)

        def wait_until_served(client=host):
            eventually(lambda: guide.assert_answers(client, LOCALHOST))
            assert Browser(LOCALHOST, client).get("https://localhost/foo").status == 200

        for forwarder, user in USERS.items():
            kindlb = launcher.serve("--forwarder", forwarder, user=user)
            wait_until_served()
            assert kindlb.stop() == 0
            wait_for(lambda: not own_tables(node), "kindlb's table to leave the node")

        with imitated("desktop") as runtime:
            launcher.serve(TUNNEL, **runtime.side().place)
            wait_until_served(runtime.side())
            launcher.reset()

        kindlb = launcher.serve()
        wait_until_served()
        with dev_server(node.client(), port=80):
            wait_for_answer(host, LOCALHOST, 200, PAGE)
        wait_until_served()

        controller = manifests.pod("controller", "controller")
        controller["spec"]["containers"][0]["ports"] = [{"containerPort": HTTP, "hostPort": 80}]
        mapped.create(controller)
        wait_for(
            lambda: answer(host, LOCALHOST, "/foo").pod == "controller",
            "the pod's hostPort",
            timeout=180,
        )
        mapped.api.delete("pods", "controller")
        wait_until_served()

        kindlb.stop(signal.SIGKILL)
        wait_for(lambda: not own_tables(node), "kindlb's table to leave the node")
        launcher.reset()
