"""kindlb in a container, and containers that only look like kind's nodes."""

import os
import re
import shutil
from contextlib import contextmanager

from harness import engine, lab
from harness.commands import run

NODE_IMAGE = "lab.local/node:1"
TEST_LABEL = "--label=lab.local/made-by=test"


def in_container(launcher, network, docker_host=None):
    """The Launcher's options for a kindlb that has the engine's socket and no added capability."""
    socket = (docker_host or os.environ["DOCKER_HOST"]).removeprefix("unix://")
    # It was linked against the machine's libraries, which may be newer than the image's.
    files = [launcher.binary, *re.findall(r"/\S+", run("ldd", launcher.binary))]
    command = [shutil.which("docker"), "run", "--rm", TEST_LABEL, f"--network={network}"]
    mounts = [f"--volume={file}:{file}:ro" for file in files]
    return {
        "wrapper": [*command, *mounts, f"--volume={socket}:/var/run/docker.sock", lab.POD_IMAGE]
    }


@contextmanager
def hollow_node(cluster, network, role="control-plane", image=NODE_IMAGE):
    """A node in which Kubernetes never starts, for what needs no API server."""
    node = engine.Container(f"{cluster}-{role}")
    labels = [f"--label=io.x-k8s.kind.cluster={cluster}", f"--label=io.x-k8s.kind.role={role}"]
    flags = [f"--name={node.name}", f"--network={network}", "--stop-signal=KILL", TEST_LABEL]
    run("docker", "run", "--detach", *flags, *labels, "--entrypoint=sleep", image, "infinity")
    try:
        yield node
    finally:
        if engine.containers(f"name=^{node.name}$"):
            run("docker", "rm", "--force", node.name)


def node_image_without(program):
    return changed_node_image(f"lab.local/without-{program}:1", f'rm "$(command -v {program})"')


@contextmanager
def changed_node_image(name, script, stdin=""):
    flags = [TEST_LABEL, "--interactive", "--network=none", "--entrypoint=sh"]
    container = run("docker", "create", *flags, NODE_IMAGE, "-ec", script).strip()
    run("docker", "start", "--attach", "--interactive", container, stdin=stdin)
    # Without the label, which the image would pass on.
    run("docker", "commit", "--change=LABEL lab.local/made-by=", container, name)
    run("docker", "rm", container)
    try:
        yield name
    finally:
        run("docker", "image", "rm", "--force", name)
