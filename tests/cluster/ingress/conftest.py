"""The fixtures of the Ingress tests.

No test that needs `echo` takes the fixture `forwarder`: pytest would leave this package between its
values, and the pods would be started twice.
"""

import pytest

from cli.support.monitoring import METRICS
from cli.support.shell import Shell
from gateway.support.certificates import Certificate

from .support import echo as echo_pods


@pytest.fixture(scope="package")
def echo(_second, tmp_path_factory):
    """The pods of `support.echo` in `second`. Gives their certificate."""
    certificate = Certificate(tmp_path_factory.mktemp("echo"), echo_pods.HOSTNAME)
    with echo_pods.running(_second, certificate):
        yield certificate


@pytest.fixture
def daemon(_second, launcher):
    """Root's, with metrics and the log of requests. It is kept between tests."""
    return launcher.shared(METRICS, "--verbosity=3")


@pytest.fixture
def shell(launcher):
    return Shell(launcher)


@pytest.fixture
def certify(tmp_path):
    """Makes a certificate for a host."""
    return lambda hostname: Certificate(tmp_path, hostname)
