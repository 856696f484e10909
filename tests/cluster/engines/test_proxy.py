"""An Ingress and a Gateway, from this machine and from a pod."""

import pytest

from gateway.support.objects import rule
from gateway.support.traffic import answer
from harness import ingress
from harness.clients import assert_refused, host
from harness.imitation import TUNNEL
from harness.observe import LOCALHOST
from harness.reports import wait_for_warning
from harness.specs import FAMILIES
from harness.wait import eventually, wait_for
from ingress.support.external import PAGE, dev_server, ingress_to, wait_for_answer
from names.support.dns import CoreDns

from .marks import by_link, by_tunnel, on_rootless, only_on

# The cluster's `extraPortMappings` publish the node's port 80 here.
MAPPED_PORT = 18080


@pytest.fixture
def sites(api, laptop, kindlb):
    """The Gateway and the Ingress by their section of the status, once both have addresses."""
    gateway, backend = api.gateway(), api.backend()
    api.route(gateway, rule(backend))
    entry = laptop.ingress(ingress.rule(None, ingress.path("/", backend.name)))
    gateway.programmed()
    entry.address()
    return {"gateways": gateway, "ingresses": entry}


def test_they_answer_this_machine_in_both_families(sites, pod):
    for site in sites.values():
        for address in map(site.addresses().get, FAMILIES):
            assert eventually(lambda address=address: answer(host, address)).pod == pod.name
            assert host.http(address, body=bytes(500_000)).received == 500_000


@only_on("podman-machine", "wine")
def test_they_answer_a_pod_over_ipv4_and_warn_of_ipv6(sites, pod):
    for site in sites.values():
        ipv4, ipv6 = map(site.addresses().get, FAMILIES)
        assert eventually(lambda ipv4=ipv4: answer(pod.client(), ipv4)).pod == pod.name
        assert ipv4 not in wait_for_warning(site, "NoWayBack", ipv6)


@on_rootless
@by_link
def test_they_answer_a_pod_in_both_families(sites, pod, shell):
    for site in sites.values():
        for address in map(site.addresses().get, FAMILIES):
            assert eventually(lambda a=address: answer(pod.client(), a)).pod == pod.name
    shell.succeed("wait", "--strict")


@on_rootless
@by_tunnel
def test_a_pod_is_refused_and_the_state_says_why(sites, pod, shell):
    def check_state(section, site):
        (entry,) = (entry for entry in shell.status()[section] if entry["name"] == site.name)
        assert (entry["state"], entry["reason"]) == ("degraded", "NoWayBack"), entry
        return entry["message"]

    for section, site in sites.items():
        state = eventually(lambda section=section, site=site: check_state(section, site))
        for message in state, wait_for_warning(site, "NoWayBack"):
            assert "not for pods and containers, because a rootless engine" in message
            assert "firewall" not in message
        for address in site.addresses().values():
            assert_refused(pod.client().http, address)


@only_on("podman-machine", "wine")
def test_a_dev_server_on_loopback_answers_at_a_port_that_the_node_publishes(laptop, kindlb):
    with dev_server(host, LOCALHOST) as port:
        ingress_to(laptop, "host.containers.internal", port)

        wait_for_answer(host, LOCALHOST, 200, PAGE, port=MAPPED_PORT)


@on_rootless
@by_link
def test_a_port_that_the_node_publishes_leads_to_the_ingress(sites, pod):
    assert eventually(lambda: answer(host, LOCALHOST, port=MAPPED_PORT)).pod == pod.name


@on_rootless
def test_a_dev_server_is_reached_as_far_as_the_engine_lets_containers_reach_it(
    laptop, kindlb, real_engine
):
    with dev_server(host) as port:
        address = ingress_to(laptop, "host.containers.internal", port).address()

        if real_engine.client == "podman":
            wait_for_answer(host, address, 200, PAGE)
        else:
            wait_for_answer(host, address, 503, "no address for this machine")


def test_a_pod_resolves_a_wildcard(laptop, launcher, flags, shell):
    coredns = CoreDns(laptop)
    before = coredns.corefile()
    kindlb = launcher.serve("--dns", *flags)
    service = laptop.service(annotations={"external-dns.kubernetes.io/hostname": "*.shop.test"})
    address = service.reachable()

    if TUNNEL in flags:
        (warning,) = wait_for(lambda: shell.status()["clusters"][0]["warnings"], "a warning")
        assert "no way to this machine" in warning
    else:
        coredns.wait_for("pr-17.shop.test", address)
    assert kindlb.stop() == 0
    assert coredns.corefile() == before
