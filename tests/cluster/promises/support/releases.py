"""The earlier releases, as scripts/build-releases builds them."""

import os
from functools import cache
from pathlib import Path

import pytest

from harness import lab
from harness.daemon import Launcher

LIST = Path(__file__).parents[1] / "releases.txt"


def commits():
    lines = [line for line in LIST.read_text().splitlines() if line and not line.startswith("#")]
    assert lines, f"{LIST} names no release"
    return lines


NEWEST = commits()[-1]


@cache
def launcher_of(commit, parent):
    """Its copy of the binary and its logs go in a new folder of `parent`."""
    releases = Path(os.environ.get("KINDLB_RELEASES", lab.CHECKOUT / "target/releases"))
    binary = releases / commit / "kindlb"
    if not binary.exists():
        pytest.fail(
            f"there is no {binary}\n"
            "help: run `scripts/build-releases` outside the lab, or set KINDLB_RELEASES",
            pytrace=False,
        )
    folder = parent / commit
    folder.mkdir()
    folder.chmod(0o755)
    return Launcher(binary, folder)
