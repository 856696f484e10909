"""The fixtures of the tests of a boot."""

import pytest

from harness.commands import run

from .machine import Machine


@pytest.fixture(scope="package")
def _machine(_launcher):
    with Machine.created(_launcher.binary) as created:
        yield created


@pytest.fixture
def machine(_machine):
    """Docker runs, and so does a cluster with the Service and the Ingress "web". kindlb does not."""
    _machine.start_engine()
    yield _machine
    print(run("docker", "exec", _machine.name, "sh", "-c", "cat /run/kindlb/kindlb.log || true"))
    _machine.sudo("disable")
    _machine.sudo("stop")
