"""The fixtures of the tests of a boot."""

import pytest

from .machine import Machine


@pytest.fixture(scope="package")
def _machine(_launcher):
    with Machine.created(_launcher.binary) as created:
        yield created


@pytest.fixture
def machine(_machine):
    """Docker runs a cluster with the Service and the Ingress "web". kindlb does not run."""
    _machine.start_engine()
    yield _machine
    print(_machine.sudo("logs").output)
    _machine.sudo("disable")
    _machine.sudo("stop")
