"""What kindlb's HTTP proxy carries, beside Envoy, HAProxy and Traefik.

- `keep-alive`: h2load with HTTP/1.1, on 32 connections for 0.25 s and on 512 for 0.35 s, after a
  warm-up in which they open.
- `https`: the same with TLS, on 32.
- `http2`: TLS, with 64 streams on each of 4 connections. The pods still get HTTP/1.1.
- `handshakes`: 256 connections at once, each with a full handshake and one request.
- `large-body`: curl fetches 200 MB, with and without TLS.
- `p99`: 0.7 s at half of the rate that Envoy has just reached on 32 connections. Each connection
  sends about every 20 ms, out of step with the others. A time counts from the sending, so a wait
  for the previous answer is left out.

The answer is two bytes, and an error ends the run. The client offers only TLS_AES_128_GCM_SHA256
and X25519, and resumes no session. Verdicts are first taken after 12 rounds, and a measure gets a
third of --seconds.

A fast proxy can saturate the client's core first, and in `handshakes` most do. So each figure comes
with the proxy's processor time in the same runs, which includes the kernel's work for the packets
that it sends. The rate times that is the share of its core that it used.
"""

import random
from dataclasses import replace
from functools import partial
from statistics import median

from . import proxy_loads
from .figures import Figure, Target
from .proxies import GATEWAY, PEERS, TRAEFIK, as_client, named, side_by_side
from .proxy_loads import flat_out, plain, secure
from .rounds import Comparison
from .traffic import ENVOY, HAPROXY

FEWEST_ROUNDS = 12
# Of --seconds. There are many measures, and the proxy is tuned by running them again and again.
SHARE_OF_TIME = 1 / 3
# For each count of requests in flight: the seconds to warm up, and to measure.
TIMING = {
    32: {"warm_up": 0.05, "seconds": 0.25},
    256: {"warm_up": 0.15, "seconds": 0.3},
    512: {"warm_up": 0.4, "seconds": 0.35},
}
PER_REQUEST, PER_GIGABYTE = "µs a request", "ms a GB"


def keep_alive(stage):
    targets = {ENVOY: Target(least=2), TRAEFIK: Target(least=2), HAPROXY: Target(least=1)}
    with side_by_side(stage) as proxies:
        for count in 32, 512:
            load = partial(_http1, plain, count)
            what = f"HTTP/1.1 requests, {count} connections"
            yield from compare(stage, what, "/s", load, proxies, _with_peers(targets))


def https(stage):
    load, targets = partial(_http1, secure, 32), {ENVOY: Target(least=1.5)}
    with side_by_side(stage) as proxies:
        what = "HTTPS requests, 32 connections"
        return compare(stage, what, "/s", load, proxies, _with_peers(targets))


def http2(stage):
    def load(client, proxy):
        flags = ["--clients=4", "--max-concurrent-streams=64", "--alpn-list=h2", *secure(proxy)]
        return flat_out(client, proxy, *flags, **TIMING[256])

    with side_by_side(stage) as proxies:
        what = "HTTP/2 requests, 4 connections of 64 streams"
        return compare(stage, what, "/s", load, proxies, _with_peers({ENVOY: Target(least=1.5)}))


def handshakes(stage):
    comparisons = _with_peers({ENVOY: Target(least=1)})
    with side_by_side(stage) as proxies:
        return compare(stage, "TLS handshakes", "/s", proxy_loads.handshakes, proxies, comparisons)


def large_body(stage):
    comparisons = _with_peers({ENVOY: Target(least=1)})
    with side_by_side(stage) as proxies:
        for scheme in "http", "https":
            load = partial(proxy_loads.large_body, scheme=scheme)
            what = f"one large body over {scheme.upper()}"
            yield from compare(stage, what, "Gbit/s", load, proxies, comparisons, PER_GIGABYTE)


def p99(stage):
    with side_by_side(stage) as proxies:
        tops = [_http1(plain, 32, as_client(stage), proxies[ENVOY]).value for _ in range(5)]
        rate = median(tops) / 2
        yield Figure(named(stage, "half of the top rate"), "/s", ENVOY, [rate])
        load, comparisons = (
            partial(proxy_loads.paced, rate=rate),
            _with_peers({ENVOY: Target(most=1)}),
        )
        yield from compare(
            stage, "p99 at half of Envoy's top rate", "µs", load, proxies, comparisons
        )


def compare(stage, what, unit, load, proxies, comparisons, cost_unit=PER_REQUEST):
    """Gives a figure for each comparison, and then one of the processor time in the same runs."""
    what, client, shuffler = named(stage, what), as_client(stage), random.Random(0)
    figures = [
        Figure(what, unit, each.subject, against=each.against, target=each.target)
        for each in comparisons
    ]
    costs = {
        (each.subject, each.against): Figure(
            f"{what}: processor time", cost_unit, each.subject, against=each.against
        )
        for each in comparisons
    }

    def one_round(wanting):
        names = sorted({name for figure in wanting for name in (figure.subject, figure.against)})
        shuffler.shuffle(names)
        samples = {name: load(client, proxies[name]) for name in names}
        for figure in wanting:
            ours, theirs = samples[figure.subject], samples[figure.against]
            figure.values.append(ours.value)
            figure.reference.append(theirs.value)
            cost = costs[figure.subject, figure.against]
            cost.values.append(ours.cost)
            cost.reference.append(theirs.cost)

    # A first run grows each proxy's heap and pool, and does not count.
    for proxy in proxies.values():
        load(client, proxy)
    return [*short_rounds(stage).repeat(one_round, figures), *costs.values()]


def short_rounds(stage):
    return replace(stage.rounds, fewest=FEWEST_ROUNDS, seconds=stage.rounds.seconds * SHARE_OF_TIME)


def _with_peers(targets):
    return [Comparison(GATEWAY, peer, targets.get(peer)) for peer in PEERS]


def _http1(way, connections, client, proxy):
    flags = ["--h1", f"--clients={connections}", *way(proxy)]
    return flat_out(client, proxy, *flags, **TIMING[connections])
