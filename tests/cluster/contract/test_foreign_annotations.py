"""Annotations that are meant for other load balancers, and that change what a client gets."""

from harness.clients import host
from harness.manifests import HTTP
from harness.reports import wait_for_warning

AWS = "service.beta.kubernetes.io/aws-load-balancer"
ANNOTATIONS = {
    "loadbalancer.openstack.org/proxy-protocol": "true",
    f"{AWS}-ssl-cert": "arn:aws:acm:eu-west-1:123456789012:certificate/example",
    "lbipam.cilium.io/ips": "192.0.2.1",
    "kube-vip.io/loadbalancerIPs": "192.0.2.2",
}


def test_each_gets_one_warning_and_the_service_is_served(kindlb, main):
    service = main.service(annotations=ANNOTATIONS)

    assert host.http(service.reachable()).port == HTTP

    messages = [wait_for_warning(service, "UnsupportedAnnotation", key) for key in ANNOTATIONS]
    recorded = [(e["message"], e["count"]) for e in service.events() if e["type"] == "Warning"]
    assert sorted(recorded) == sorted((message, 1) for message in messages)
