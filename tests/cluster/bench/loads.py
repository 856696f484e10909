"""One run of wrk, iperf3 or sockperf, as a number."""

import json
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import harmonic_mean, mean

from harness.commands import run

# Many short runs, because a shared machine's speed changes from one second to the next.
WRK_SECONDS, BULK_BYTES, DATAGRAMS = 0.15, "200M", 12_500
CLOSE = "-HConnection: close"


@dataclass(frozen=True)
class Load:
    measure: str
    unit: str
    # The kind of server that it needs: "http", "iperf3" or "sockperf".
    server: str
    run: Callable[[str, int], float]
    # Each run does the same work, so the rate of all together is their harmonic mean.
    combine: Callable[[list], float] = harmonic_mean

    def over(self, path):
        """A path gives each kind of server a list of addresses and ports. Each gets one run."""
        return self.combine([self.run(*destination) for destination in path[self.server]])


def _client(*command, interrupt=False):
    """On the first core, since a client that moves about adds to the spread."""
    if hasattr(os, "sched_getaffinity"):
        command = ("taskset", "--cpu-list", min(os.sched_getaffinity(0)), *command)
        if interrupt:
            command = ("timeout", "--preserve-status", "--signal=INT", WRK_SECONDS, *command)
    return run(*command, timeout=60)


def load_test(address, port, seconds):
    """Opens connections as fast as it can, and leaves them to the kernel's tables."""
    _client("wrk", "-t1", "-c32", f"-d{seconds}s", CLOSE, f"http://{address}:{port}/")


def _wrk(address, port, *flags):
    host = f"[{address}]" if ":" in address else address
    output = _client("wrk", "-t1", "-c32", "-d1s", *flags, f"http://{host}:{port}/", interrupt=True)
    assert not re.search("Socket errors|Non-2xx", output), f"some requests failed:\n{output}"
    return float(re.search(r"Requests/sec:\s*([\d.]+)", output)[1])


@cache
def _iperf3_stops_on_time():
    """One with threads ends a run of a given size at the next full second, and counts the wait."""
    return "POSIX threads" not in run("iperf3", "--version")


def _iperf3(address, port, size, *flags):
    flags = [size if _iperf3_stops_on_time() else "--time=1", *flags]
    report = json.loads(_client("iperf3", "-Jc", address, "-p", port, *flags))
    assert "error" not in report, f"iperf3: {report['error']}"
    return report["end"]["sum_received"]["bits_per_second"]


def _packets(address, port):
    """Those that arrived, with the sender going flat out."""
    size = 64
    flags = [f"--blockcount={DATAGRAMS}", "--udp", "--bitrate=0", f"--length={size}"]
    return _iperf3(address, port, *flags) / 8 / size


def _round_trip(address, port):
    flags = ["--tcp", "--full-rtt", "-i", address, "-p", port, "-t", 1]
    output = _client("sockperf", "ping-pong", *flags)
    found = re.search(r"percentile 99\.000 =\s*([\d.]+)", output)
    assert found, f"sockperf got no answers:\n{output}"
    return float(found[1])


BULK = Load("throughput", "Gbit/s", "iperf3", lambda *to: _iperf3(*to, f"-n{BULK_BYTES}") / 1e9)
# A laptop's engine carries a tenth as much.
UPLOAD = Load("a 30 MB upload", "Gbit/s", "iperf3", lambda *to: _iperf3(*to, "-n30M") / 1e9)
DOWNLOAD = Load(
    "a 30 MB download", "Gbit/s", "iperf3", lambda *to: _iperf3(*to, "-n30M", "-R") / 1e9
)
REQUESTS = Load("keep-alive requests", "/s", "http", _wrk)
CONNECTIONS = Load("new connections", "/s", "http", lambda *to: _wrk(*to, CLOSE))
PACKETS = Load("UDP packets", "/s", "iperf3", _packets)
ROUND_TRIP = Load("p99 round trip", "µs", "sockperf", _round_trip, mean)

LOADS = {
    "throughput": BULK,
    "requests": REQUESTS,
    "connections": CONNECTIONS,
    "udp": PACKETS,
    "latency": ROUND_TRIP,
}
