"""The topologies of netns/runtime."""

import os
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import lab
from .clients import Client
from .wait import DEADLINE, wait_for

# The address of the lan, and that of a runtime's first side on it.
ROUTER, LAN_ADDRESS = "10.77.0.1", "10.77.0.10"

# Saves the seconds that the probe takes to time out, where the choice is not what is tested.
TUNNEL = "--access=tunnel"


@dataclass(frozen=True)
class Side(Client):
    """A desktop: a place to connect from, and to run kindlb."""

    docker_host: str

    @property
    def place(self):
        """The Launcher's options for a kindlb that runs here."""
        return {"namespace": self.namespace, "env": {"DOCKER_HOST": self.docker_host}}

    def docker(self, *arguments):
        """Runs the docker command through the runtime's own socket."""
        return self.run("docker", "--host", self.docker_host, *arguments)

    def aliases(self):
        lines = self.run("ip", "-oneline", "address", "show", "dev", "lo").splitlines()
        return {line.split()[3].partition("/")[0] for line in lines} - {"127.0.0.1", "::1"}

    @contextmanager
    def holding(self, address):
        """Gives the network card a further address, written with its prefix length."""
        self.run("ip", "address", "add", address, "dev", "eth0")
        try:
            yield
        finally:
            self.run("ip", "address", "delete", address, "dev", "eth0")


@dataclass(frozen=True)
class Runtime:
    name: str

    @property
    def folder(self):
        return lab.state_dir() / "runtimes" / self.name

    def side(self, name="host"):
        return Side(Path(f"/run/netns/{self.name}-{name}"), (self.folder / "address").read_text())

    @contextmanager
    def reserving(self, ports):
        """These published ports never answer, and their connections end."""
        self._write("reserved", "".join(f"{port}\n" for port in ports))
        try:
            yield
        finally:
            self._write("reserved", "")

    def losing_a_port(self):
        """Docker Desktop never lists the first port of a container that starts meanwhile."""
        return self._switched_on("unlisted")

    def stalling_starts(self):
        """A request to start a container waits until this ends."""
        return self._switched_on("stalled")

    def let_start(self, *containers):
        """Exempts just these from `stalling_starts`."""
        self._write("stalled", "".join(f"{it.name} {it.inspect()['Id']}\n" for it in containers))

    def without_a_name_for_its_host(self):
        """Meanwhile containers cannot resolve host.docker.internal."""
        return self._switched_on("nameless")

    def fall_asleep(self, seconds_to_wake):
        """The next request wakes the engine, and none is answered until it is awake."""
        self._write("asleep", str(seconds_to_wake))

    def requests(self):
        """All that the engine has been asked through this runtime, such as "GET /info"."""
        return (self.folder / "requests").read_text().splitlines()

    @contextmanager
    def _switched_on(self, name):
        self._write(name, "")
        try:
            yield
        finally:
            (self.folder / name).unlink()

    def _write(self, name, text):
        """The runtime must never read half a file."""
        draft = self.folder / f"{name}.new"
        draft.write_text(text)
        draft.replace(self.folder / name)


@contextmanager
def served(script, *arguments, ready, env=None):
    """Keeps a server of netns/ running. It is up once the file `ready` exists."""
    ready.unlink(missing_ok=True)
    command = [lab.CHECKOUT / "netns" / script, "serve", *arguments]
    process = subprocess.Popen(command, env=os.environ | (env or {}))
    try:
        # The first start may have to fill the cache.
        wait_for(lambda: ready.exists() or process.poll() is not None, script, timeout=600)
        assert process.poll() is None, f"netns/{script} did not start"
        yield
        assert process.poll() is None, f"netns/{script} ended by itself"
    finally:
        process.terminate()
        process.wait(DEADLINE)


@contextmanager
def imitated(name, engine=None):
    """`engine` is the DOCKER_HOST of another engine than the lab's."""
    runtime = Runtime(name)
    env = {"DOCKER_HOST": engine} if engine else {}
    with served("runtime", name, ready=runtime.folder / "address", env=env):
        yield runtime
