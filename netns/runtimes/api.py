"""The engine's API, as a runtime offers it to its desktop."""

import asyncio
import json
import re
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .catalog import Runtime
from .engine import END_OF_HEAD, get
from .listing import Listing
from .namespace import Namespace
from .relay import CHUNK, splice
from .switches import Switches

VERSION = re.compile(r"^/v[\d.]+")
POLL_SECONDS = 0.05


@dataclass
class Api:
    """Passes every request on, except where the runtime answers otherwise than its engine."""

    runtime: Runtime
    engine: Path
    # Under WSL2 this is the Linux side.
    first_side: Namespace
    switches: Switches
    listing: Listing
    _awake_at: float = 0

    async def serve(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        async with asyncio.TaskGroup() as connections:
            while True:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
                connections.create_task(self._answer(client))

    async def _answer(self, client: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            request = b""
            while END_OF_HEAD not in request:
                if not (more := await loop.sock_recv(client, CHUNK)):
                    return
                request += more
            method, _, rest = request.decode("latin-1").partition(" ")
            target = rest.partition(" ")[0]
            self.switches.record(f"{method} {VERSION.sub('', target)}")
            await self._wake()
            if response := await self._own_response(method, target):
                await loop.sock_sendall(client, response)
                return
            server.setblocking(False)
            await loop.sock_connect(server, str(self.engine))
            await loop.sock_sendall(server, _as_last_request(request))
            await splice(client, server)

    async def _wake(self) -> None:
        """Docker Desktop takes 3 to 10 s to leave Resource Saver, and all requests wait for it."""
        if seconds := self.switches.wake():
            self._awake_at = time.monotonic() + seconds
        await asyncio.sleep(self._awake_at - time.monotonic())

    async def _own_response(self, method: str, target: str) -> bytes | None:
        """Returns None for what the engine is to answer, which includes its errors."""
        match method, VERSION.sub("", urlsplit(target).path).split("/")[1:]:
            case "GET", ["info"] if self.runtime.system:
                if info := await get(self.engine, target):
                    return _response(info | {"OperatingSystem": self.runtime.system})
            case "GET", ["containers", "json"] if self.runtime.lists_late:
                if (summaries := await get(self.engine, target)) is not None:
                    for summary in summaries:
                        self.listing.censor_summary(summary)
                    return _response(summaries)
            case "GET", ["containers", _, "json"] if self.runtime.lists_late:
                if container := await get(self.engine, target):
                    self.listing.censor_inspection(container)
                    return _response(container)
            case "POST", ["containers", name, "start"]:
                return await self._before_start(name)
        return None

    async def _before_start(self, name: str) -> bytes | None:
        while self.switches.stalls_start(name):
            await asyncio.sleep(POLL_SECONDS)
        container = await get(self.engine, f"/containers/{name}/json")
        if not container or container["State"]["Running"]:
            return None
        if self.runtime.is_mirrored and (port := _udp_port_of_linux(container, self.first_side)):
            message = (
                f"Ports are not available: exposing port UDP 127.0.0.1:{port} -> 0.0.0.0:0: "
                f"listen udp4 127.0.0.1:{port}: bind: Only one usage of each socket address "
                "(protocol/network address/port) is normally permitted."
            )
            return _response({"message": message}, HTTPStatus.INTERNAL_SERVER_ERROR)
        self.listing.note_start(container, self.switches.loses_a_port())
        return None


def _udp_port_of_linux(container: Any, linux: Namespace) -> int | None:
    """In mirrored mode Windows, which publishes the ports, cannot bind Linux's ephemeral range.

    See https://github.com/microsoft/WSL/issues/12228.
    """
    with linux.entered():
        first, last = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split())
    asked = (
        int(binding["HostPort"])
        for name, bindings in (container["HostConfig"]["PortBindings"] or {}).items()
        for binding in bindings or []
        if name.endswith("/udp") and binding["HostPort"].isdigit()
    )
    return next((port for port in asked if first <= port <= last), None)


def _as_last_request(request: bytes) -> bytes:
    """With one request per connection, none can pass unseen behind another."""
    if b"\r\nupgrade:" in request.partition(END_OF_HEAD)[0].lower():
        return request
    return request.replace(b"\r\n", b"\r\nConnection: close\r\n", 1)


def _response(value: Any, status: HTTPStatus = HTTPStatus.OK) -> bytes:
    body = json.dumps(value).encode()
    head = (
        f"HTTP/1.1 {status.value} {status.phrase}\r\n"
        "Content-Type: application/json\r\n"
        "Connection: close\r\n"
        f"Content-Length: {len(body)}"
    )
    return head.encode() + END_OF_HEAD + body
