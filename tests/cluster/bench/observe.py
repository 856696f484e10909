"""Timing what happens to Services, at little cost to the machine."""

import re
import socket
import threading
import time
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path

from harness import manifests
from harness.cluster import TEST_LABEL
from harness.wait import wait_for

from .servers import APP, SERVERS, WHO

POLL_SECONDS = 0.002
PATIENCE = 300
POD_MODE = {"kindlb.dev/mode": "pod"}


def web_service(app=APP, label=TEST_LABEL, **options):
    manifest = manifests.service(manifests.tcp(80, SERVERS["http"]), app=app, **options)
    manifest["metadata"]["labels"] = {label: "test"}
    return manifest


class Addresses:
    """Learns of addresses from a watch, as `kubectl wait` does."""

    def __init__(self, api):
        self._known, self._changed, self._is_wanted = {}, threading.Condition(), True
        changes = api.watch("services", timeoutSeconds=PATIENCE * 2)
        threading.Thread(target=self._follow, args=[changes], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._is_wanted = False

    def of(self, created):
        """Waits for the address."""
        name = created["metadata"]["name"]
        with self._changed:
            assert self._changed.wait_for(lambda: name in self._known, PATIENCE), f"{name} has none"
            return self._known[name]

    def _follow(self, changes):
        # The cluster may be deleted first.
        with suppress(OSError, HTTPException):
            for service in changes:
                if not self._is_wanted:
                    return
                for entry in service["status"]["loadBalancer"].get("ingress", []):
                    with self._changed:
                        self._known[service["metadata"]["name"]] = entry["ip"]
                        self._changed.notify_all()


def node_port(created):
    return created["spec"]["ports"][0]["nodePort"]


def answers(address, port):
    """Whether a request gets its first byte. A connection here takes microseconds, or never."""
    with suppress(OSError), socket.create_connection((address, port), timeout=0.005) as stream:
        stream.settimeout(5)
        stream.sendall(b"GET / HTTP/1.0\r\n\r\n")
        return bool(stream.recv(1))
    return False


def wait_for_endpoints(address, port, count):
    """Until that many have answered, because a path that skips one would be measured unfairly."""
    seen = set()
    request = f"GET {WHO} HTTP/1.1\r\nHost: bench.test\r\nConnection: close\r\n\r\n".encode()

    def all_have_answered():
        for _ in range(2 * count):
            with socket.create_connection((address, port), timeout=1) as stream:
                stream.sendall(request)
                with stream.makefile() as reply:
                    seen.update(reply.readlines()[-1:])
        return len(seen) == count

    wait_for(all_have_answered, f"{count} endpoints to answer through {address}:{port}")


def first_byte(address, port):
    """When it came."""
    deadline = time.monotonic() + PATIENCE
    while not answers(address, port):
        assert time.monotonic() < deadline, f"{address}:{port} does not answer"
        time.sleep(POLL_SECONDS)
    return time.monotonic()


def milliseconds_since(start):
    return (time.monotonic() - start) * 1000


def resident_bytes(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) * 1024


def processor_seconds(pid):
    """Of all its threads. /proc counts in steps of 10 ms, so this reads the process's clock."""
    # What clock_getcpuclockid(3) gives on Linux. Python has no such function.
    return time.clock_gettime(~pid << 3 | 2)
