"""An Ingress and a Gateway, from this machine and from a pod."""

import pytest

from gateway.support.objects import rule
from gateway.support.traffic import answer
from harness import ingress
from harness.clients import assert_refused, host
from harness.reports import wait_for_warning
from harness.specs import FAMILIES
from harness.wait import eventually

from .marks import by_link, by_tunnel, on_rootless, only_on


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
