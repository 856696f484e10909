"""Colour is for a person at a terminal who has not declined it."""

import pytest

from .support.shell import NO_ENGINE

ESCAPE = "\x1b["
# No cluster has this name, so kindlb logs a warning and serves nothing.
WARNED_OF = "--cluster=absent"

# The missing engine is an error of the first, and a result of the second.
commands = pytest.mark.parametrize("command", ["run", "doctor"])


def lines_shown(offline, terminal, command, **variables):
    offline(command, wrapper=terminal.wrapper, **variables)
    return terminal.wait_for(NO_ENGINE["DOCKER_HOST"]).splitlines()


@commands
@pytest.mark.parametrize("variables", [{}, {"NO_COLOR": ""}], ids=str)
def test_a_terminal_gets_colour(offline, terminal, command, variables):
    assert all(ESCAPE in line for line in lines_shown(offline, terminal, command, **variables))


@commands
@pytest.mark.parametrize("variables", [{"NO_COLOR": "1"}, {"TERM": "dumb"}], ids=str)
def test_a_terminal_may_decline_it(offline, terminal, command, variables):
    assert not any(ESCAPE in line for line in lines_shown(offline, terminal, command, **variables))


@commands
def test_a_file_gets_none(offline, command):
    result = offline(command, TERM="xterm")

    assert NO_ENGINE["DOCKER_HOST"] in result.output + result.log
    assert ESCAPE not in result.output + result.log


@pytest.mark.parametrize(
    ("variables", "has_colour"), [({}, True), ({"NO_COLOR": "1"}, False)], ids=str
)
def test_the_log_follows_the_same_rules(idle, launcher, terminal, variables, has_colour):
    launcher.spawn(WARNED_OF, wrapper=terminal.wrapper, env=variables)

    lines = terminal.wait_for("warning: ").splitlines()

    assert {ESCAPE in line for line in lines} == {has_colour}


def test_a_log_in_a_file_gets_none(idle, launcher):
    kindlb = launcher.spawn(WARNED_OF, env={"TERM": "xterm"}).wait_for_log("warning: ")

    assert ESCAPE not in kindlb.log()


def test_a_usage_error_follows_the_same_rules(offline, terminal):
    offline("--first", wrapper=terminal.wrapper, TERM="xterm", NO_COLOR="1")
    assert ESCAPE not in terminal.wait_for("--first")

    offline("--second", wrapper=terminal.wrapper, TERM="xterm")
    assert ESCAPE in terminal.wait_for("--second")
