"""Every test here runs on a rig's desktop, so `host` is that desktop and DOCKER_HOST its engine."""

from contextlib import nullcontext

import pytest

from cli.support.shell import Shell
from gateway.support import definitions
from harness import cluster
from harness.imitation import TUNNEL
from harness.rigs import CLUSTER, RIGS

from . import wine


@pytest.fixture(scope="package", params=RIGS, autouse=True)
def real_engine(request, _launcher):
    rig = RIGS[request.param]
    with (
        rig.running(_launcher),
        wine.running(rig, _launcher) if rig.runs_windows else nullcontext(),
    ):
        yield rig


@pytest.fixture(scope="package")
def _laptop(real_engine):
    created = cluster.Cluster(CLUSTER)
    created.backends[0].wait_ready()
    return created


@pytest.fixture
def laptop(_laptop):
    """One node; dual-stack."""
    yield _laptop
    _laptop.clean()


@pytest.fixture
def pod(laptop):
    return laptop.backends[0]


@pytest.fixture(scope="package")
def _api(_laptop, _launcher):
    with definitions.installed(_laptop, _launcher, *definitions.FOR_HTTP) as api:
        yield api


@pytest.fixture
def api(_api, laptop):
    yield _api
    _api.clean()


@pytest.fixture(scope="module", params=["link", "tunnel"])
def way(request):
    """How this machine reaches the addresses. Only a rootless engine takes a link."""
    return request.param


@pytest.fixture
def flags(real_engine, way):
    """None, where that way is the one that kindlb chooses."""
    return [TUNNEL] if real_engine.is_rootless and way == "tunnel" else []


@pytest.fixture
def kindlb(laptop, launcher, flags):
    """Root's. It is kept between tests."""
    return launcher.shared(*flags)


@pytest.fixture
def shell(launcher):
    return Shell(launcher)
