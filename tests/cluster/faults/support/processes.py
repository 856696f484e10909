"""Faults of the lab's own processes: its engine, and the programs in its nodes."""

import json
import os
import signal
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import engine, lab
from harness.commands import run
from harness.wait import wait_for


def engine_pid():
    return int(Path("/run/docker.pid").read_text())


def api_server_pid(cluster):
    return pid_in(cluster.control_plane, "kube-apiserver")


def pid_in(node, program):
    """Every process of the lab shows in its /proc, and a node's share its network namespace."""
    namespace = node.client().namespace.readlink()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            is_program = (process / "comm").read_text() == f"{program}\n"
            if is_program and (process / "ns/net").readlink() == namespace:
                return int(process.name)
    raise AssertionError(f"{node.name} runs no {program}")


def wait_for_api_server(cluster):
    wait_for(cluster.api.is_ready, f"the API server of {cluster.name}", timeout=240)


@contextmanager
def frozen(pid):
    """Its connections stay open, and nothing answers on them."""
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def recorded_calls(container, program):
    """Yields a function that returns the arguments of each run of a container's program so far."""
    path = container.run("bash", "-c", 'command -v "$0"', program).strip()
    install = """
        cp "$0" "$0.real" && touch "$0.calls"
        printf '%s\\n' '#!/bin/sh' 'echo "$*" >>"$0.calls"' 'exec "$0.real" "$@"' >"$0.new"
        chmod +x "$0.new" && mv "$0.new" "$0"
    """
    container.run("bash", "-ec", install, path)
    try:
        yield lambda: container.run("cat", f"{path}.calls").splitlines()
    finally:
        container.run("mv", f"{path}.real", path)


@contextmanager
def engine_stopped():
    """With live-restore, so that the shared clusters need not boot again."""
    _set_live_restore(True)
    try:
        lab.command("stop-engine")
        yield
    finally:
        lab.command("start-engine")
        _set_live_restore(False)
        for node in engine.containers("label=io.x-k8s.kind.role", "status=running"):
            run("docker", "exec", node, "expose-resolver")


def _set_live_restore(is_on):
    def is_set():
        return json.loads(run("docker", "info", "--format={{.LiveRestoreEnabled}}")) == is_on

    (lab.state_dir() / "daemon.json").write_text(json.dumps({"live-restore": is_on}))
    os.kill(engine_pid(), signal.SIGHUP)
    wait_for(is_set, "the engine to read its configuration")
