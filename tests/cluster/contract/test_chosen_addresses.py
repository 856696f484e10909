"""A Service gets the address that it asks for, or none."""

import pytest

from harness.clients import host
from harness.manifests import DUAL_STACK, HTTP, OTHER_HTTP, UDP, tcp, udp
from harness.reports import assert_pending, reachable_addresses, wait_for_warning
from harness.specs import FAMILIES, IPS, LOCAL, MODE, free_address
from harness.wait import wait_for

from .support.traffic import names, wait_until_refused

pytestmark = pytest.mark.usefixtures("kindlb")

METALLB, OLD_METALLB = "metallb.io", "metallb.universe.tf"


def sharing(address, key="key", prefix=METALLB):
    annotations = {f"{prefix}/loadBalancerIPs": address, f"{prefix}/allow-shared-ip": key}
    return {"annotations": annotations}


def test_every_way_to_ask_gives_that_address(main):
    wanted = {}
    for key in IPS, f"{METALLB}/loadBalancerIPs", f"{OLD_METALLB}/loadBalancerIPs":
        pair = [free_address(main.network, family) for family in FAMILIES]
        wanted[main.service(annotations={key: ",".join(pair)}, **DUAL_STACK)] = pair
    # Far from the pool: any free address of the subnet will do.
    low = str(main.network.subnet()[1000])
    wanted[main.service(loadBalancerIP=low)] = [low]

    for service, addresses in wanted.items():
        service.reachable()
        assert list(service.addresses().values()) == addresses
        for address in addresses:
            assert host.http(address).pod in names(main.backends)


def test_metallbs_newer_prefix_wins(main):
    new, old = free_address(main.network), free_address(main.network)
    annotations = {f"{METALLB}/loadBalancerIPs": new, f"{OLD_METALLB}/loadBalancerIPs": old}

    assert main.service(annotations=annotations).address() == new


def test_a_request_that_cannot_be_met_leaves_the_service_pending(main, second):
    holder, node = second.service(), main.workers[0]
    free, other = free_address(main.network), free_address(main.network)
    causes = {
        holder.address(): f"the Service second/default/{holder.name}",
        node.address(): f"the container {node.name}",
        main.network.gateway(): "the gateway",
        "203.0.113.9": "outside the network kind",
        "172.18.300.1": "not an IP address",
        f"{free},{other}": "one address per family",
        free_address(main.network, "IPv6"): "ipFamilies has no IPv6",
    }
    services = {value: main.service(annotations={IPS: value}) for value in causes}
    torn = main.service(annotations={IPS: free}, loadBalancerIP=other)
    half = main.service(annotations={IPS: f"{free},2001:db8::9"}, **DUAL_STACK)

    for value, service in services.items():
        assert_pending(service, *value.split(","), causes[value])
    assert_pending(torn, IPS, "spec.loadBalancerIP")
    assert_pending(half, "2001:db8::9")

    address = holder.address()
    holder.delete()
    assert services[address].reachable() == address
    assert host.http(address).pod in names(main.backends)


def test_a_live_service_moves_to_a_new_request_but_not_to_a_bad_one(main):
    service = main.service(**DUAL_STACK)
    old = reachable_addresses(service)

    for request, cause in ("172.18.0", "not an IP address"), (main.nodes[0].address(), "keeps"):
        service.annotate({IPS: request})
        wait_for_warning(service, "AllocationFailed", request, cause)
        assert reachable_addresses(service) == old
        assert host.http(old[0]).port == HTTP

    new = free_address(main.network)
    service.annotate({IPS: new})
    wait_for(lambda: service.address() == new, "the Service to move")
    assert reachable_addresses(service) == [new, old[1]]
    assert host.http(new).port == HTTP


def test_services_share_an_address_across_prefixes_and_modes(main):
    address = free_address(main.network)
    web = main.service(tcp(80), udp(53), **sharing(address))
    other = sharing(address, prefix=OLD_METALLB)
    other["annotations"][MODE] = "passthrough"
    admin = main.service(tcp(81, OTHER_HTTP), **other)

    assert web.reachable() == admin.reachable() == address
    assert host.http(address, 80).port == HTTP
    assert host.udp(address, 53).port == UDP
    assert host.http(address, 81).port == OTHER_HTTP

    web.delete()
    wait_until_refused(address)
    assert host.http(address, 81).port == OTHER_HTTP


def test_sharing_is_refused_on_metallbs_terms(main, second):
    address = free_address(main.network)
    holder = main.service(tcp(80), **sharing(address))
    holder.address()

    refused = {
        "uses port 80": main.service(tcp(80), **sharing(address)),
        "another allow-shared-ip key": main.service(tcp(81), **sharing(address, "other")),
        "give both the same": main.service(tcp(82), loadBalancerIP=address),
        "externalTrafficPolicy": main.service(tcp(83), **sharing(address) | LOCAL),
        "different clusters": second.service(tcp(84), **sharing(address)),
    }

    for cause, service in refused.items():
        assert_pending(service, holder.name, cause)
