"""Colour is for a person at a terminal who has not declined it."""

import os
import select
import subprocess
import sys
from pathlib import Path

import pytest

from .support.kindlb import Kindlb, interrupt
from .support.offline import NO_ENGINE, Offline, linux_only
from .support.wait import DEADLINE, wait_for

pytestmark = linux_only

ESCAPE = "\x1b["
WAITING = "waiting for a kind cluster"

# The missing engine is an error of the first, and a result of the second.
commands = pytest.mark.parametrize("command", ["run", "doctor"])


def open_terminal() -> tuple[int, int]:
    if sys.platform == "win32":
        raise NotImplementedError("Windows has no pseudo-terminals")
    return os.openpty()


def lines_on_a_terminal(binary: Path, argument: str, until: str, **variables: str) -> list[str]:
    """Returns the whole lines that kindlb has shown by the time one of them has `until`."""
    screen, device = open_terminal()
    env, shown = {"DOCKER_HOST": NO_ENGINE} | variables, b""
    process = subprocess.Popen([binary, argument], env=env, stdout=device, stderr=device)
    try:
        while until.encode() not in shown.rpartition(b"\n")[0]:
            assert select.select([screen], [], [], DEADLINE)[0], shown
            shown += os.read(screen, 4096)
    finally:
        interrupt(process)
        os.close(device)
        os.close(screen)
    return shown.rpartition(b"\n")[0].decode().splitlines()


@commands
@pytest.mark.parametrize(
    ("variables", "has_colour"),
    [({}, True), ({"NO_COLOR": ""}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)],
    ids=str,
)
def test_a_terminal_gets_colour_unless_it_declines(
    binary: Path, command: str, variables: dict[str, str], has_colour: bool
) -> None:
    lines = lines_on_a_terminal(binary, command, "help:", **variables)

    assert any(ESCAPE in line for line in lines) == has_colour


@commands
def test_a_file_gets_none(offline: Offline, command: str) -> None:
    result = offline(command, TERM="xterm")

    assert NO_ENGINE in result.output + result.log
    assert ESCAPE not in result.output + result.log


@pytest.mark.parametrize(("no_color", "has_colour"), [("", True), ("1", False)])
def test_the_log_follows_the_same_rules(kindlb: Kindlb, no_color: str, has_colour: bool) -> None:
    variables = {"DOCKER_HOST": kindlb.engine, "NO_COLOR": no_color}

    lines = lines_on_a_terminal(kindlb.binary, "run", WAITING, **variables)

    assert {ESCAPE in line for line in lines} == {has_colour}


def test_a_log_in_a_file_gets_none(kindlb: Kindlb, tmp_path: Path) -> None:
    log, env = tmp_path / "log", {"DOCKER_HOST": kindlb.engine, "TERM": "xterm"}
    with log.open("wb") as file:
        process = subprocess.Popen([kindlb.binary], env=env, stderr=file)
    try:
        wait_for(lambda: WAITING in log.read_text(), "the log")
    finally:
        interrupt(process)

    assert ESCAPE not in log.read_text()


@pytest.mark.parametrize(("no_color", "has_colour"), [("", True), ("1", False)])
def test_a_usage_error_follows_the_same_rules(
    binary: Path, no_color: str, has_colour: bool
) -> None:
    lines = lines_on_a_terminal(binary, "--wrong", "--wrong", TERM="xterm", NO_COLOR=no_color)

    assert (ESCAPE in lines[0]) == has_colour
