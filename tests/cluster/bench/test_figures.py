"""The arithmetic behind the benchmarks' verdicts and reports."""

from dataclasses import replace

import pytest

from .figures import Figure, Target, interval
from .loads import BULK
from .report import brief, merged
from .rounds import Rounds


# The ranks are those of the usual tables for the sign test.
@pytest.mark.parametrize(
    ("count", "ranks"), [(3, (1, 3)), (6, (1, 6)), (10, (2, 9)), (20, (6, 15)), (60, (22, 39))]
)
def test_the_interval_of_a_median(count, ranks):
    assert interval(range(count, 0, -1)) == ranks


@pytest.mark.parametrize(
    ("values", "verdict"), [([96, 99], "met"), ([94, 99], "undecided"), ([90, 94], "missed")]
)
def test_a_verdict_needs_the_whole_interval_on_one_side(values, verdict):
    figure = Figure("rate", "/s", "ours", values * 3, "theirs", [100] * 6, Target(least=0.95))

    assert figure.verdict() == verdict


def test_only_an_undecided_figure_is_measured_on():
    clear, close = (Figure("time", "ms", name, target=Target(most=50)) for name in "ab")

    def one_round(wanting):
        for figure in wanting:
            figure.values.append(10 if figure is clear else 49 + len(figure.values) % 2 * 2)

    Rounds(fewest=6, most=20).repeat(one_round, [clear, close])

    assert (len(clear.values), len(close.values)) == (6, 20)


def test_a_verdict_is_looked_for_only_when_the_count_has_doubled():
    figure = Figure("time", "ms", "ours", target=Target(most=50))

    # From nine values on, the interval leaves the first one out.
    Rounds().repeat(lambda _: figure.values.append(10 if figure.values else 90), [figure])

    assert (len(figure.values), figure.verdict()) == (12, "met")


def test_rounds_that_are_out_of_time_still_give_an_interval():
    figure = Figure("time", "ms", "ours", target=Target(most=50))

    Rounds(fewest=24, seconds=0).repeat(lambda _: figure.values.append(10), [figure])

    assert len(figure.values) == 6


def test_the_rate_over_two_pods_is_their_work_by_their_time():
    load = replace(BULK, run=lambda _address, port: {1: 10, 2: 30}[port])

    assert load.over({"iperf3": [("node", 1), ("node", 2)]}) == pytest.approx(15)


def _rate(subject, value):
    target = Target(least=1.1)
    return Figure("throughput", "", subject, [value], "NodePort", [10], target).summary()


def test_a_figure_that_is_measured_again_replaces_the_earlier_one():
    earlier = {"figures": [_rate("a", 5), _rate("b", 6)]}

    figures = merged(earlier, {"figures": [_rate("a", 7), _rate("c", 8)]})["figures"]

    assert [each["value"]["median"] for each in figures] == [7, 6, 8]


def test_the_brief_has_one_row_for_each_path():
    rows = brief([_rate("a", 12), _rate("b", 9)]).splitlines()[2:4]

    assert [" ".join(row.split()) for row in rows] == [
        "| a | 1.20 (≥ 1.1 ✓) |",
        "| b | 0.90 (≥ 1.1 ✗) |",
    ]
