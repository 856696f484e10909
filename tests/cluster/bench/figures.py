"""Measured values, their spread, and whether they meet a target."""

import math
from dataclasses import dataclass, field
from statistics import median

CONFIDENCE = 0.95
# Without a target, an interval of this share of the median to either side is narrow enough.
NARROW = 0.05


def interval(values):
    """Where the true median lies, whatever the distribution. Under six values it is their range."""
    ordered, count = sorted(values), len(values)

    def chance_outside(cut):
        return 2 * sum(math.comb(count, below) for below in range(cut + 1)) / 2**count

    cuts = [cut for cut in range(count // 2) if chance_outside(cut) <= 1 - CONFIDENCE]
    cut = max(cuts, default=0)
    return ordered[cut], ordered[-1 - cut]


@dataclass(frozen=True)
class Target:
    least: float = -math.inf
    most: float = math.inf

    def admits(self, value):
        return self.least <= value <= self.most

    def __str__(self):
        if self.least == self.most:
            return f"= {self.most:g}"
        return f"≥ {self.least:g}" if self.least > -math.inf else f"≤ {self.most:g}"


@dataclass
class Figure:
    """With `against`, each value has a `reference`, and the target is for their ratio."""

    measure: str
    unit: str
    subject: str
    values: list = field(default_factory=list)
    against: str | None = None
    reference: list = field(default_factory=list)
    target: Target | None = None

    def judged(self):
        if not self.against:
            return self.values
        return [ours / theirs for ours, theirs in zip(self.values, self.reference, strict=True)]

    def verdict(self):
        if not self.target:
            return None
        admitted = [self.target.admits(end) for end in interval(self.judged())]
        return "met" if all(admitted) else "undecided" if any(admitted) else "missed"

    def is_settled(self):
        if self.target:
            return self.verdict() != "undecided"
        low, high = interval(self.judged())
        return high - low <= 2 * NARROW * median(self.judged())

    def summary(self):
        def spread(values):
            low, high = interval(values)
            exact = {"median": median(values), "low": low, "high": high}
            return {name: float(f"{value:.4g}") for name, value in exact.items()}

        return {
            "measure": self.measure,
            "unit": self.unit,
            "subject": self.subject,
            "runs": len(self.values),
            "value": spread(self.values),
            "against": self.against,
            "reference": spread(self.reference) if self.against else None,
            "ratio": spread(self.judged()) if self.against else None,
            "target": self.target and str(self.target),
            "verdict": self.verdict(),
        }
