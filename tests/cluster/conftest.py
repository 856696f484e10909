"""The fixtures of the cluster tier."""

from pathlib import Path

import pytest

from cli.support.shell import Shell
from contract.support.endpoints import Selection
from harness import cluster, lab, steps
from harness.daemon import exclusive_launcher
from harness.forwarders import USERS
from harness.stopwatch import Stopwatch

LOG_LINES_SHOWN = 150
HAS_FAILED = pytest.StashKey[bool]()


def pytest_addoption(parser):
    add = parser.getgroup("kindlb").addoption
    known = steps.ALL + steps.NAMED
    add("--step", action="append", choices=known, help="only its tests; may be repeated")
    add("--seconds-file", type=Path, help="write the seconds of each test here")


def pytest_configure(config):
    if file := config.getoption("seconds_file"):
        config.pluginmanager.register(Stopwatch(file))


def pytest_sessionstart(session):
    if not (lab.is_inside() or session.config.getoption("collectonly")):
        raise pytest.UsageError(
            "these tests change the firewall, so they run only in the lab\n"
            "help: netns/lab up && netns/lab run pytest tests/cluster"
        )


def pytest_generate_tests(metafunc):
    """Whom the proxy takes for this machine differs between the forwarders."""
    is_about_sources = metafunc.definition.path.match("ingress/test_source_ranges.py")
    if is_about_sources and "forwarder" in metafunc.fixturenames:
        metafunc.parametrize("forwarder", USERS, indirect=True)


def pytest_collection_modifyitems(config, items):
    wanted = config.getoption("step") or steps.ALL
    config.hook.pytest_deselected(items=[it for it in items if steps.of(it) not in wanted])
    items[:] = [item for item in items if steps.of(item) in wanted]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        item.stash[HAS_FAILED] = True
        launcher = item.funcargs.get("launcher")
        # By the last test's teardown, the logs are gone.
        for process in launcher.processes if launcher and launcher.binary.exists() else []:
            tail = process.log().splitlines()[-LOG_LINES_SHOWN:]
            report.sections.append(
                (f"log of kindlb {' '.join(process.arguments)}", "\n".join(tail))
            )
    return report


def pytest_runtest_logreport(report):
    """The full report comes only at the end, which may be many minutes away."""
    if report.failed:
        print(
            "", *(line for line in report.longreprtext.splitlines() if line[:2] == "E "), sep="\n"
        )


@pytest.fixture(scope="session", autouse=True)
def _launcher():
    with exclusive_launcher() as launcher:
        yield launcher


@pytest.fixture(scope="session")
def _main():
    return cluster.shared("main")


@pytest.fixture(scope="session")
def _second():
    return cluster.shared("second")


@pytest.fixture(scope="session")
def _clusters(_main, _second):
    """For a test that needs the shared clusters to run, and makes nothing in them."""
    return [_main, _second]


@pytest.fixture
def main(_main):
    """One control plane and two workers; dual-stack; kube-proxy in iptables mode."""
    yield _main
    _main.clean()


@pytest.fixture
def second(_second):
    """One node, on the network and the ranges of `main`; kube-proxy in nftables mode."""
    yield _second
    _second.clean()


@pytest.fixture
def selection(main):
    """No pods at first."""
    selection = Selection(main)
    yield selection
    selection.choose()


@pytest.fixture
def launcher(request, _launcher):
    """For a test that starts and stops kindlb itself."""
    yield _launcher
    _launcher.end_test(request.node.stash.get(HAS_FAILED, False))


@pytest.fixture
def background(launcher):
    """Root's shell, for `start` and `restart`. No daemon runs before the test or after it."""
    launcher.stop_all()
    shell = Shell(launcher)
    yield shell
    for kindlb in launcher.processes:
        kindlb.stop()
    shell.end_background_daemons()


@pytest.fixture
def forwarder(request):
    """The host forwarder, unless a mark of `harness.forwarders` asks for the other."""
    return getattr(request, "param", "host")


@pytest.fixture
def kindlb(_clusters, launcher, forwarder):
    """A daemon that serves the shared clusters."""
    daemon = launcher.shared("--forwarder", forwarder, user=USERS[forwarder])
    yield daemon
    assert daemon.is_running(), f"kindlb exited {daemon.process.returncode}"


@pytest.fixture(params=["IPv4", "IPv6"])
def family(request):
    return request.param
