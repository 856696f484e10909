"""The fixtures of the tests that set this build beside an earlier release."""

import pytest

from harness import engine, snapshot
from harness.specs import MODE
from harness.wait import wait_for

from .support import releases


@pytest.fixture(params=releases.commits(), ids=lambda commit: commit[:7])
def release(request, launcher):
    """Like `launcher`, for an earlier release. The test runs once for each."""
    earlier = releases.launcher_of(request.param, launcher.binary.parent)
    # With one list of processes, either launcher stops the other's daemon, and the end of the test
    # shows the logs of both and cleans up after both.
    earlier.processes = launcher.processes
    return earlier


@pytest.fixture
def serve(forwarder):
    """Starts a daemon of the given build. The container forwarder gets its portmaps too."""

    def serve(build, *flags, **options):
        more = ["--enable-lb-port-mapping"] if forwarder == "container" else []
        return build.serve(f"--forwarder={forwarder}", *more, *flags, **options)

    return serve


@pytest.fixture
def assert_nothing_left(launcher, main):
    """Compares the machine with how it was before the test, and checks the given Services."""
    launcher.reset()
    machine, containers = snapshot.take(), engine.containers()

    def check(services, but_for=()):
        snapshot.wait_until_same(machine)
        wait_for(lambda: engine.containers() == containers, "kindlb's containers to go")
        for service in services:
            assert (service.ingress(), service.finalizers(), service.condition()) == ([], [], {})
            assert set(service.get()["metadata"].get("annotations", {})) - {MODE} == set(but_for)

    return check
