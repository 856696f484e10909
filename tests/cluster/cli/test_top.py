"""`top`, in a pipe and on a terminal."""

import fcntl
import os
import pty
import signal
import struct
import subprocess
import termios
from contextlib import suppress

import pytest

from harness.clients import host
from harness.ingress import path, rule
from harness.wait import DEADLINE, wait_for
from ingress.support.web import Browser

pytestmark = pytest.mark.usefixtures("daemon")

ENTER_SCREEN, LEAVE_SCREEN = "\x1b[?1049h", "\x1b[?1049l"


def rows(top):
    header, *lines = top.output().split("\n")[:-1] or [""]
    return [dict(zip(header.split(), line.split(), strict=True)) for line in lines]


def busy_row(top, name, column, send):
    """Sends traffic until a line of this name has some in the column."""

    def find():
        send()
        own = (row for row in rows(top) if row["NAME"] == name)
        return next((row for row in own if row[column] not in ("0", "-")), None)

    return wait_for(find, f"{column} for {name}")


def test_a_pipe_gets_each_owner_or_each_of_its_backends(main, launcher):
    service, empty = main.service(), main.service(app="absent", type="ClusterIP")
    ingress = main.ingress(rule("top.test", path("/", service.name), path("/empty", empty.name)))
    address, browser = service.reachable(), Browser(ingress.address())
    browser.wait_for_status(200, "http://top.test/")
    names = ["--context", "kind-main"], [f"svc/{service.name}"], ["top.test"]
    of_all, of_service, of_host = tops = [launcher.spawn("top", *name) for name in names]

    kernel = busy_row(of_all, f"svc/default/{service.name}", "CONN/S", lambda: host.http(address))
    assert [kernel[column] for column in ("REQ/S", "ERR/S", "P50", "P99")] == ["-", "0", "-", "-"]
    broken = busy_row(
        of_all,
        f"ingress/default/{ingress.name}",
        "ERR/S",
        lambda: browser.get("http://top.test/empty"),
    )
    assert (broken["CONN/S"], broken["REQ/S"]) == ("-", broken["ERR/S"])

    for pod in main.backends:
        row = busy_row(of_host, pod.name, "REQ/S", lambda: browser.get("http://top.test/"))
        assert (row["STATE"], row["ERR/S"], row["P99"][-1]) == ("ready", "0", "s")
    node = host.http(address).node
    assert busy_row(of_service, node, "CONN/S", lambda: host.http(address))["ERR/S"] == "-"
    assert "backends are nodes" in of_service.log()
    for top in tops:
        top.stop()


@pytest.mark.parametrize("ending", [b"q", b"\x03", signal.SIGTERM], ids=["q", "ctrl-c", "sigterm"])
def test_a_terminal_gets_a_screen_and_is_restored(main, launcher, ending):
    service = main.service()
    service.reachable()
    controller, terminal = pty.openpty()
    os.set_blocking(controller, False)
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    settings, shown = termios.tcgetattr(terminal), bytearray()

    def shows(text):
        with suppress(BlockingIOError):
            shown.extend(os.read(controller, 65536))
        return text.encode() in shown

    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    top = subprocess.Popen([launcher.binary, "top"], env={}, start_new_session=True, **streams)
    try:
        wait_for(lambda: shows(ENTER_SCREEN) and shows(service.name), "the first screen")
        assert termios.tcgetattr(terminal) != settings
        if isinstance(ending, bytes):
            os.write(controller, ending)
        else:
            top.send_signal(ending)

        wait_for(lambda: shows(LEAVE_SCREEN), "the screen to be left")
        assert (top.wait(DEADLINE), termios.tcgetattr(terminal)) == (0, settings)
    finally:
        top.kill()
        os.close(controller)
        os.close(terminal)
