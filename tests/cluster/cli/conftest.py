"""The fixtures of the command line's tests."""

import os
import shutil
from pathlib import Path

import pytest

from harness.daemon import ENGINE_USER

from .support.shell import SUDO, Shell


@pytest.fixture(scope="package", autouse=True)
def _logged_in(_launcher):
    """Gives ENGINE_USER the folder that a login would, in the lab's own /run."""
    folder = Path(f"/run/user/{ENGINE_USER.uid}")
    folder.parent.mkdir(mode=0o755, exist_ok=True)
    folder.mkdir(mode=0o700, exist_ok=True)
    os.chown(folder, ENGINE_USER.uid, ENGINE_USER.gid)
    yield
    _launcher.stop_all()
    shutil.rmtree(folder)


@pytest.fixture
def shell(_clusters, launcher):
    """Root's. No daemon that `start` makes outlives the test."""
    shell = Shell(launcher)
    yield shell
    for kindlb in launcher.processes:
        if kindlb.starts_a_daemon():
            kindlb.stop()
    shell.end_background_daemons()


@pytest.fixture
def idle(launcher, shell):
    """No daemon runs."""
    launcher.stop_all()


@pytest.fixture
def daemon(_clusters, launcher):
    """`sudo kindlb`, kept between tests."""
    return launcher.shared(**SUDO)
