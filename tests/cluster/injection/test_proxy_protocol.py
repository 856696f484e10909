"""The PROXY protocol, with the real nginx behind it, which needs a header on each connection."""

import socket
import subprocess
from contextlib import contextmanager

import pytest

from harness import lab, netns
from harness.manifests import DUAL_STACK, tcp, udp
from harness.observe import HOST_PORTS, LOCALHOST
from harness.specs import MODE
from harness.wait import DEADLINE, eventually

from .measures import DELAY_FLAG, each_way, is_delayed, resets

HEADER = "kindlb.dev/proxy-protocol"
PORT = 8100
CONFIG = f"""daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off;
  client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t;
  scgi_temp_path t;
  server {{
    listen [::]:{PORT} ipv6only=off proxy_protocol;
    return 200 "$proxy_protocol_addr $proxy_protocol_port
                $proxy_protocol_server_addr $proxy_protocol_server_port";
  }}
}}"""


@pytest.fixture
def nginx(second, tmp_path):
    """It runs on the network of the cluster's backend, as if that pod ran it."""
    (tmp_path / "nginx.conf").write_text(CONFIG)
    command = [lab.built("nginx") / "usr/sbin/nginx", "-p", tmp_path, "-c", "nginx.conf"]
    with netns.entered(second.backends[0].client().namespace):
        process = subprocess.Popen([*command, "-e", "stderr"])
    yield
    process.kill()
    process.wait(DEADLINE)


def ask(client, address, port=80):
    """Gives the client and the server that nginx was told of, and the client's own address."""
    with client.connect(address, port) as stream, stream.makefile("rb") as reader:
        stream.sendall(b"GET / HTTP/1.0\r\n\r\n")
        words = reader.read().decode().rpartition("\r\n")[2].split()
        if len(words) != 4:
            raise ConnectionResetError("nginx has not answered")
        return (words[0], int(words[1])), (words[2], int(words[3])), stream.getsockname()[:2]


@contextmanager
def listening(pod):
    with netns.entered(pod.client().namespace):
        listener = socket.create_server(("0.0.0.0", PORT))
    with listener:
        listener.settimeout(DEADLINE)
        yield listener


@pytest.mark.parametrize(("version", "mode"), [("v1", "passthrough"), ("v2", "pod")])
def test_nginx_learns_each_clients_address(second, desk, nginx, version, mode):
    annotations = {HEADER: version, MODE: mode, HOST_PORTS: "80:18100"}
    service = second.service(tcp(80, PORT), udp(53), annotations=annotations, **DUAL_STACK)

    for family in "IPv4", "IPv6":
        address = service.reachable(family)
        for client in desk.client, second.backends[0].client():
            told, server, own = ask(client, address)
            # A pod's connection leaves its node with the node's address.
            expected = own[0] if client is desk.client else second.control_plane.address(family)
            assert (told[0], server) == (expected, (address, 80))
    told, _, own = ask(desk.client, LOCALHOST, 18100)
    assert told == own
    assert eventually(lambda: desk.client.udp(service.address(), timeout=1)).received == len("who")


@each_way
def test_it_answers_this_machine_and_pods_and_takes_faults(second, desk, nginx):
    annotations = {"load-balancer.hetzner.cloud/uses-proxyprotocol": "true"}
    service = second.service(tcp(80, PORT), annotations=annotations)
    address = service.reachable()

    for client in desk.client, second.backends[0].client():
        assert ask(client, address)[1] == (address, 80)
    assert [event for event in service.events() if event["type"] == "Warning"] == []

    desk.fault(service.name, DELAY_FLAG)
    assert is_delayed(ask, desk.client, address)
    desk.fault(service.name, "--reset=100%")
    assert resets(lambda: ask(desk.client, address), 5) == 5


@pytest.mark.parametrize(
    ("version", "start"), [("v1", b"PROXY TCP4"), ("v2", b"\r\n\r\n\0\r\nQUI")]
)
def test_the_header_comes_before_the_client_says_anything(second, desk, version, start):
    with listening(second.backends[0]) as listener:
        service = second.service(tcp(80, PORT), annotations={HEADER: version})

        with desk.client.connect(service.reachable(), 80), listener.accept()[0] as connection:
            assert connection.recv(len(start)) == start
