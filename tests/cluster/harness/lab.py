"""The lab that the tests run in."""

import os
from pathlib import Path

from .commands import run

CHECKOUT = Path(__file__).resolve().parents[3]
POD_IMAGE = "lab.local/pod:1"
OLD_TOOLS_IMAGE = "lab.local/old-tools:1"


def is_inside():
    marker = Path("/run/kindlb-lab")
    namespace = str(Path("/proc/self/ns/net").readlink())
    return marker.exists() and marker.read_text().strip() == namespace


def state_dir():
    return Path(os.environ["KINDLB_LAB_STATE"])


def built(part, **options):
    """Returns the folder of a part that netns/recipes builds. Takes the options of `run`."""
    return Path(run(CHECKOUT / "netns/build", part, **options).strip())


def command(*arguments, **variables):
    """Runs netns/lab, with more variables in its environment."""
    return run(CHECKOUT / "netns/lab", *arguments, timeout=900, env=os.environ | variables)
