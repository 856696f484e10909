"""A real kind cluster on a real, rootful Podman, through its Docker-compatible API."""

import re
from ipaddress import ip_address

import pytest

from harness import cluster, lab, netns
from harness.clients import host
from harness.commands import run
from harness.imitation import served
from harness.manifests import UDP, tcp, udp
from harness.observe import choice, failure, portmaps
from harness.specs import IPS
from harness.wait import wait_for

from .containers import NODE_IMAGE

SCRIPT = lab.CHECKOUT / "netns/podman"


def beside_podman(*command):
    return run(SCRIPT, "run", *command, timeout=600)


def helpers():
    return beside_podman("podman", "ps", "--all", "--quiet", "--filter=label=kindlb.dev/role")


@pytest.fixture(scope="module")
def place(_launcher):
    """The Launcher's options for a kindlb beside Podman."""
    state = lab.state_dir() / "podman"
    socket = state / "run/podman/podman.sock"
    with served("podman", ready=socket):
        namespace = netns.of_process((state / "keeper.pid").read_text().strip())
        yield {"namespace": namespace, "env": {"DOCKER_HOST": f"unix://{socket}"}}
        _launcher.stop_all()


@pytest.fixture(scope="module")
def podman_cluster(place):
    images = lab.built("images", timeout=3600)
    beside_podman("podman", "load", "--input", images / "node.tar")
    kubeconfig = lab.state_dir() / "podman.kubeconfig"
    kubeconfig.unlink(missing_ok=True)
    flags = ["--name=podman", f"--image={NODE_IMAGE}", f"--kubeconfig={kubeconfig}"]
    beside_podman("kind", "create", "cluster", *flags)
    with netns.entered(place["namespace"]):
        created = cluster.Cluster("podman")
        created.backends[0].wait_ready()
    return created


@pytest.fixture
def podman(launcher, place, podman_cluster):
    with netns.entered(place["namespace"]):
        yield podman_cluster
        launcher.stop_all()
        podman_cluster.clean()


@pytest.mark.parametrize(
    ("flags", "mode"),
    [([], ("host", "direct")), (["--forwarder=container"], ("container", "direct"))],
    ids=["host", "container"],
)
def test_an_address_answers(podman, launcher, place, flags, mode):
    kindlb = launcher.serve(*flags, **place)
    address = podman.service(tcp(80), udp(53)).reachable()

    assert host.http(address).node == "podman-control-plane"
    assert host.udp(address).port == UDP
    assert choice(kindlb) == mode
    assert kindlb.stop() == 0
    wait_for(lambda: helpers() == "", "the containers to go")


def test_a_reserved_address_answers_and_no_container_gets_it(podman, launcher, place):
    def from_a_container(*command):
        flags = "--rm", "--network=kind", "--cgroupns=private"
        return beside_podman("podman", "run", *flags, lab.POD_IMAGE, *command)

    def take_turn():
        listing = from_a_container("ip", "-4", "-o", "address", "show", "eth0")
        return ip_address(re.search(r"inet ([\d.]+)", listing)[1])

    beside_podman("podman", "load", "--input", lab.built("images") / "pod.tar")
    kindlb = launcher.serve(**place)
    address = take_turn() + 3
    service = podman.service(annotations={IPS: str(address)})
    assert service.reachable() == str(address)

    assert {take_turn() for _ in range(3)} == {address - 2, address - 1, address + 1}
    assert host.http(str(address)).node == "podman-control-plane"
    assert "podman-control-plane" in from_a_container("curl", "-sm10", f"http://{address}/")
    assert kindlb.stop() == 0
    assert helpers() == ""


def test_portmaps_and_the_lock(podman, launcher, place):
    kindlb = launcher.serve("--access=portmap", **place)
    service = podman.service(tcp(80), udp(53))
    service.reachable()

    assert host.http(*portmaps(service)["80/tcp"]).node == "podman-control-plane"
    assert host.udp(*portmaps(service)["53/udp"]).port == UDP
    assert "another kindlb" in failure(launcher.spawn(**place))[0]
    assert kindlb.stop() == 0
    wait_for(lambda: helpers() == "", "the containers to go")
