"""Figures as tables and as JSON."""

import json
import os
import platform
import re
from pathlib import Path

from .loads import LOADS
from .traffic import NODE_PORT

MARKS = {"met": " ✓", "missed": " ✗", "undecided": " ?", None: ""}
HEADINGS = ["measure", "of", "median", "against", "ratio", "runs", "target", "verdict"]


def document(figures):
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", cpuinfo.read_text() if cpuinfo.exists() else "")
    return {
        "machine": {
            "processor": model[1] if model else platform.machine(),
            "cores": os.cpu_count(),
            "system": f"{platform.system()} {platform.release()}",
        },
        "figures": [figure.summary() for figure in figures],
    }


def merged(earlier, later):
    """A figure that was measured again takes the place of the earlier one."""
    figures = {
        (each["measure"], each["subject"], each["against"]): each
        for each in [*earlier["figures"], *later["figures"]]
    }
    return later | {"figures": list(figures.values())}


def as_json(document):
    """With a line for each figure, so that a diff shows which were measured again."""
    figures = ",\n".join(map(json.dumps, document["figures"]))
    return f'{{"machine": {json.dumps(document["machine"])}, "figures": [\n{figures}\n]}}\n'


def table(summaries):
    return _aligned([HEADINGS, *map(_row, summaries)])


def brief(summaries):
    """Traffic as one row for each path, and then the other figures that have a target."""
    measures = [load.measure for load in LOADS.values()]
    paths, others = {}, [["measure", "of", "median", "against", "ratio", "target"]]
    for each in summaries:
        mark = MARKS[each["verdict"]]
        ratio = f"{each['ratio']['median']:.2f}" if each["against"] else ""
        if each["measure"] in measures:
            if each["against"] == NODE_PORT:
                target = f" ({each['target']}{mark})" if each["target"] else ""
                paths.setdefault(each["subject"], {})[each["measure"]] = ratio + target
        elif each["target"]:
            value = f"{_number(each['value']['median'])} {each['unit']}".strip()
            others.append(
                [
                    each["measure"],
                    each["subject"],
                    value,
                    each["against"] or "",
                    ratio,
                    each["target"] + mark,
                ]
            )
    measures = [name for name in measures if any(name in cells for cells in paths.values())]
    traffic = [["ratio to the NodePort", *measures]]
    traffic += [
        [path, *(cells.get(name, "") for name in measures)] for path, cells in paths.items()
    ]
    tables = [_aligned(rows) for rows in (traffic, others) if len(rows) > 1]
    return "\n\n".join([*tables, "✓ met, ✗ missed, ? undecided, each by the 95% interval."])


def _aligned(rows):
    """Markdown that is aligned, so that it reads in a terminal too."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def _row(summary):
    against = summary["against"]
    return [
        summary["measure"] + (f", {summary['unit']}" if summary["unit"] else ""),
        summary["subject"],
        _spread(summary["value"], _number),
        f"{against}: {_number(summary['reference']['median'])}" if against else "",
        _spread(summary["ratio"], "{:.2f}".format) if against else "",
        str(summary["runs"]),
        summary["target"] or "",
        summary["verdict"] or "",
    ]


def _spread(spread, written):
    middle, low, high = (written(spread[key]) for key in ("median", "low", "high"))
    return middle if low == high else f"{middle} ({low} to {high})"


def _number(value):
    return f"{float(f'{value:.3g}'):,.10g}"
