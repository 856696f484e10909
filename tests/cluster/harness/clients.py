"""Traffic from the host, a node, a pod or a container, to the server of netns/backend."""

import json
import socket
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

from . import netns
from .commands import run

TIMEOUT = 10
LARGEST_DATAGRAM = 65535


@dataclass(frozen=True)
class Answer:
    """Who answered, on which target port, and what it saw."""

    pod: str
    node: str
    client: str
    port: int
    received: int

    @classmethod
    def parse(cls, line):
        # After a node's restart, another pod may have a backend's address for a moment.
        try:
            return cls(**json.loads(line))
        except ValueError:
            raise ConnectionError(f"not a backend's answer: {line[:80]!r}") from None


class HttpSession:
    """One connection for many requests. It fails rather than reconnect."""

    def __init__(self, stream):
        self._connection = HTTPConnection(*stream.getpeername()[:2])
        self._connection.sock = stream
        self._connection.auto_open = False
        self._own_port = stream.getsockname()[1]

    def request(self, body=None):
        try:
            self._connection.request("POST" if body else "GET", "/", body)
            return Answer.parse(self._connection.getresponse().read())
        except OSError as error:
            error.add_note(f"asking from port {self._own_port}")
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._connection.close()


@dataclass(frozen=True)
class Client:
    """A place to connect from. Each call is one attempt, and raises OSError if that fails."""

    namespace: Path

    def connect(self, address, port, kind=socket.SOCK_STREAM, timeout=TIMEOUT, source=None):
        """A connected socket. `source` is an address and a port to bind."""
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        with netns.entered(self.namespace):
            connection = socket.socket(family, kind)
        try:
            connection.settimeout(timeout)
            if source:
                connection.bind(source)
            connection.connect((address, port))
        except OSError as error:
            own_port = connection.getsockname()[1]
            connection.close()
            error.add_note(f"connecting to {address} port {port} from port {own_port}")
            raise
        return connection

    def http_session(self, address, port=80, **options):
        return HttpSession(self.connect(address, port, **options))

    def http(self, address, port=80, body=None, **options):
        with self.http_session(address, port, **options) as session:
            return session.request(body)

    def echo(self, address, port, data, **options):
        """Sends `data`, which must fit the socket buffers, half-closes, and reads to the end."""
        with self.connect(address, port, **options) as stream, stream.makefile("rb") as reader:
            stream.sendall(data)
            stream.shutdown(socket.SHUT_WR)
            return reader.read()

    def datagrams(self, address, port, data, replies=1, **options):
        with self.connect(address, port, socket.SOCK_DGRAM, **options) as flow:
            flow.send(data)
            return [flow.recv(LARGEST_DATAGRAM) for _ in range(replies)]

    def udp(self, address, port=53, **options):
        return Answer.parse(self.datagrams(address, port, b"who", **options)[0])

    def ping(self, address):
        return self.run("ping", "-n", "-c1", f"-w{TIMEOUT}", address)

    def run(self, *command, **options):
        """Runs one of the machine's programs on this client's network."""
        with netns.entered(self.namespace):
            return run(*command, **options)


host = Client(netns.HOST)


def assert_refused(request, *arguments):
    try:
        answer = request(*arguments)
    except ConnectionRefusedError:
        return
    raise AssertionError(f"{arguments} was not refused: {answer}")
