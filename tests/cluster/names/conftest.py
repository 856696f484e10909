"""The fixtures of the tests of names. They use the cluster `second`."""

from contextlib import ExitStack
from pathlib import Path

import pytest

from cli.support.shell import Shell

from .support.hosts import PLAIN, private_hosts
from .support.objects import DOMAINS


def machines_hosts_file():
    file = Path("/etc/hosts")
    return file.read_bytes(), file.stat().st_ino, file.stat().st_ctime_ns


@pytest.fixture(autouse=True)
def _machine_is_untouched():
    """As an autouse fixture, it ends after the test's daemons."""
    before = machines_hosts_file()
    yield
    assert machines_hosts_file() == before, "this machine's /etc/hosts has changed"


@pytest.fixture(scope="module")
def hosts(_launcher):
    """The file of `daemon`."""
    with private_hosts() as hosts:
        yield hosts
        _launcher.stop_all()


@pytest.fixture
def daemon(_second, launcher, hosts):
    """Root's, with names. It is kept between the tests of a file."""
    domains = [f"--domain={domain}" for domain in DOMAINS]
    daemon = launcher.shared("--names", *domains, wrapper=hosts.wrapper)
    yield daemon
    assert daemon.is_running(), f"kindlb exited {daemon.process.returncode}"


@pytest.fixture
def shell(launcher):
    return Shell(launcher)


@pytest.fixture
def lasting(launcher, shell):
    """Enters a context that ends after the test's daemons, also those that `start` makes."""
    launcher.stop_all()
    with ExitStack() as stack:
        yield stack.enter_context
        shell.end_background_daemons()
        launcher.stop_all()


@pytest.fixture
def new_hosts(lasting):
    """Makes a hosts file for a test that starts kindlb itself."""
    return lambda content=PLAIN: lasting(private_hosts(content))
