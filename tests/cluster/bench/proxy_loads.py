"""One run of h2load, wrk or curl through an HTTP proxy.

Each load takes the words that pin a client, and the proxy.
"""

import math
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import quantiles

from harness.commands import run

from .observe import processor_seconds
from .proxies import HOSTNAME
from .servers import LARGE, LARGE_BYTES

# The client offers nothing else, so every proxy agrees on these.
CIPHER, GROUP = "TLS_AES_128_GCM_SHA256", "X25519"
HANDSHAKES = 256
# At a fixed rate, each connection sends a request this often, or a little less.
PERIOD_MS, PACED_REQUESTS, RAMP_SECONDS = 20, 35, 0.15
SPREAD_SECONDS = 0.3
SPREAD_SCRIPT = """
local requests, at = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do
    local host, path = line:match("([^/]+)(.*)")
    requests[#requests + 1] = wrk.format("GET", path, {Host = host})
  end
end
function request()
  at = at % #requests + 1
  return requests[at]
end
"""


@dataclass(frozen=True)
class Sample:
    value: float
    # The proxy's processor time: microseconds for a request, or milliseconds for a gigabyte.
    cost: float


def plain(proxy):
    return [f"--connect-to={proxy.address}:{proxy.http}", f"http://{HOSTNAME}/"]


def secure(proxy):
    offer = [f"--tls13-ciphers={CIPHER}", f"--groups={GROUP}"]
    return [*offer, f"--connect-to={proxy.address}:{proxy.https}", f"https://{HOSTNAME}/"]


def flat_out(client, proxy, *flags, warm_up, seconds):
    """Requests a second, from when the connections are open and the proxy's pool is full."""
    timing = [f"--warm-up-time={warm_up * 1000:.0f}ms", f"--duration={seconds * 1000:.0f}ms"]
    command = ["timeout", "60", *client, "h2load", *timing, *flags]
    output, marks = "", []
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            if line.startswith("Main benchmark duration is"):
                marks.append((time.monotonic(), processor_seconds(proxy.pid)))
            output += line
    rate = _rate(output, flags)
    (start, used_before), (end, used) = marks
    return Sample(rate, (used - used_before) / (end - start) / rate * 1e6)


def handshakes(client, proxy):
    """Each connection makes one request. h2load has no session to resume on its first."""
    flags = ["--h1", f"--clients={HANDSHAKES}", f"--requests={HANDSHAKES}", *secure(proxy)]
    output, used = _costing(proxy, *client, "h2load", *flags)
    return Sample(_rate(output, flags), used / HANDSHAKES * 1e6)


def paced(client, proxy, rate):
    """The 99th percentile in microseconds, at so many requests a second.

    h2load paces each connection by itself. Opened at once they would all send at once, so an equal
    share is opened in each millisecond of one period.
    """
    together = math.ceil(rate / 1000)
    connections = together * PERIOD_MS
    count = connections * PACED_REQUESTS
    with tempfile.NamedTemporaryFile("r") as log:
        flags = ["--h1", f"--clients={connections}", f"--requests={count}", *plain(proxy)]
        flags += [f"--rate={together}", "--rate-period=1ms", f"--rps={rate / connections:.3f}"]
        output, used = _costing(proxy, *client, "h2load", f"--log-file={log.name}", *flags)
        _rate(output, flags)
        rows = [[int(field) for field in line.split()[:3]] for line in log]
    steady = min(start for start, _, _ in rows) + RAMP_SECONDS * 1e6
    times = [taken for start, _, taken in rows if start >= steady]
    return Sample(quantiles(times, n=100)[-1], used / count * 1e6)


def large_body(client, proxy, scheme):
    """In Gbit/s. curl reads in larger pieces than h2load and wrk do."""
    port = proxy.https if scheme == "https" else proxy.http
    flags = ["--silent", "--show-error", "--fail", "--http1.1", "--output", "/dev/null"]
    flags += ["--insecure", "--tlsv1.3", "--tls13-ciphers", CIPHER, "--curves", GROUP]
    flags += ["--connect-to", f"::{proxy.address}:{port}", f"{scheme}://{HOSTNAME}{LARGE}"]
    flags += ["--write-out", "%{size_download} %{time_pretransfer} %{time_total}"]
    output, used = _costing(proxy, *client, "curl", *flags)
    size, start, end = map(float, output.split())
    assert size == LARGE_BYTES, f"{size:.0f} bytes came; an older run may have made the pods"
    return Sample(size * 8 / 1e9 / (end - start), used * 1000 / (size / 1e9))


def spread(client, proxy, places):
    """Requests a second, which go to each pair of host and path in turn. h2load has one host."""
    with tempfile.TemporaryDirectory() as folder:
        script, listed = Path(folder, "spread.lua"), Path(folder, "places")
        script.write_text(SPREAD_SCRIPT)
        listed.write_text("".join(f"{hostname}{path}\n" for hostname, path in places))
        # wrk takes only whole seconds.
        limit = ["timeout", "--preserve-status", "--signal=INT", SPREAD_SECONDS]
        flags = ["-t1", "-c32", "-d1s", "-s", script, f"http://{proxy.address}/", "--", listed]
        output, used = _costing(proxy, *limit, *client, "wrk", *flags)
    assert not re.search("Socket errors|Non-2xx", output), f"some requests failed:\n{output}"
    count = int(re.search(r"(\d+) requests in", output)[1])
    return Sample(float(re.search(r"Requests/sec:\s*([\d.]+)", output)[1]), used / count * 1e6)


def _costing(proxy, *command):
    before = processor_seconds(proxy.pid)
    output = run(*command, timeout=60)
    return output, processor_seconds(proxy.pid) - before


def _rate(output, flags):
    """Fails unless every request was answered, and in the way that was asked for."""
    wanted = [" 0 failed, 0 errored, 0 timeout", " 0 3xx, 0 4xx, 0 5xx"]
    wanted.append(f"Application protocol: {'http/1.1' if '--h1' in flags else 'h2'}")
    if f"--groups={GROUP}" in flags:
        wanted += ["TLS Protocol: TLSv1.3", f"Cipher: {CIPHER}"]
    missing = [text for text in wanted if text not in output]
    assert not missing, f"h2load {' '.join(flags)} does not say {missing}:\n{output}"
    rate = float(re.search(r"([\d.]+) req/s", output)[1])
    assert rate, f"h2load {' '.join(flags)} got no answer in time; is the machine busy?"
    return rate
