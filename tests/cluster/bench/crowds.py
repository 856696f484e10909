"""Many Services: created at once, in use, and left alone.

- `bursts`: eight clients create the Services. "Kubernetes alone" is the same, with one status write
  each, until every NodePort answers.
- `idle`: kindlb's processor time in a quiet minute, with the kernel's work for its probes.
- `thousand`: memory, new connections, and moving one Service to another port, as a cluster grows.
  The rate "with one" is scaled by the NodePort's rate at each time.
"""

import os
import re
import time
from ipaddress import ip_address
from pathlib import Path
from statistics import median

from harness.wait import seconds

from . import changes, lanes, traffic
from .creating import add, in_parallel
from .figures import Figure, Target
from .loads import CONNECTIONS
from .observe import Addresses, first_byte, node_port, resident_bytes, web_service
from .rounds import Comparison
from .traffic import CONTAINER, HOST, NODE_PORT

# Rounds for each size of burst. One of a thousand takes minutes.
BURSTS = {30: 7, 1000: 3}
IDLE_SECONDS = 60


def bursts(stage):
    for count, rounds in BURSTS.items():
        figure = Figure(
            f"{count:,} Services created, to all answering",
            "s",
            HOST,
            against="Kubernetes alone",
            target=Target(most=1.5),
        )
        for _ in range(min(rounds, stage.rounds.most)):
            stage.clear()
            figure.reference.append(seconds(_add_without_kindlb, stage, count))
            stage.serve("--forwarder=host")
            figure.values.append(seconds(add, stage, count))
        yield figure


def thousand(stage):
    """Grows one cluster from one Service to a thousand, and measures on the way."""
    kindlb = stage.serve("--forwarder=host")
    paths = {HOST: lanes.web_by_address(stage, 1)}
    yield _memory(stage, kindlb, "1 Service", Target(most=20))
    paths[NODE_PORT] = lanes.by_node_port(stage, 0)
    alone = _connections(stage, paths, Comparison(HOST, NODE_PORT))

    changing = add(stage, changes.FEW - 1)[0]
    among_ten = {name: changes.timings(stage, name, changing) for name in (CONTAINER, HOST)}
    kindlb = stage.launcher.shared("--forwarder=host")
    add(stage, changes.MANY - changes.FEW)
    yield _memory(stage, kindlb, "1,000 Services", Target(most=60))

    # The machine's speed drifts, so each rate counts as its share of the NodePort's beside it.
    share = median(alone.judged())
    crowded = _connections(stage, paths, Comparison(HOST, NODE_PORT, Target(least=0.97 * share)))
    crowded.measure, crowded.against = "new connections with 1,000 Services", "with one"
    crowded.reference = [rate * share for rate in crowded.reference]
    crowded.target = Target(least=0.97)
    yield crowded

    for name in HOST, CONTAINER:
        yield changes.figure(name, changes.timings(stage, name, changing), among_ten[name])


def idle(stage):
    kindlb = stage.serve("--forwarder=host")
    for added, count, most in (100, 100, 0.5), (900, 1000, 3):
        add(stage, added)
        yield from _idle(stage, kindlb, count, Target(most=most))


def _add_without_kindlb(stage, count):
    """The least that any load balancer costs: a write of each status."""

    def create_and_publish(api, number):
        created = api.create(web_service())
        ingress = [{"ip": str(ip_address("198.18.0.1") + number), "ipMode": "Proxy"}]
        status = {"status": {"loadBalancer": {"ingress": ingress}}}
        return api.patch("services", f"{created['metadata']['name']}/status", status)

    with Addresses(stage.cluster.api) as addresses:
        for created in in_parallel(stage.cluster.api, count, create_and_publish):
            addresses.of(created)
            first_byte(stage.node, node_port(created))


def _connections(stage, paths, comparison):
    stage.wait_until_quiet()
    return traffic.measure(stage, CONNECTIONS, paths, [comparison])[0]


def _memory(stage, kindlb, subject, target):
    stage.wait_until_quiet()
    megabytes = resident_bytes(kindlb.process.pid) / 1e6
    return Figure("resident memory", "MB", subject, [megabytes], target=target)


def _idle(stage, kindlb, count, target):
    def processor_seconds():
        fields = Path(f"/proc/{kindlb.process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def writes():
        counted = r'^apiserver_request_total{.*resource="(?:services|events)".*'
        lines = re.findall(counted, stage.cluster.kubectl("get", "--raw=/metrics"), re.MULTILINE)
        assert lines, "the API server counts no requests"
        reads = 'verb="(GET|LIST|WATCH)"'
        return sum(float(line.split()[-1]) for line in lines if not re.search(reads, line))

    stage.wait_until_quiet()
    used, written = processor_seconds(), writes()
    time.sleep(IDLE_SECONDS)
    share = (processor_seconds() - used) / IDLE_SECONDS * 100
    measure = f"a minute of idling with {count:,} Services"
    yield Figure(measure, "% of a core", "processor", [share], target=target)
    yield Figure(measure, "", "API writes", [writes() - written], target=Target(most=0))
