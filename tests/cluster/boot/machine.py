"""A laptop: a container in which systemd runs a Docker of its own, with a kind cluster."""

import json
import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass

from cli.support.shell import Result
from harness import engine, ingress, lab, manifests
from harness.commands import run
from harness.wait import eventually

UID = 1000
# As after `cargo install`, the user can replace it.
PROGRAM = "/home/dev/kindlb"
# It is not enabled, so that a test says when the engine comes up.
DOCKER_UNIT = """\
[Service]
Type=notify
Environment=PATH={path}
ExecStart={engine}/usr/sbin/dockerd --group=dev
Delegate=yes
KillMode=process
"""
START_SECONDS = 240


@dataclass(frozen=True)
class Machine(engine.Container):
    @classmethod
    @contextmanager
    def created(cls, binary):
        machine, docker, images = cls("laptop"), lab.built("engine"), lab.built("images")
        tools = [docker / "usr/sbin", docker / "usr/bin", lab.built("kubernetes") / "bin"]
        path = os.pathsep.join(map(str, [*tools, "/usr/sbin", "/usr/bin"]))
        run(
            *["docker", "run", "--detach", f"--name={machine.name}", "--network=none"],
            *["--privileged", "--cgroupns=private", "--tty", "--label=lab.local/made-by=test"],
            *["--tmpfs=/run", "--tmpfs=/tmp", "--volume=/var", f"--env=PATH={path}"],
            *[f"--volume={docker.parent}:{docker.parent}:ro", "lab.local/node:1"],
        )
        try:
            eventually(
                lambda: machine.exec("systemctl", "disable", "--now", "kubelet", "containerd")
            )
            machine.exec("useradd", "--create-home", f"--uid={UID}", "dev")
            run("docker", "cp", binary, f"{machine.name}:{PROGRAM}")
            unit = DOCKER_UNIT.format(path=path, engine=docker)
            machine.exec("tee", "/etc/systemd/system/docker.service", stdin=unit)
            machine.exec("systemctl", "start", "docker")
            machine.exec("docker", "load", "--input", images / "node.tar")
            machine.create_cluster()
            yield machine
        finally:
            run("docker", "rm", "--force", "--volumes", machine.name)

    def create_cluster(self):
        config = (lab.CHECKOUT / "netns/clusters/laptop.yaml").read_text()
        create = ["kind", "create", "cluster", "--image=lab.local/node:1", "--config=-"]
        self.exec(*create, stdin=config, timeout=600)
        entry = ingress.manifest(ingress.rule(None, ingress.path("/", "web")), name="web")
        for manifest in (
            manifests.deployment("web"),
            manifests.service(name="web", app="web"),
            entry,
        ):
            self.exec("kubectl", "create", "--filename=-", stdin=json.dumps(manifest))

    def start_engine(self):
        self.exec("systemctl", "start", "docker")

    def reboot(self, how):
        """`how` is "stop" for a shutdown, and "kill" for a power cut."""
        run("docker", how, *(["-t", "90"] if how == "stop" else []), self.name)
        run("docker", "start", self.name)
        eventually(lambda: self.exec("systemctl", "is-active", "multi-user.target"))

    def as_user(self, *arguments):
        return self._kindlb([f"--user={UID}"], arguments)

    def sudo(self, *arguments):
        return self._kindlb([f"--env=SUDO_UID={UID}"], arguments)

    def _kindlb(self, options, arguments):
        command = ["docker", "exec", *options, self.name, PROGRAM, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=2 * START_SECONDS)
        return Result(done.returncode, done.stdout, done.stderr)

    def status(self):
        return json.loads(succeeded(self.as_user("status", "-o", "json")))

    def urls(self):
        """Waits until the Service and the Ingress answer."""
        names = "svc/web", "ingress/web"
        wait = f"--timeout={START_SECONDS}"
        return [succeeded(self.as_user("url", name, wait)).strip() for name in names]

    def answers_at(self, url):
        return "pod" in json.loads(self.exec("curl", "--silent", "--fail", "-m2", url))

    def unit(self, name):
        return self.exec("systemctl", "show", "--value", f"--property={name}", "kindlb").strip()


def succeeded(result):
    assert result.code == 0, result.output + result.log
    return result.output
