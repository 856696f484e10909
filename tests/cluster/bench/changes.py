"""One change to one Service, among ten Services and among a thousand.

The time runs from moving the Service to another port to the first byte there.
"""

import json
import sys
import time
from itertools import product
from statistics import median

from harness import lab, manifests
from harness.cluster import TEST_LABEL
from harness.service import REACHABLE
from harness.wait import wait_for

from . import routes
from .creating import add
from .figures import Figure, Target
from .observe import PATIENCE, Addresses, first_byte, milliseconds_since, node_port
from .servers import SERVERS
from .stage import KEPT_LABEL
from .traffic import CONTAINER, HOST

CHANGES = 15
FEW, MANY = 10, 1000


def host(stage):
    return _alone(stage, HOST)


def container(stage):
    return _alone(stage, CONTAINER)


def side_by_side(stage):
    """Each build under each forwarder, on the same Services. --routes scales their count."""

    def of_each():
        found = {}
        for forwarder, build in product((HOST, CONTAINER), stage.builds()):
            # Or else each start would write every status anew.
            build.launcher.serve(_flag(forwarder), "--keep-on-exit")
            found[forwarder, build] = _moves(stage, changing)
        return found

    many = max(FEW, round(MANY * stage.routes / routes.MANY))
    stage.serve(_flag(HOST), "--keep-on-exit")
    changing = add(stage, FEW)[0]
    among_ten = of_each()
    stage.launcher.serve(_flag(HOST), "--keep-on-exit")
    add(stage, many - FEW)
    for (forwarder, build), values in of_each().items():
        yield build.own(figure(forwarder, values, among_ten[forwarder, build], many))


def _alone(stage, forwarder):
    """With --keep, a later run finds the Services, and the times among ten of the first run."""
    saved = lab.state_dir() / f"among ten, {forwarder}.json"
    services = stage.kept_services()
    if stage.keeps_services and len(services) == MANY and saved.exists():
        print("the times among 10 are those of the run that made the Services", file=sys.stderr)
        changing = services[0]
    else:
        stage.serve(_flag(forwarder))
        label = KEPT_LABEL if stage.keeps_services else TEST_LABEL
        changing = add(stage, FEW, label=label)[0]
        saved.write_text(json.dumps(timings(stage, forwarder, changing)))
        add(stage, MANY - FEW, label=label)
    return [figure(forwarder, timings(stage, forwarder, changing), json.loads(saved.read_text()))]


def figure(forwarder, values, among_ten, many=MANY):
    measure = f"one change among {many:,} Services, to its first byte"
    reference = [median(among_ten)] * len(values)
    return Figure(measure, "ms", forwarder, values, f"among {FEW}", reference, Target(most=1.5))


def timings(stage, forwarder, created):
    stage.launcher.shared(_flag(forwarder))
    return _moves(stage, created)


def _moves(stage, created):
    """Moves a Service to other ports and back. Its NodePort stays, so kube-proxy plays no part."""
    api, name = stage.cluster.api, created["metadata"]["name"]
    with Addresses(api) as addresses:
        address = addresses.of(created)
    _wait_until_all_are_reachable(api)
    first_byte(address, 80)

    def move_to(port):
        stage.wait_until_quiet()
        ports = [manifests.tcp(port, SERVERS["http"], name="tcp-80", nodePort=node_port(created))]
        start = time.monotonic()
        api.patch("services", name, {"spec": {"ports": ports}})
        first_byte(address, port)
        return milliseconds_since(start)

    count = max(2, min(CHANGES, stage.rounds.most))
    return [move_to(port) for port in (*range(81, 80 + count), 80)]


def _wait_until_all_are_reachable(api):
    """A kindlb that has just started is busy writing every Service's status."""

    def is_reachable(service):
        conditions = service["status"].get("conditions", [])
        return any((each["type"], each["status"]) == (REACHABLE, "True") for each in conditions)

    def all_are():
        # Listing them all is costly for the API server.
        time.sleep(1)
        balanced = api.list("services", fieldSelector="spec.type=LoadBalancer")
        return all(map(is_reachable, balanced))

    wait_for(all_are, "every Service to be reachable", timeout=PATIENCE)


def _flag(forwarder):
    return f"--forwarder={forwarder.split()[0]}"
