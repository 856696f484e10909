"""A socket that leads to the lab's engine, and can go away or be slow for kindlb alone."""

import os
import re
import socket
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.daemon import ENGINE_USER

PATH = Path("/run/flaky-docker.sock")
START_REQUEST = re.compile(rb"POST \S*/containers/\w+/start")


class EngineSocket:
    def __init__(self):
        self.environment = {"DOCKER_HOST": f"unix://{PATH}"}
        self._listener = self._accepting = None
        self._connections = set()
        self._may_start = threading.Event()
        self._may_start.set()

    @contextmanager
    def slow_to_start_containers(self):
        """Requests to start one wait until the block ends."""
        self._may_start.clear()
        try:
            yield
        finally:
            self._may_start.set()

    @contextmanager
    def gone(self):
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def __enter__(self):
        PATH.unlink(missing_ok=True)
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(str(PATH))
        os.chown(PATH, 0, *ENGINE_USER.groups())
        PATH.chmod(0o660)
        self._listener.listen()
        self._accepting = _in_background(self._accept)
        return self

    def __exit__(self, *_):
        PATH.unlink()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._accepting.join()
        self._listener.close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                self._connections.add(client)
                _in_background(self._relay, client)

    def _relay(self, client):
        with client, socket.socket(socket.AF_UNIX) as server, suppress(OSError):
            server.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
            requests = _in_background(self._copy, client, server)
            self._copy(server, client)
            requests.join()
        self._connections.discard(client)

    def _copy(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                if START_REQUEST.match(data):
                    self._may_start.wait()
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_WR)


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
