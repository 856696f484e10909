"""The planner and the forwarders with no cluster before them, through tests/growth.

`growth` runs each alone, on a real kernel. Linear growth is a ratio of 10, and up to 15 allows for
sorted maps and caches. `ports` runs the host forwarder with one small Service and one of 1,000 or
16,384 UDP ports.
"""

import json

from harness.commands import run

from .figures import Figure, Target

FEW, MANY = 1_000, 10_000
RELAY_RANGE = 16_384
ROUNDS = 3
# Ten times the Services, and the logarithm of sorted maps.
LINEAR = Target(most=15)


def growth(stage):
    stage.clear()
    for subject in "planner", "host forwarder", "container forwarder":
        yield from _compare(stage, subject.split()[0], subject, MANY, "Services", LINEAR)


def ports(stage):
    """What one Service with a TURN server's relay range would cost; the limit follows from it."""
    yield from _compare(stage, "ports", "host forwarder", RELAY_RANGE, "ports")


def _compare(stage, mode, subject, count, things, target=None):
    program = stage.launcher.original.with_name("kindlb-growth")
    # The host forwarder gets a namespace that ends with it.
    place = ["unshare", "--net"] if subject == "host forwarder" else []
    figures = {}
    for _ in range(ROUNDS):
        few, many = (json.loads(run(*place, program, mode, n, timeout=600)) for n in (FEW, count))
        for (measure, unit, value), (*_, reference) in zip(many, few, strict=True):
            new = Figure(f"{count:,} {things}: {measure}", unit, subject, target=target)
            figure = figures.setdefault(measure, new)
            figure.against = f"{FEW:,}"
            figure.values.append(value)
            figure.reference.append(reference)
    return figures.values()
