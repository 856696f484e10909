"""The fixtures of the Gateway tests."""

import pytest

from cli.support.monitoring import METRICS
from cli.support.shell import Shell

from .support import definitions
from .support.objects import GatewayApi
from .support.sites import created


@pytest.fixture(scope="package")
def _api(_second, _launcher):
    with definitions.installed(_second, _launcher) as api:
        yield api


@pytest.fixture
def api(_api, second):
    """Gateway API in `second`, whose CRDs stay between the tests of this package."""
    yield _api
    _api.clean()


@pytest.fixture
def sites(api, launcher):
    """A Gateway and an Ingress in `second`. No daemon runs."""
    launcher.stop_all()
    with created(api) as sites:
        yield sites


@pytest.fixture
def bare(main, launcher):
    """Gateway API in `main`, which has no CRDs before the test or after it."""
    api = GatewayApi(main)
    definitions.remove(api)
    yield api
    definitions.remove(api)


@pytest.fixture
def daemon(_api, _clusters, launcher):
    """Root's, with metrics and the log of requests. It is kept between tests."""
    return launcher.shared(METRICS, "--verbosity=3")


@pytest.fixture
def shell(launcher):
    return Shell(launcher)
