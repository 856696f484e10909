"""A short run of scripts/soak."""

import math

from harness.forwarders import each_forwarder
from soak.run import Bounds, Soak

from .support.rig import Rig

SEEDS = {"host": 1, "container": 2}
STEPS = 6


@each_forwarder
def test_a_short_soak(main, second, launcher, forwarder):
    recoveries = []

    Soak(Rig(launcher, forwarder, [main, second], recoveries), SEEDS[forwarder]).run(
        Bounds(STEPS, minutes=math.inf)
    )

    assert len(recoveries) == STEPS
