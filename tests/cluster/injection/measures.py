"""What a client can tell of a fault. A busy machine only adds time, so no test bounds it above."""

import math
import socket

import pytest

from harness.observe import SILENCE
from harness.wait import seconds

each_way = pytest.mark.parametrize(
    "way",
    ["host", "container", pytest.param("tunnel", marks=pytest.mark.extended)],
    indirect=True,
)

DELAY = 0.3
DELAY_FLAG = f"--delay={DELAY}s"


def is_delayed(request, *arguments):
    """Whether even the quickest of a few requests takes the delay."""
    return all(seconds(request, *arguments) > DELAY * 0.95 for _ in range(3))


def assert_share(count, total, share):
    """Five standard deviations, which chance exceeds once in two million runs."""
    assert abs(count - total * share) <= 5 * math.sqrt(total * share * (1 - share)), (count, total)


def udp_answers(client, address, total):
    """Sends in bursts that no buffer drops, and counts the answers."""
    answers = 0
    with client.connect(address, 53, socket.SOCK_DGRAM) as flow:
        for burst in range(total // 20, 0, -1):
            for _ in range(20):
                flow.send(b"echo")
            flow.settimeout(0.01 if burst > 1 else SILENCE)
            try:
                while flow.recv(16):
                    answers += 1
            except TimeoutError:
                pass
    return answers


def resets(request, total):
    count = 0
    for _ in range(total):
        try:
            request()
        except (ConnectionResetError, ConnectionRefusedError, BrokenPipeError):
            count += 1
    return count


def exchange(flow):
    flow.send(b"echo")
    assert flow.recv(16) == b"echo"
