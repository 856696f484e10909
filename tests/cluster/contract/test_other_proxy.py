"""Services whose NodePorts are not kube-proxy's, as those of Cilium's Ingress and Gateway."""

from harness.machine import nft_table
from harness.manifests import HTTP, endpoint_slice
from harness.specs import CLUSTER, LOCAL

from .support.endpoints import READY, pod_address
from .support.traffic import wait_for_pods


def add_placeholder(cluster, service):
    """Its port has no name, so it matches none of the Service's, and its endpoint has no node."""
    endpoints = [{"addresses": ["192.0.2.1"], "conditions": READY}]
    cluster.create(endpoint_slice(service.name, [{"protocol": "TCP", "port": 9999}], endpoints))


def answering(node, pod, ports):
    """The node sends these ports to the pod before kube-proxy's rules see them."""
    chain = f"""chain proxy {{
        type nat hook prerouting priority -150
        ip daddr {node.address()} tcp dport {{ {", ".join(map(str, ports))} }} \
            dnat ip to {pod_address(pod)}:{HTTP}
    }}"""
    return nft_table(node, chain)


def test_without_a_selector_the_node_port_and_the_health_port_decide(kindlb, main):
    anywhere = [main.service(selector=None, **CLUSTER) for _ in range(2)]
    local = [main.service(selector=None, **LOCAL) for _ in range(2)]
    # The other Service of each policy has no slice at all.
    for service in anywhere[0], local[0]:
        add_placeholder(main, service)
    node_ports = [service.node_port() for service in anywhere + local]
    health_ports = [service.get()["spec"]["healthCheckNodePort"] for service in local]

    # On the second node the health ports stay with kube-proxy, which reports no endpoint.
    with (
        answering(main.workers[0], main.backends[0], node_ports + health_ports),
        answering(main.workers[1], main.backends[1], node_ports),
    ):
        for service in anywhere:
            wait_for_pods(service.reachable(), main.backends)
        for service in local:
            wait_for_pods(service.reachable(), main.backends[:1])
