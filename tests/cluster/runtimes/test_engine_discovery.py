"""kindlb finds the engine as the docker CLI would."""

import os
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from harness import engine, lab
from harness.clients import host
from harness.commands import run
from harness.imitation import TUNNEL
from harness.observe import choice, choices, failure, helpers
from harness.wait import wait_for

from .containers import hollow_node

HOME, DEVELOPERS_HOME = "/run/home/root", "/run/home/dev"
PASSWD = f"root:x:0:0::{HOME}:/bin/sh\ndev:x:1234:1234::{DEVELOPERS_HOME}:/bin/sh\n"
SUDO = {"SUDO_USER": "dev", "SUDO_UID": "1234", "SUDO_GID": "1234"}
DOCKER, PODMAN = "/var/run/docker.sock", "/run/podman/podman.sock"
CONFINE = """
    mount --bind /run/docker.sock "$0/lab.sock" && mount --bind "$0/passwd" /etc/passwd &&
    mount --rbind "$0" /run && exec env -i "$@"
"""


class Machine:
    """A /run and home folders of the test's own, so that no other socket can be found."""

    def __init__(self, launcher, root, empty_engine):
        self._launcher, self._root = launcher, root
        self._empty = empty_engine.removeprefix("unix://")
        (root / "passwd").write_text(PASSWD)
        (root / "lab.sock").touch()

    def socket(self, path, has_nodes=False):
        link = self._outside(path)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to("/run/lab.sock" if has_nodes else self._empty)
        return path

    def dead_socket(self, path):
        self._outside(path).parent.mkdir(parents=True, exist_ok=True)
        self._outside(path).touch()

    def context(self, name, home=HOME, is_current=False):
        """Has the docker CLI write a context that leads to a new socket."""
        path = self.socket(f"/run/{name}/engine.sock")
        docker = ["docker", "--config", self._outside(home) / ".docker", "context"]
        env = {"PATH": os.environ["PATH"]}
        run(*docker, "create", name, f"--docker=host=unix://{path}", env=env)
        if is_current:
            run(*docker, "use", name, env=env)
        return path

    def spawn(self, **variables):
        settings = [f"{name}={value}" for name, value in ({"HOME": HOME} | variables).items()]
        confined = [shutil.which("unshare"), "--mount", "sh", "-c", CONFINE, self._root]
        return self._launcher.spawn(
            wrapper=[*confined, *settings], env={"PATH": os.environ["PATH"]}
        )

    def assert_takes(self, path, **variables):
        kindlb = self.spawn(**variables).wait_for_log("serving")
        assert f"unix://{path}" in kindlb.log()
        assert kindlb.stop() == 0

    def _outside(self, path):
        return self._root / Path(path.removeprefix("/var")).relative_to("/run")


@pytest.fixture
def machine(launcher, empty_engine):
    assert Path("/var/run").resolve() == Path("/run")
    launcher.stop_all()
    with tempfile.TemporaryDirectory(dir=lab.state_dir()) as root:
        yield Machine(launcher, Path(root), empty_engine)
        launcher.stop_all()


def test_with_no_engine_it_says_where_it_looked(machine):
    error, remedy = failure(machine.spawn())

    assert DOCKER in error
    assert "DOCKER_HOST" in remedy


@pytest.mark.parametrize(
    "path",
    [
        DOCKER,
        f"{HOME}/.docker/run/docker.sock",
        f"{HOME}/.docker/desktop/docker.sock",
        f"{HOME}/.colima/default/docker.sock",
        f"{HOME}/.orbstack/run/docker.sock",
        "/run/session/docker.sock",
        "/run/session/podman/podman.sock",
        PODMAN,
    ],
)
def test_the_usual_sockets(machine, path):
    machine.assert_takes(machine.socket(path), XDG_RUNTIME_DIR="/run/session")


def test_docker_host_then_docker_context_then_the_current_context(machine):
    machine.socket(DOCKER)
    current, named = machine.context("current", is_current=True), machine.context("named")
    explicit = machine.socket("/run/explicit.sock")

    machine.assert_takes(current)
    machine.assert_takes(named, DOCKER_CONTEXT="named")
    machine.assert_takes(DOCKER, DOCKER_CONTEXT="default")
    machine.assert_takes(explicit, DOCKER_CONTEXT="named", DOCKER_HOST=f"unix://{explicit}")


def test_an_unknown_context_is_named(machine):
    machine.socket(DOCKER)

    error, remedy = failure(machine.spawn(DOCKER_CONTEXT="typo"))

    assert "typo" in error
    assert "DOCKER_CONTEXT" in remedy


def test_sudo_keeps_the_invoking_users_context(machine):
    machine.socket(DOCKER)
    developers = machine.context("developers", DEVELOPERS_HOME, is_current=True)

    machine.assert_takes(DOCKER)
    machine.assert_takes(developers, **SUDO)


def test_sudo_keeps_the_invoking_users_rootless_engine(machine):
    machine.assert_takes(machine.socket("/run/user/1234/docker.sock"), **SUDO)


def test_a_dead_socket_is_passed_over(machine):
    machine.dead_socket(DOCKER)

    machine.assert_takes(machine.socket(PODMAN))


def test_of_several_engines_the_one_with_kind_nodes(main, machine):
    machine.socket(DOCKER)
    machine.context("current", is_current=True)

    machine.assert_takes(machine.socket(f"{HOME}/.colima/default/docker.sock", has_nodes=True))


def test_it_moves_to_an_engine_that_starts_later_and_has_the_cluster(main, machine):
    machine.socket(DOCKER)
    kindlb = machine.spawn().wait_for_log("serving")

    machine.socket(PODMAN, has_nodes=True)

    assert host.http(main.service().reachable())
    assert f"moving to the engine at unix://{PODMAN}" in kindlb.log()
    assert kindlb.stop() == 0


def test_it_returns_from_an_engine_that_another_kindlb_serves(main, launcher, machine):
    machine.socket(DOCKER)
    kindlb = machine.spawn().wait_for_log("serving")
    launcher.spawn().wait_for_log("serving")

    machine.socket(PODMAN, has_nodes=True)

    kindlb.wait_for_log(f"leaving the engine at unix://{PODMAN} alone")
    wait_for(lambda: kindlb.log().count("serving\n") == 2, "it to serve its own engine again")
    assert kindlb.stop() == 0


def lab_connections():
    return run("ss", "--no-header", "--unix", "state", "established", "src", DOCKER).splitlines()


def test_it_moves_to_an_idle_engine_once_a_cluster_is_created_there(machine):
    machine.socket(DOCKER)
    with ExitStack() as undo:
        network = undo.enter_context(engine.network("late"))
        kindlb = machine.spawn(KINDLB_CLUSTER="late").wait_for_log("serving")
        before = len(lab_connections())
        machine.socket(PODMAN, has_nodes=True)
        wait_for(lambda: len(lab_connections()) > before, "kindlb to watch the other engine")

        undo.enter_context(hollow_node("late", network.name))

        kindlb.wait_for_log("cluster late: found")
        assert kindlb.log().count("moving to the engine") == 1
        assert kindlb.stop() == 0


@pytest.mark.parametrize(
    ("provider", "taken", "other"), [("podman", PODMAN, DOCKER), ("docker", DOCKER, PODMAN)]
)
def test_kinds_provider_outweighs_kind_nodes(main, machine, provider, taken, other):
    machine.socket(other, has_nodes=True)

    machine.assert_takes(machine.socket(taken), KIND_EXPERIMENTAL_PROVIDER=provider)


@pytest.mark.parametrize("provider", ["nerdctl", "nerdctl.lima", "finch"])
def test_providers_without_an_api_are_refused_by_name(machine, provider):
    machine.socket(DOCKER)

    error, _ = failure(machine.spawn(KIND_EXPERIMENTAL_PROVIDER=provider))

    assert provider in error


def test_docker_desktops_own_cluster_is_left_alone_unless_named(main, launcher, desktop, lasting):
    network = lasting(engine.network("built-in"))
    lasting(hollow_node("desktop", network.name))

    kindlb = launcher.serve(TUNNEL, **desktop.place)
    main.service().reachable()
    assert choices(kindlb, network.name) == []
    assert helpers(network=network.name) == []

    assert choice(launcher.serve(TUNNEL, "--cluster=desktop", **desktop.place), network.name)
    # On any other engine it is a name like any other.
    assert choice(launcher.serve(), network.name)
