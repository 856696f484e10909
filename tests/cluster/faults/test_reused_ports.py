"""A source port that is used again while conntrack remembers its last connection."""

import socket
import struct

import pytest

from harness.clients import TIMEOUT, HttpSession
from harness.forwarders import container_forwarder

from .support.rig import every_mode

# These lie below the ephemeral range, where no other socket takes them.
FIRST_SOURCE_PORT = 19300
TCP_REPAIR, TCP_REPAIR_QUEUE, TCP_QUEUE_SEQ, TCP_SEND_QUEUE = 19, 20, 21, 2
# A packet with this TTL passes the forwarder, and ends at the node.
TWO_HOPS = 2


def client(port, sequence_number):
    stream = socket.socket()
    stream.settimeout(TIMEOUT)
    stream.bind(("", port))
    stream.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 1)
    stream.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR_QUEUE, TCP_SEND_QUEUE)
    stream.setsockopt(socket.IPPROTO_TCP, TCP_QUEUE_SEQ, struct.pack("I", sequence_number))
    stream.setsockopt(socket.IPPROTO_TCP, TCP_REPAIR, 0)
    return stream


@container_forwarder
def test_an_unanswered_syn_does_not_spoil_the_next_connection_from_its_port(rig, main):
    """Conntrack keeps the first SYN's window if the next one's sequence number is lower."""
    rig.serve()
    for port, service in enumerate(every_mode(main), FIRST_SOURCE_PORT):
        front = service.reachable(), 80
        with client(port, 2**30) as unanswered, pytest.raises(OSError):
            unanswered.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, TWO_HOPS)
            unanswered.settimeout(0.2)
            unanswered.connect(front)
        with client(port, 1) as stream:
            stream.connect(front)
            assert HttpSession(stream).request().node.startswith("main-")
