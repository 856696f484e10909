"""A cluster whose kubelets wait for a cloud provider, and whose nodes have nothing on 10256."""

import pytest

from harness import cluster
from harness.clients import host
from harness.commands import run
from harness.forwarders import USERS
from harness.specs import free_address
from harness.wait import eventually

from .support.faults import KUBE_PROXY_HEALTH_PORT
from .support.traffic import outcome, wait_for_nodes

UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"


def taints(node):
    return [taint["key"] for taint in node["spec"].get("taints", [])]


def assert_initialised(external, container):
    node = external.api.get("nodes", container.name)
    assert UNINITIALIZED not in taints(node)
    assert node["spec"].get("providerID") == f"kind://docker/external/{container.name}"
    assert node["metadata"]["labels"].get(INSTANCE_TYPE) == "kind-node"
    # The container has an IPv6 address too, which an IPv4 cluster must not get.
    assert node["status"]["addresses"] == [
        {"type": "InternalIP", "address": container.address()},
        {"type": "Hostname", "address": container.name},
    ]


def assert_left_alone(other):
    for node in other.api.list("nodes"):
        assert INSTANCE_TYPE not in node["metadata"]["labels"]
        assert "kindlb" not in [entry["manager"] for entry in node["metadata"]["managedFields"]]


@pytest.mark.extended
def test_nodes_are_initialised_and_served_until_they_stop(second, launcher):
    # First, so that kindlb is at work on the cluster well before the worker joins it.
    launcher.serve("--forwarder=host")
    with cluster.temporary("external") as external:
        control_plane, worker = external.nodes
        for node in external.nodes:
            eventually(lambda node=node: assert_initialised(external, node))
        assert "lab.local/kept" in taints(external.api.get("nodes", worker.name))
        assert_left_alone(second)

        stale = [{"type": "InternalIP", "address": free_address(external.network)}]
        external.api.patch("nodes", f"{worker.name}/status", {"status": {"addresses": stale}})
        eventually(lambda: assert_initialised(external, worker))

        for node in external.nodes:
            assert outcome(host.connect, node.address(), KUBE_PROXY_HEALTH_PORT) == "refused"
        external.include_in_load_balancers(control_plane)
        service = external.service()
        for forwarder, user in USERS.items():
            launcher.serve("--forwarder", forwarder, user=user)
            wait_for_nodes(external, service.reachable(), external.nodes)

        # The API goes on calling the worker ready for most of a minute.
        survivor = external.pod("survivor", control_plane)
        service.patch(selector={"app": "survivor"})
        wait_for_nodes(external, service.reachable(), external.nodes)
        run("docker", "kill", worker.name)
        wait_for_nodes(external, service.address(), [control_plane])
        assert host.http(service.address()).pod == survivor.name
