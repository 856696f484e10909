"""Containers and networks of the engine that DOCKER_HOST names, by default the lab's Docker."""

import json
import os
import re
import socket
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from ipaddress import ip_network
from pathlib import Path
from urllib.parse import urlencode

from . import lab, netns
from .clients import Client
from .commands import run, run_json
from .wait import DEADLINE

IP_VERSION = {"IPv4": 4, "IPv6": 6}


def _get(path):
    """Tests poll the engine, and the docker command would cost a process each time."""
    with closing(HTTPConnection("docker")) as connection:
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(DEADLINE)
        connection.sock.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
        connection.request("GET", path)
        response = connection.getresponse()
        reply = json.load(response)
    assert response.status == 200, f"GET {path}: {response.status} {reply}"
    return reply


def containers(*filters):
    """The names of the containers, running or not, that match `docker ps` filters."""
    wanted = {}
    for key, _, value in (condition.partition("=") for condition in filters):
        wanted.setdefault(key, []).append(value)
    found = _get("/containers/json?" + urlencode({"all": 1, "filters": json.dumps(wanted)}))
    return sorted(name.removeprefix("/") for container in found for name in container["Names"])


@dataclass(frozen=True)
class Container:
    name: str

    def inspect(self):
        return _get(f"/containers/{self.name}/json")

    def address(self, family="IPv4"):
        (network,) = self.inspect()["NetworkSettings"]["Networks"].values()
        return network["IPAddress" if family == "IPv4" else "GlobalIPv6Address"]

    def pid(self):
        """Its first process. A second engine in the lab has a PID namespace of its own."""
        found = self.inspect()
        if os.environ["DOCKER_HOST"] == "unix:///run/docker.sock":
            return found["State"]["Pid"]
        own_hostname = re.compile(rf"/{found['Id']}/\S*hostname /etc/hostname ")
        for mounts in Path("/proc").glob("[0-9]*/mountinfo"):
            with suppress(OSError):
                # After it has copied a file, Podman's own service may have these mounts too.
                status = (mounts.parent / "status").read_text()
                is_first = re.search(r"^NSpid:.*\t1$", status, re.MULTILINE)
                if is_first and own_hostname.search(mounts.read_text()):
                    return mounts.parent.name
        raise AssertionError(f"the container {self.name} has no process")

    def client(self):
        return Client(netns.of_process(self.pid()))

    def run(self, *command, **options):
        """Runs one of its own programs, for less than `exec` costs.

        The machine's `nft` may be too old to read what the container's has written.
        """
        return run("nsenter", "--target", self.pid(), "--mount", "--net", *command, **options)

    def exec(self, *command, **options):
        return run("docker", "exec", "-i", self.name, *command, **options)


@dataclass(frozen=True)
class Network:
    name: str

    def inspect(self):
        return _get(f"/networks/{self.name}")

    def bridge(self):
        return "br-" + self.inspect()["Id"][:12]

    def bridge_ports(self):
        links = run_json("ip", "-json", "link", "show", "master", self.bridge())
        return [link["ifname"] for link in links]

    def subnet(self, family="IPv4"):
        subnets = [ip_network(entry["Subnet"]) for entry in self.inspect()["IPAM"]["Config"]]
        return next(subnet for subnet in subnets if subnet.version == IP_VERSION[family])

    def gateway(self, family="IPv4"):
        return str(self.subnet(family)[1])


@contextmanager
def plain_container(*flags, network="kind"):
    """A container that is no node. It runs the pods' server, which names it as the pod."""
    command = ["docker", "create", "--label=lab.local/made-by=test", f"--network={network}"]
    # Docker's client sends 0 for no limit, and Podman 5 then allows one process.
    container = Container(run(*command, "--pids-limit=-1", *flags, lab.POD_IMAGE).strip())
    try:
        run("docker", "start", container.name)
        yield container
    finally:
        run("docker", "rm", "--force", container.name)


def remove_plain_containers():
    for name in containers("label=lab.local/made-by=test"):
        run("docker", "rm", "--force", name)


@contextmanager
def network(name, *flags):
    run("docker", "network", "create", *flags, name)
    try:
        yield Network(name)
    finally:
        run("docker", "network", "rm", name)
