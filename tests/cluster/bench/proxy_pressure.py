"""kindlb while its proxy holds very many connections, or has more requests than it can serve.

- `idle-connections`: the memory and processor time that 1,000 and 10,000 connections add, with and
  without TLS, on all cores. If the proxy's limit is lower, it takes as many as are served.
- `saturated`: `status`, and moving a Service to another port, while 512 connections load a confined
  kindlb. Ten seconds count as no answer. Below 90% of a core, the proxy was not saturated.
"""

import itertools
import resource
import socket
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from statistics import median

from harness import manifests
from harness.wait import DEADLINE

from . import proxies
from .creating import add
from .figures import Figure, Target
from .growth import LINEAR
from .observe import (
    POLL_SECONDS,
    Addresses,
    answers,
    milliseconds_since,
    node_port,
    processor_seconds,
    resident_bytes,
)
from .proxies import GATEWAY, HOSTNAME
from .proxy_loads import plain
from .servers import SERVERS

FEW, MANY = 1000, 10_000
# Descriptors that this program needs for other things.
SPARE = 200
TRIES = 10
# What takes longer counts as not answered.
ANSWER_SECONDS = 10
# The share of a core from which the proxy counts as saturated.
SATURATED = 0.9


def idle_connections(stage):
    """Each kind gets a new process, because the heap that one frees would hide the other's."""
    _, limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limit, limit))
    for kind in "HTTP", "HTTPS":
        kindlb = stage.serve_gateways()
        with proxies.certificate() as identity:
            proxy = proxies.gateway(stage, kindlb, identity)
        tls = ssl.create_default_context(cadata=identity.text) if kind == "HTTPS" else None
        yield from _idle(stage, proxy, kind, tls, min(MANY, limit - SPARE))


def _idle(stage, proxy, kind, tls, most):
    def usage():
        stage.wait_until_quiet()
        return resident_bytes(proxy.pid), processor_seconds(proxy.pid)

    def grow_to(count):
        """Gives the memory and the time that all connections so far have taken."""
        with suppress(OSError):
            while len(held) < count:
                held.append(stack.enter_context(_used_connection(proxy, tls)))
        return [now - before for now, before in zip(usage(), at_rest, strict=True)]

    held, at_rest = [], usage()
    with ExitStack() as stack:
        few = grow_to(FEW)
        many = grow_to(most)
        # One that the proxy has closed meanwhile would have cost it nothing.
        for stream in held[0], held[-1]:
            _ask(stream)
    count, subject = len(held), f"{GATEWAY}, {kind}"
    if count < MANY:
        print(f"only {count:,} connections were served; see `ulimit -Hn`", file=sys.stderr)
    yield Figure("idle connections held", "", subject, [count], target=Target(least=MANY))
    measure = f"memory for each of {count:,} idle connections"
    yield Figure(measure, "kB", subject, [many[0] / count / 1000], target=Target(most=30))
    target = Target(most=round(LINEAR.most * count / MANY, 1))
    for at, (what, unit, scale) in enumerate(
        [("memory", "MB", 1e-6), ("processor time", "ms", 1e3)]
    ):
        values, reference = [many[at] * scale], [few[at] * scale]
        measure = f"{what} for {count:,} connections"
        yield Figure(measure, unit, subject, values, f"for {FEW:,}", reference, target)


@contextmanager
def _used_connection(proxy, tls):
    """It has had one request, as one in a client's pool has."""
    stream = socket.create_connection((proxy.address, proxy.https if tls else proxy.http), 10)
    with tls.wrap_socket(stream, server_hostname=HOSTNAME) if tls else stream as stream:
        _ask(stream)
        yield stream


def _ask(stream):
    stream.sendall(f"GET / HTTP/1.1\r\nHost: {HOSTNAME}\r\n\r\n".encode())
    reply = b""
    while not reply.endswith(b"\r\n\r\nok"):
        reply += (piece := stream.recv(4096))
        if not piece or not reply.startswith(b"HTTP/1.1 200"):
            raise ConnectionError(f"the proxy answered {reply!r}")


def saturated(stage):
    """All of kindlb is confined, so that the proxy leaves the rest no idle core to turn to."""
    kindlb = stage.serve_gateways(wrapper=proxies.confined(stage))
    proxy = proxies.gateway(stage, kindlb)
    (service,) = add(stage, 1)
    with Addresses(stage.cluster.api) as addresses:
        address = addresses.of(service)
    ports = itertools.count(81)

    def status():
        command = stage.launcher.spawn("status").process
        # With a timeout, `wait` would poll at ever longer intervals.
        return _soon(lambda: command.poll() is not None) and command.returncode == 0

    def change():
        port = next(ports)
        moved = manifests.tcp(port, SERVERS["http"], name="tcp-80", nodePort=node_port(service))
        stage.cluster.api.patch(
            "services", service["metadata"]["name"], {"spec": {"ports": [moved]}}
        )
        return _soon(lambda: answers(address, port))

    def times():
        """For each action, pairs of its milliseconds and whether it was answered."""
        tries = range(min(TRIES, stage.rounds.most))
        return {name: [_timed(action) for _ in tries] for name, action in actions.items()}

    actions = {"`status`": status, "a Service's change, to its first byte": change}
    stage.wait_until_quiet()
    at_rest = times()
    with _flood(stage, proxy):
        start, used = time.monotonic(), processor_seconds(proxy.pid)
        loaded = times()
        share = (processor_seconds(proxy.pid) - used) / (time.monotonic() - start)
    measure = proxies.named(stage, "while the proxy is saturated")
    target = Target(least=SATURATED * 100)
    yield Figure(measure, "% of a core", "kindlb's processor time", [share * 100], target=target)
    for name, tries in loaded.items():
        usual = [median(taken for taken, _ in at_rest[name])] * len(tries)
        yield Figure(measure, "ms", name, [taken for taken, _ in tries], "at rest", usual)
    unanswered = sum(not was_answered for tries in loaded.values() for _, was_answered in tries)
    yield Figure(measure, "", "not answered", [unanswered], target=Target(most=0))


def _timed(action):
    time.sleep(0.2)
    start = time.monotonic()
    was_answered = action()
    return milliseconds_since(start), was_answered


def _soon(condition):
    deadline = time.monotonic() + ANSWER_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


@contextmanager
def _flood(stage, proxy):
    longest = 2 * TRIES * (ANSWER_SECONDS + 1)
    flags = ["--h1", "--clients=512", f"--duration={longest}", *plain(proxy)]
    command = [*proxies.as_client(stage), "h2load", *flags]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    try:
        time.sleep(0.5)
        yield
        assert process.poll() is None, "h2load ended early, so the proxy was not saturated"
    finally:
        process.kill()
        process.wait(DEADLINE)
