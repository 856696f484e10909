"""The fixtures of these tests. They use the cluster `second`, and `main` for several pods."""

from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from cli.support.shell import Shell
from gateway.support import definitions
from harness.clients import Client, host
from harness.imitation import TUNNEL, imitated


@dataclass(frozen=True)
class Desk:
    """The machine that runs kindlb."""

    client: Client
    shell: Shell

    def fault(self, *arguments):
        return self.shell.succeed("fault", *arguments).output

    def refusal(self, *arguments):
        result = self.shell.run("fault", *arguments)
        assert result.code == 1, result
        return result.log


@pytest.fixture(scope="module")
def way(request):
    return getattr(request, "param", "host")


@pytest.fixture(scope="module")
def _side(way, _launcher):
    with ExitStack() as stack:
        yield stack.enter_context(imitated("desktop")).side() if way == "tunnel" else None
        _launcher.stop_all()


@pytest.fixture
def desk(_clusters, launcher, way, _side):
    """Its kindlb is kept between tests, and has no fault at their start."""
    place = _side.place if _side else {}
    launcher.shared(TUNNEL if _side else f"--forwarder={way}", **place)
    desk = Desk(_side or host, Shell(launcher, **place))
    yield desk
    desk.shell.run("fault", "--clear")


@pytest.fixture(scope="package")
def _api(_second, _launcher):
    with definitions.installed(_second, _launcher, *definitions.FOR_HTTP) as api:
        yield api


@pytest.fixture
def api(_api, second):
    yield _api
    _api.clean()
