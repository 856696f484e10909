"""The real engines of netns/, by the step that tests each."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from unittest import mock

from . import lab, netns
from .commands import run
from .imitation import served
from .wait import eventually, wait_for

CLUSTER = "laptop"
# The user who runs a rootless engine.
UID = 4242


@dataclass(frozen=True)
class Rig:
    script: str
    arguments: tuple[str, ...]
    client: str
    socket_name: str
    runs_windows: bool = False

    @property
    def state(self):
        return lab.state_dir() / self.script

    @property
    def socket(self):
        return self.state / self.socket_name

    @property
    def is_rootless(self):
        return self.script == "rootless"

    def desktop(self):
        """The network namespace in which a user would run kindlb."""
        return netns.of_process((self.state / "keeper.pid").read_text().strip())

    def run(self, *command):
        return run(lab.CHECKOUT / "netns" / self.script, "run", *command, timeout=900)

    @contextmanager
    def running(self, launcher):
        """Meanwhile `host` is the desktop, and DOCKER_HOST its engine, which has a cluster."""
        with (
            served(self.script, *self.arguments, ready=self.socket),
            mock.patch.dict(os.environ, DOCKER_HOST=f"unix://{self.socket}"),
        ):
            eventually(lambda: run("docker", "version"))
            self.create_cluster()
            with netns.entered(self.desktop()):
                try:
                    yield self
                finally:
                    launcher.stop_all()

    def restart(self, node):
        """Ends the engine and its containers, and then starts it and the node again."""
        addresses = [f"--ip={node.address()}", f"--ip6={node.address('IPv6')}"]
        run("docker", "kill", *run("docker", "ps", "--quiet").split())
        self.run("pkill", "--exact", "dockerd" if self.client == "docker" else "podman")
        wait_for(lambda: not self.answers(), "the engine to end")
        wait_for(self.answers, "the engine to start")
        # Podman would give it the next address in turn, which the lab's nodes cannot follow.
        if self.client == "podman":
            self.run("podman", "network", "disconnect", "kind", node.name)
            self.run("podman", "network", "connect", *addresses, "kind", node.name)
        run("docker", "start", node.name)

    def answers(self):
        return subprocess.run(["docker", "version"], capture_output=True).returncode == 0

    def create_cluster(self):
        images = lab.built("images")
        for image in "node.tar", "pod.tar":
            self.run(self.client, "load", "--input", images / image)
        kubeconfig = lab.state_dir() / f"{CLUSTER}.kubeconfig"
        kubeconfig.unlink(missing_ok=True)
        config = lab.CHECKOUT / f"netns/clusters/{CLUSTER}.yaml"
        flags = [f"--name={CLUSTER}", f"--config={config}", f"--kubeconfig={kubeconfig}"]
        self.run("kind", "create", "cluster", "--image=lab.local/node:1", *flags)


RIGS = {
    "rootless-podman": Rig("rootless", ("podman",), "podman", f"run/user/{UID}/podman/podman.sock"),
    "rootless-docker": Rig("rootless", ("docker",), "docker", f"run/user/{UID}/docker.sock"),
    "podman-machine": Rig("machine", (), "podman", "api.sock"),
    "wine": Rig("machine", (), "podman", "api.sock", runs_windows=True),
}
