"""The fixtures of the manual's tests."""

import os
import shutil
from pathlib import Path

import pytest

from cli.support.shell import Shell
from harness import cluster
from harness.commands import run
from harness.daemon import ENGINE_USER

from .support.pages import QUICK_START
from .support.terminal import Terminal

# All that the pages make in a cluster. Helm keeps a release in a Secret.
LEFTOVERS = [
    "service/web",
    "service/shop",
    "deployment/web",
    "deployment/shop",
    "ingress/site",
    "ingress/shop",
    "secret/sh.helm.release.v1.shop.v1",
]


@pytest.fixture(scope="package")
def _reader():
    """Gives the user a login's folder. The first test to ask creates the cluster `kind` for all."""
    folder = Path(f"/run/user/{ENGINE_USER.uid}")
    folder.parent.mkdir(mode=0o755, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    os.chown(folder, ENGINE_USER.uid, ENGINE_USER.gid)
    yield
    cluster.delete("kind")
    shutil.rmtree(folder)


@pytest.fixture
def new_terminal(_reader, _clusters, launcher, tmp_path):
    """No kindlb runs before the test or after it, and the clusters are left as they were."""
    launcher.reset()
    yield lambda name="home", **options: Terminal(launcher.binary, tmp_path / name, **options)
    Shell(launcher).end_background_daemons()
    launcher.clean_up()
    for kubeconfig in [*tmp_path.glob("*/.kube/config"), *tmp_path.glob("*/kubeconfig")]:
        _remove_leftovers(kubeconfig)


def _remove_leftovers(kubeconfig):
    kubectl = ["kubectl", "--kubeconfig", kubeconfig]
    for context in run(*kubectl, "config", "get-contexts", "--output=name").split():
        delete = [*kubectl, "--context", context, "delete"]
        run(*delete, "--ignore-not-found", *LEFTOVERS)
        run(*delete, "pods", "--selector=app in (web, shop)")


@pytest.fixture
def terminal(new_terminal):
    return new_terminal()


@pytest.fixture
def after_quick_start(terminal):
    terminal.follow(QUICK_START)
    return terminal
