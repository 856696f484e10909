"""What `kindlb fault` costs, and how exact it is.

- `delay-zero`: the loads of traffic.py through a delay of 0, beside HAProxy in TCP mode, which runs
  where kindlb does and dials the NodePort.
- `fault-accuracy`: the time that a delay adds to a request on an open connection, a download under
  a delay of 50 ms, and a download under a rate limit. The limit counts headers. The first
  two seconds, in which a burst passes, are left out.
"""

import json
import time
from statistics import median

from cli.support.shell import Shell
from harness import netns
from harness.commands import run

from . import lanes, peers, traffic
from .figures import Figure, Target
from .gateways import Asker
from .loads import CONNECTIONS, DOWNLOAD, REQUESTS, UPLOAD
from .rounds import FEWEST, Comparison

DELAY_ZERO, HAPROXY = "a delay of 0", "HAProxy in TCP mode"
DELAYS_MS, RATES_MBIT = (5, 20, 200), (1, 10, 100)


def delay_zero(stage):
    stage.serve("--forwarder=host")
    paths = {DELAY_ZERO: lanes.by_address(stage, 1)}
    _disturb_all(stage, "--delay=0ms")
    with peers.haproxy(netns.HOST, "127.0.0.1", lanes.by_node_port(stage, 0)) as paths[HAPROXY]:
        for load in REQUESTS, CONNECTIONS, UPLOAD, DOWNLOAD:
            comparison = Comparison(DELAY_ZERO, HAPROXY, Target(least=1))
            yield from traffic.measure(stage, load, paths, [comparison])


def accuracy(stage):
    stage.serve("--forwarder=host")
    path = lanes.by_address(stage, 1)
    web, iperf3 = path["http"][0], path["iperf3"][0]
    usual = median(_round_trips(*web))
    for delay in DELAYS_MS:
        _disturb_all(stage, f"--delay={delay}ms")
        errors = [abs(each - usual - delay) for each in _round_trips(*web)]
        target = Target(most=max(1, 0.05 * delay))
        yield Figure("error of a delay", "ms", f"{delay} ms", errors, target=target)
    _disturb_all(stage, "--delay=50ms")
    yield Figure("a download under a delay", "Mbit/s", "50 ms", _downloads(*iperf3))
    for rate in RATES_MBIT:
        _disturb_all(stage, f"--rate={rate}mbit")
        errors = [abs(each / rate - 1) * 100 for each in _downloads(*iperf3)]
        yield Figure("error of a rate", "%", f"{rate} Mbit/s", errors, target=Target(most=10))


def _disturb_all(stage, flag):
    shell = Shell(stage.launcher)
    for service in shell.status()["services"]:
        shell.succeed("fault", service["name"], flag)


def _round_trips(address, port):
    """In milliseconds."""
    times = []
    with Asker(address, port) as asker:
        asker.first_200()
        for _ in range(20):
            start = time.monotonic()
            times.append((asker.first_200() - start) * 1000)
    return times


def _downloads(address, port):
    """In Mbit/s, each over two seconds."""
    command = "iperf3", "-Jc", address, "-p", port, "--reverse", "--omit=2", "--time=2"
    reports = [json.loads(run(*command, timeout=60)) for _ in range(FEWEST)]
    return [report["end"]["sum_received"]["bits_per_second"] / 1e6 for report in reports]
