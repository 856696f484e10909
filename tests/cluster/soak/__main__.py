"""The command line of scripts/soak, which runs this in a lab."""

import argparse
import math
import random
import sys
import time

from faults.support import recoveries
from faults.support.rig import Rig
from harness import cluster, lab
from harness.daemon import exclusive_launcher
from harness.forwarders import USERS

from .run import Bounds, Soak

DEFAULT_MINUTES = 5
LOG_LINES_SHOWN = 300
# The traffic gives dozens of these lines a second, which would crowd out all others.
ANSWERED_REQUEST = ": 200 in "


def positive(text):
    if not 0 < float(text) < math.inf:
        raise ValueError
    return float(text)


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/soak", description="Puts kindlb through random edits and faults."
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="default: any")
    parser.add_argument("--steps", type=positive, help="end after so many steps")
    parser.add_argument(
        "--minutes", type=positive, help=f"end after so long; {DEFAULT_MINUTES} without --steps"
    )
    parser.add_argument("--forwarder", choices=USERS, default="host", help="default: host")
    parser.add_argument("--check-usage", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def soak(arguments, launcher):
    clusters = [cluster.shared(name) for name in ("main", "second")]
    measured, started = [], time.monotonic()
    minutes = arguments.minutes or (math.inf if arguments.steps else DEFAULT_MINUTES)
    run = Soak(Rig(launcher, arguments.forwarder, clusters, measured), arguments.seed)
    title = f"seed {arguments.seed}, {arguments.forwarder} forwarder"
    print(title)
    try:
        halfway, at_the_end = run.run(Bounds(arguments.steps or math.inf, minutes))
    except Exception:
        log = run.rig.kindlb.log() if run.rig.kindlb else ""
        lines = [line for line in log.splitlines() if ANSWERED_REQUEST not in line]
        print(*lines[-LOG_LINES_SHOWN:], sep="\n", file=sys.stderr)
        print(f"FAILED after {len(measured)} steps: {title}", file=sys.stderr)
        raise
    finally:
        launcher.end_test(failed=True)
        for each in clusters:
            each.clean()

    print("\nThe slowest recovery from each fault, and the traffic of all:")
    print(*recoveries.table(recoveries.worst(measured)), sep="\n")
    print(f"\npassed: {title}, {len(measured)} steps, {(time.monotonic() - started) / 60:.1f} min")
    print(f"halfway:    {halfway}\nat the end: {at_the_end}")


def main():
    arguments = parse_arguments()
    if arguments.check_usage:
        return
    if not lab.is_inside():
        sys.exit(
            "error: the soak changes the firewall, so it runs only in a lab\nhelp: scripts/soak"
        )
    with exclusive_launcher() as launcher:
        soak(arguments, launcher)


main()
