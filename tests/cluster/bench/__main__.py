"""The command line of scripts/bench."""

import argparse
import json
import os
import sys
import time
from pathlib import Path

from harness import lab, machine
from harness.daemon import exclusive_launcher

from . import (
    annotations,
    builds,
    changes,
    commands,
    crowds,
    edits,
    endpoints,
    engines,
    faults,
    growth,
    names,
    own_service,
    proxy_pressure,
    proxy_traffic,
    reaction,
    report,
    routes,
    storm,
    traffic,
    watching,
)
from .chart import chart
from .loads import LOADS
from .rounds import Rounds
from .stage import Stage

SERVICE_PARTS = {
    "pod": traffic.pod,
    "pod-container": traffic.pod_container,
    "endpoints": endpoints.endpoints,
    "host": traffic.host,
    "container": traffic.container,
    "tunnel": traffic.tunnel,
    "publishing": reaction.publishing,
    "answering": reaction.answering,
    "pod-answering": reaction.pod_answering,
    "new-cluster": reaction.new_cluster,
    "bursts": crowds.bursts,
    "thousand": crowds.thousand,
    "idle": crowds.idle,
    "growth": growth.growth,
    "ports": growth.ports,
    "storm": storm.storm,
    "delay-zero": faults.delay_zero,
    "fault-accuracy": faults.accuracy,
    "commands": commands.commands,
}
PROXY_PARTS = {
    "keep-alive": proxy_traffic.keep_alive,
    "https": proxy_traffic.https,
    "http2": proxy_traffic.http2,
    "handshakes": proxy_traffic.handshakes,
    "large-body": proxy_traffic.large_body,
    "p99": proxy_traffic.p99,
    "annotations": annotations.annotations,
    "names": names.names,
    "top": watching.top,
    "idle-connections": proxy_pressure.idle_connections,
    "saturated": proxy_pressure.saturated,
    "new-gateway": routes.new_gateway,
    "route-burst": routes.burst,
    "routes": routes.everything,
}
# In this order, no part has to delete thousands of Services for the next.
EDIT_PARTS = {
    "edit-ingresses": edits.ingresses,
    "edit-routes": edits.routes,
    "edit-services": edits.services,
}
ENGINE_PARTS = {
    name: engines.on(name) for name in ("rootless-podman", "rootless-docker", "podman-machine")
}
PARTS = SERVICE_PARTS | PROXY_PARTS | EDIT_PARTS | ENGINE_PARTS
GROUPS = {
    "services": SERVICE_PARTS,
    "proxy": PROXY_PARTS,
    "edits": ["changes", *EDIT_PARTS],
    "engines": ENGINE_PARTS,
}
# These repeat rows of "thousand" and "routes" at less cost, so they run only when they are named.
SHORTCUTS = {
    "changes": changes.side_by_side,
    "change": changes.host,
    "change-container": changes.container,
    "route-memory": routes.memory,
    "route-rates": routes.rates,
    "new-route": routes.new_route,
}
# Tells scripts/bench to start a lab and call again.
NEEDS_LAB = 3


def output_file(text):
    path = Path(os.environ.get("CALLERS_FOLDER", "."), text)
    if not path.parent.is_dir() or path.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is no file in a folder that exists")
    return path


def program(text):
    path = Path(os.environ.get("CALLERS_FOLDER", "."), text)
    if not path.is_file() or not os.access(path, os.X_OK):
        raise argparse.ArgumentTypeError(f"{text} is no program")
    return path


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description="Measures kindlb. See docs/benchmarking.md."
    )
    add = parser.add_argument
    add(
        "parts",
        nargs="*",
        metavar="PART",
        help=f"default: all of {', '.join(PARTS)}; also {', '.join(GROUPS | SHORTCUTS)}",
    )
    add("--load", action="append", choices=LOADS, help="of the traffic, only this; may be repeated")
    add("--beside", type=program, metavar="KINDLB", help="measure this build too, just before")
    add("--json", type=output_file, metavar="FILE", help="write the figures here too")
    add("--merge", action="store_true", help="keep the other figures that the JSON file has")
    add("--show", action="store_true", help="measure nothing, and report on the JSON file")
    add("--brief", type=output_file, metavar="FILE", help="write short Markdown tables here")
    add("--chart", type=output_file, metavar="FILE", help="draw the paths' rates as an SVG")
    add("--rounds", type=int, metavar="N", default=Rounds.most, help="at most; default %(default)s")
    add(
        "--seconds",
        type=int,
        metavar="N",
        default=Rounds.seconds,
        help="for one measure's rounds, at most; default %(default)s",
    )
    add(
        "--busy", action="store_true", help="do not wait for an idle machine, and get rough figures"
    )
    add(
        "--keep", action="store_true", help="leave the Services of a part `change` for its next run"
    )
    add("--cores", type=int, metavar="N", default=1, help="for each HTTP proxy; default 1")
    add(
        "--routes",
        type=int,
        metavar="N",
        default=routes.MANY,
        help="scales the counts of routes and in `edits`, for a rough look; default %(default)s",
    )
    own = parser.add_argument_group("a Service of your own, in kubectl's context, with no lab")
    own.add_argument("--service", metavar="[NAMESPACE/]NAME")
    for kind in own_service.TOOLS:
        own.add_argument(f"--{kind}", type=int, metavar="PORT", help=f"its port with {kind} behind")
    arguments = parser.parse_args()
    arguments.ports = {kind: port for kind in own_service.TOOLS if (port := vars(arguments)[kind])}
    arguments.parts = [part for name in arguments.parts for part in GROUPS.get(name, [name])]
    for part in set(arguments.parts) - set(PARTS | SHORTCUTS):
        parser.error(f"there is no part {part}; choose from {', '.join(PARTS | SHORTCUTS)}")
    arguments.loads = [load for name, load in LOADS.items() if name in (arguments.load or LOADS)]
    if (arguments.merge or arguments.show) and not arguments.json:
        parser.error("--merge and --show need --json")
    if arguments.show and not arguments.json.exists():
        parser.error(f"there is no {arguments.json} to show")
    if arguments.show and (arguments.parts or arguments.service):
        parser.error("--show measures nothing, so it takes no parts and no --service")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not 1 <= arguments.cores <= os.cpu_count():
        parser.error(f"--cores must be from 1 to {os.cpu_count()}")
    if not 50 <= arguments.routes <= 9000:
        parser.error("--routes must be from 50 to 9000")
    if bool(arguments.service) != bool(arguments.ports):
        parser.error("--service goes with at least one of --http, --iperf3 and --sockperf")
    if arguments.service and (arguments.parts or arguments.chart or arguments.beside):
        parser.error("parts, --chart and --beside are for the lab, not for --service")
    return arguments


def in_lab(arguments, rounds):
    tools = lab.built("bench", timeout=900)
    os.environ["PATH"] = f"{tools}/bin:{os.environ['PATH']}"
    os.environ.setdefault("KINDLB_BIN", str(lab.CHECKOUT / "target/release/kindlb"))
    # Off, as Docker leaves it by default.
    with exclusive_launcher() as launcher, machine.bridge_netfilter(0):
        stage = Stage(
            launcher,
            tools,
            rounds,
            arguments.loads,
            arguments.busy,
            arguments.keep,
            arguments.cores,
            arguments.routes,
            arguments.beside and builds.earlier(arguments.beside, launcher),
        )
        for part in arguments.parts or PARTS:
            print(f"part {part}", file=sys.stderr)
            measure = (PARTS | SHORTCUTS)[part]
            # The edits take turns by themselves, on objects that are slow to make.
            is_shared = part in GROUPS["edits"]
            yield from measure(stage) if is_shared else stage.with_each_build(measure)


def main():
    arguments = parse_arguments()
    if arguments.show:
        show(json.loads(arguments.json.read_text()), arguments)
        return
    rounds, figures = Rounds(most=arguments.rounds, seconds=arguments.seconds), []
    start = time.monotonic()
    if arguments.service:
        measuring = own_service.measure(arguments.service, arguments.ports, rounds, arguments.loads)
    elif lab.is_inside():
        measuring = in_lab(arguments, rounds)
    else:
        sys.exit(NEEDS_LAB)
    try:
        # What was measured before a failure or a Ctrl-C is still shown.
        for figure in measuring:
            figures.append(figure)
            seconds = time.monotonic() - start
            print(f"  [{seconds:.0f} s] {figure.measure}: {figure.subject}", file=sys.stderr)
    except AssertionError as error:
        sys.exit(f"error: {error}")
    finally:
        if figures:
            document = report.document(figures)
            if arguments.merge and arguments.json.exists():
                document = report.merged(json.loads(arguments.json.read_text()), document)
            show(document, arguments)


def show(document, arguments):
    print("{processor}, {cores} cores, {system}\n".format(**document["machine"]))
    print(report.table(document["figures"]))
    if arguments.json:
        arguments.json.write_text(report.as_json(document))
    if arguments.brief:
        arguments.brief.write_text(report.brief(document["figures"]) + "\n")
    if arguments.chart:
        arguments.chart.write_text(chart(document["figures"]))


main()
