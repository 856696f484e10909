"""The fixtures of the native tests."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest

from .support import guard, users
from .support.alias import IPV4, IPV6, Alias
from .support.cluster import Cluster, fake_cluster
from .support.engine import fake_engine
from .support.kindlb import Kindlb
from .support.offline import Offline
from .support.portmaps import echoing_portmaps

PROGRAM = "kindlb.exe" if sys.platform == "win32" else "kindlb"
CHECKOUT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session", autouse=True)
def disposable_machine() -> None:
    if objection := guard.objection():
        pytest.exit(objection, pytest.ExitCode.USAGE_ERROR)


@pytest.fixture(scope="session")
def public_folder() -> Iterator[Path]:
    """A folder that the ordinary user can read, which the checkout and tmp_path may not be."""
    umask = os.umask(0o022)
    # The path of a Unix socket is short, and macOS's own temporary folder would use it up.
    parent = None if sys.platform == "win32" else "/tmp"
    with tempfile.TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as name:
        Path(name).chmod(0o755)
        yield Path(name)
    os.umask(umask)


@pytest.fixture(scope="session")
def binary(public_folder: Path) -> Path:
    built = Path(os.environ.get("KINDLB_BIN", CHECKOUT / "target/debug" / PROGRAM))
    assert built.exists(), f"there is no {built}: run `cargo build`, or set KINDLB_BIN"
    copy = public_folder / PROGRAM
    shutil.copyfile(built, copy)
    copy.chmod(0o755)
    return copy


@pytest.fixture(scope="session")
def ordinary(public_folder: Path) -> users.User:
    return users.ordinary(public_folder / "home")


@pytest.fixture
def kindlb(binary: Path) -> Iterator[Kindlb]:
    with fake_engine() as engine:
        kindlb = Kindlb(binary, engine)
        yield kindlb
        kindlb.clear_away()


@pytest.fixture
def offline(binary: Path) -> Offline:
    return Offline(binary)


@pytest.fixture
def cluster(public_folder: Path) -> Iterator[Cluster]:
    with fake_cluster(public_folder) as cluster:
        yield cluster


@pytest.fixture(params=[IPV4, IPV6], ids=["IPv4", "IPv6"])
def alias(request: pytest.FixtureRequest, cluster: Cluster) -> Iterator[Alias]:
    """The address of the cluster's Service, whose portmaps echo."""
    alias: Alias = request.param
    assert not alias.exists(), f"this machine already has {alias.address}"
    with echoing_portmaps(alias.family) as portmaps:
        cluster.add_service(alias.address, *portmaps)
        yield alias
