"""Every test here runs on a rig's desktop, so `host` is that desktop and DOCKER_HOST its engine."""

import pytest

from cli.support.shell import Shell
from gateway.support import definitions
from harness import cluster, netns
from harness.commands import run
from harness.imitation import TUNNEL, served
from harness.wait import eventually

from .rigs import CLUSTER, RIGS


@pytest.fixture(scope="package", params=RIGS, autouse=True)
def real_engine(request, _launcher):
    rig = RIGS[request.param]
    with (
        served(rig.script, *rig.arguments, ready=rig.socket),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("DOCKER_HOST", f"unix://{rig.socket}")
        eventually(lambda: run("docker", "version"))
        rig.create_cluster()
        with netns.entered(rig.desktop()):
            yield rig
            _launcher.stop_all()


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
