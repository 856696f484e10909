"""Runs a load over several paths in turn, until they can be told apart.

A round runs each path once, in random order, and a ratio is taken within its round. The interval is
compared with the target after 6 rounds, and again each time the count has doubled. Rounds end when
it clears the target, or at --rounds or --seconds.
"""

import random
import time
from dataclasses import dataclass

from .figures import Figure, Target

# Fewer values give no 95% interval.
FEWEST = 6


@dataclass(frozen=True)
class Rounds:
    fewest: int = FEWEST
    most: int = 400
    # No further round starts after this time, unless it is needed for an interval.
    seconds: float = 60

    def repeat(self, one_round, figures):
        """`one_round` gets the figures that need more values, and adds one to each."""
        deadline = time.monotonic() + self.seconds
        for done in range(self.most):
            wanting = [figure for figure in figures if self._wants_more(figure)]
            if not wanting or (done >= FEWEST and time.monotonic() > deadline):
                break
            one_round(wanting)
        return figures

    def _wants_more(self, figure):
        """Each look is a chance of a wrong verdict, so it looks only when the count has doubled."""
        count = len(figure.values)
        if not figure.target and count >= 2 * self.fewest:
            return False
        times, rest = divmod(count, self.fewest)
        is_due = rest == 0 and times.bit_count() == 1
        return not (is_due and figure.is_settled())


@dataclass(frozen=True)
class Comparison:
    subject: str
    against: str
    target: Target | None = None


def compare(load, paths, comparisons, rounds, before_run=lambda: None):
    """`paths` has a path for each name in the comparisons."""
    figures = [
        Figure(load.measure, load.unit, each.subject, against=each.against, target=each.target)
        for each in comparisons
    ]
    shuffler = random.Random(0)

    def one_round(wanting):
        names = sorted({name for figure in wanting for name in (figure.subject, figure.against)})
        shuffler.shuffle(names)
        measured = {}
        for name in names:
            before_run()
            measured[name] = load.over(paths[name])
        for figure in wanting:
            figure.values.append(measured[figure.subject])
            figure.reference.append(measured[figure.against])

    return rounds.repeat(one_round, figures)
