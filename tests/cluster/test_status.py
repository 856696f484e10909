"""What kindlb writes to the Kubernetes API."""

import pytest

from harness.clients import host
from harness.manifests import DUAL_STACK, tcp, udp
from harness.service import FINALIZER
from harness.wait import wait_for

pytestmark = pytest.mark.usefixtures("kindlb")


def test_the_status_has_each_family_with_its_mode_and_ports(main):
    service = main.service(tcp(80), udp(53), **DUAL_STACK)
    addresses = [service.address("IPv4"), service.address("IPv6")]

    ports = [{"port": 80, "protocol": "TCP"}, {"port": 53, "protocol": "UDP"}]
    assert service.ingress() == [{"ip": ip, "ipMode": "Proxy", "ports": ports} for ip in addresses]
    assert service.finalizers() == [FINALIZER]


def test_the_standard_events_tell_a_services_life(main):
    service = main.service()
    assert service.event("EnsuringLoadBalancer")["type"] == "Normal"
    assert service.event("EnsuredLoadBalancer")["type"] == "Normal"

    with main.excluded_from_load_balancers(main.workers[0]):
        assert service.event("UpdatedLoadBalancer")["type"] == "Normal"

    service.delete()
    assert service.event("DeletingLoadBalancer")["type"] == "Normal"
    assert service.event("DeletedLoadBalancer")["type"] == "Normal"


def test_a_service_is_served_only_while_its_type_is_load_balancer(main):
    service = main.service(type="ClusterIP")
    # Once a later Service is served, kindlb has seen this one.
    main.service().address()
    assert (service.ingress(), service.finalizers(), service.events()) == ([], [], [])

    service.patch(type="LoadBalancer")
    assert host.http(service.reachable()).node.startswith("main-")

    service.patch(type="ClusterIP")
    wait_for(lambda: not service.finalizers(), "the finalizer to go")
    assert service.ingress() == []
