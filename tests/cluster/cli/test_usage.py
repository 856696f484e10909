"""The commands that need no engine, and wrong usage."""

import re
import tomllib

import pytest

from harness import lab
from harness.commands import run

COMMANDS = ["run", "start", "stop", "status", "doctor", "connect", "rules", "cleanup", "version"]
COMMANDS += ["restart", "logs", "url"]


@pytest.mark.parametrize("spelling", ["version", "--version"])
def test_the_version_is_the_crates(offline, spelling):
    version = tomllib.loads((lab.CHECKOUT / "Cargo.toml").read_text())["package"]["version"]

    result = offline(spelling)

    assert (result.code, result.output, result.log) == (0, f"kindlb {version}\n", "")


@pytest.mark.parametrize("spelling", ["--help", "-h", "help", "-help"])
def test_help_describes_every_command(offline, spelling):
    result = offline(spelling)

    assert (result.code, result.log) == (0, "")
    assert set(re.findall(r"^  (\S+) +[A-Z]", result.output, re.MULTILINE)) >= set(COMMANDS)
    assert result.output.startswith("Example:\n  sudo kindlb start\n")


@pytest.mark.parametrize("name", ["bash", "zsh", "fish", "powershell"])
def test_completions_know_the_commands_and_flags(offline, name):
    result = offline("completions", name)

    assert (result.code, result.log) == (0, "")
    assert [word for word in [*COMMANDS, "metrics-address"] if word not in result.output] == []


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("sta", {"start", "status"}),
        ("start --keep", {"--keep-on-exit"}),
        ("start --access t", {"tunnel"}),
    ],
)
def test_bash_completes(offline, typed, offered):
    press_tab = f"""
        COMP_WORDS=(kindlb {typed}) COMP_CWORD={len(typed.split())}
        _kindlb kindlb "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """

    assert (
        set(run("bash", stdin=offline("completions", "bash").output + press_tab).split()) == offered
    )


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("strat", "start"),
        ("--pools 10.0.0.0/24", "--pool"),
        ("--forwarder kernel", "container"),
        ("start --pool 10.0.0.9-10.0.0.1", "10.0.0.9-10.0.0.1"),
        ("--metrics-address 9107", "127.0.0.1:9107"),
        ("--log-format xml", "json"),
        ("-v loud", "loud"),
        ("status -o yaml", "json"),
        ("doctor a/b/c/d", "NAMESPACE/NAME"),
        ("url web --timeout soon", "90s"),
        ("completions", "SHELL"),
        ("--gateway-channel beta", "standard"),
        ("--enable-lb-port-mapping=perhaps", "perhaps"),
        ("--forwarder host --access tunnel", "--access tunnel"),
        ("start --forwarder host --access portmap", "--access portmap"),
        ("--forwarder host start --enable-lb-port-mapping", "--enable-lb-port-mapping"),
    ],
)
def test_wrong_usage_exits_2_and_says_what_would_be_right(offline, line, named):
    result = offline(*line.split())

    assert (result.code, result.output) == (2, "")
    assert result.log.startswith("error: ")
    assert named in result.log
