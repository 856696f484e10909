"""Gateways and routes by the thousand, and timing what happens to them."""

import json
import socket
import threading
import time
from contextlib import suppress
from http.client import HTTPConnection, HTTPException

from gateway.support.objects import COLLECTIONS, GROUP, GatewayApi, verdicts
from harness import manifests
from harness.wait import wait_for

from .creating import in_parallel
from .observe import PATIENCE
from .servers import APP, SERVERS

# A write takes a few milliseconds, and the times are judged against that.
POLL_SECONDS = 0.0005


class Gateways(GatewayApi):
    def pods(self):
        """A Service of the servers, once it has them all."""
        service = self.backend(manifests.tcp(80, SERVERS["http"]), app=APP)
        count = len(self.cluster.workers)
        wait_for(lambda: len(self.endpoints(service.name)) == count, "the servers' endpoints")
        return service

    def post(self, kind, name, spec):
        """Unlike `make`, it takes a name, and leaves the object to `delete_all`."""
        manifest = {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": {"name": name}}
        return self.call("POST", kind, body=manifest | {"spec": spec})

    def delete_every(self, kind):
        names = sorted(self.names(kind))
        in_parallel(self, len(names), lambda own, number: own.call("DELETE", kind, names[number]))

    def delete_all(self):
        """Also what an interrupted run has left."""
        for kind in "HTTPRoute", "Gateway", "Secret":
            self.delete_every(kind)
        self.clean()

    def changes(self, kind):
        """Returns once the server watches, and gives only what changes from now on.

        The server closes a watch that falls behind, as one does that begins with 3,000 routes.
        """
        now = self._request("GET", f"{COLLECTIONS[kind]}?limit=1")["metadata"]["resourceVersion"]
        query = f"watch&resourceVersion={now}&timeoutSeconds={PATIENCE * 2}"
        connection = self._connect(timeout=None)
        connection.request("GET", f"{COLLECTIONS[kind]}?{query}")
        return connection.sock, connection.getresponse()


class Statuses:
    """Learns from a watch what `read` finds in each object's status."""

    def __init__(self, api, kind, read):
        self._known, self._changed, self._has_ended = {}, threading.Condition(), False
        self._stream, lines = api.changes(kind)
        threading.Thread(target=self._follow, args=[lines, read], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with suppress(OSError):
            self._stream.shutdown(socket.SHUT_RDWR)

    def of(self, name):
        """Waits until `read` has found something."""
        with self._changed:
            is_over = self._changed.wait_for(
                lambda: name in self._known or self._has_ended, PATIENCE
            )
            assert is_over, f"{name} gets no status"
            assert name in self._known, f"the watch ended before it brought the status of {name}"
            return self._known[name]

    def _follow(self, lines, read):
        with lines, suppress(OSError, HTTPException, ValueError):
            for line in lines:
                changed = json.loads(line)["object"]
                if changed["kind"] != "Status" and (found := read(changed.get("status", {}))):
                    with self._changed:
                        self._known[changed["metadata"]["name"]] = found
                        self._changed.notify_all()
        with self._changed:
            self._has_ended = True
            self._changed.notify_all()


def address_in(status):
    return next((entry["value"] for entry in status.get("addresses", [])), None)


def is_accepted(status):
    found = [verdicts(parent["conditions"]) for parent in status.get("parents", [])]
    return any(each.get("Accepted", [None])[0] == "True" for each in found)


class Asker:
    """Requests on one connection, which is opened again if it breaks."""

    def __init__(self, address, port=80):
        self._connection = HTTPConnection(address, port, timeout=5)
        # Every outcome of `first_200` that was neither 200 nor 404.
        self.errors = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()

    def ask(self, hostname, path):
        """The status, or else what went wrong as text."""
        try:
            if not self._connection.sock:
                self._connect()
            self._connection.request("GET", path, headers={"Host": hostname})
            response = self._connection.getresponse()
            response.read()
            return response.status
        except (OSError, HTTPException) as error:
            self._connection.close()
            return repr(error)

    def first_200(self, hostname="bench.test", path="/"):
        """When it came."""
        deadline = time.monotonic() + PATIENCE
        while (status := self.ask(hostname, path)) != 200:
            assert time.monotonic() < deadline, f"{hostname}{path} answers {status}"
            if status != 404:
                self.errors.append(status)
            time.sleep(POLL_SECONDS)
        return time.monotonic()

    def _connect(self):
        """A connection here takes microseconds, or never: the kernel would wait a second."""
        place = self._connection.host, self._connection.port
        self._connection.sock = socket.create_connection(place, timeout=0.005)
        self._connection.sock.settimeout(self._connection.timeout)
