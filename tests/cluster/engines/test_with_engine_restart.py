"""The engine stops and starts. This runs last, because the pods take a while to return."""

from harness.clients import host
from harness.manifests import DUAL_STACK
from harness.observe import choices
from harness.reports import reachable_addresses
from harness.wait import eventually

from .marks import by_link

NODE_START_SECONDS = 240


@by_link
def test_the_link_follows_a_restart_of_the_engine(real_engine, laptop, launcher, flags):
    kindlb = launcher.serve(*flags)
    addresses = reachable_addresses(laptop.service(**DUAL_STACK))

    real_engine.restart(laptop.control_plane)

    for address in addresses:
        eventually(lambda a=address: host.http(a, timeout=1), timeout=NODE_START_SECONDS)
    assert set(choices(kindlb)) == {("container", "direct")}
