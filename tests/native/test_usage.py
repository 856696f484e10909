"""The commands that need no engine, and wrong usage."""

import json
import re
import subprocess
import tomllib

import pytest

from .conftest import CHECKOUT
from .support.offline import Offline, linux_only

pytestmark = linux_only

COMMANDS = ["run", "start", "stop", "status", "doctor", "connect", "rules", "cleanup", "version"]
COMMANDS += ["restart", "logs", "url", "wait"]


@pytest.mark.parametrize("spelling", ["version", "--version"])
def test_the_version_is_the_crates(offline: Offline, spelling: str) -> None:
    version = tomllib.loads((CHECKOUT / "Cargo.toml").read_text())["package"]["version"]

    result = offline(spelling)

    assert (result.code, result.output, result.log) == (0, f"kindlb {version}\n", "")


@pytest.mark.parametrize("spelling", ["--help", "-h", "help", "-help"])
def test_help_describes_every_command(offline: Offline, spelling: str) -> None:
    result = offline(spelling)

    assert (result.code, result.log) == (0, "")
    assert set(re.findall(r"^  (\S+) +[A-Z]", result.output, re.MULTILINE)) >= set(COMMANDS)
    assert result.output.startswith("Example:\n  sudo kindlb start\n")


@pytest.mark.parametrize("name", ["bash", "zsh", "fish", "powershell"])
def test_completions_know_the_commands_and_flags(offline: Offline, name: str) -> None:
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
def test_bash_completes(offline: Offline, typed: str, offered: set[str]) -> None:
    press_tab = f"""
        COMP_WORDS=(kindlb {typed}) COMP_CWORD={len(typed.split())}
        _kindlb kindlb "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """

    script = offline("completions", "bash").output + press_tab

    assert set(subprocess.check_output(["bash"], input=script, text=True).split()) == offered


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
        ("wait http://shop.test/", "host"),
        ("start --no-names", "--names"),
        ("--pool not-a-range", "not-a-range"),
        ("run --domain=corp.example", "--names"),
        ("start --domain=corp.example", "--names"),
        ("connect --domain=corp.example", "--names"),
        ("completions", "SHELL"),
        ("--gateway-channel beta", "standard"),
        ("--enable-lb-port-mapping=perhaps", "perhaps"),
        ("--forwarder host --access tunnel", "--access tunnel"),
        ("start --forwarder host --access portmap", "--access portmap"),
        ("--forwarder host start --enable-lb-port-mapping", "--enable-lb-port-mapping"),
    ],
)
def test_wrong_usage_exits_2_and_says_what_would_be_right(
    offline: Offline, line: str, named: str
) -> None:
    result = offline(*line.split())

    assert (result.code, result.output) == (2, "")
    assert result.log.startswith("error: ")
    assert named in result.log


@pytest.mark.parametrize("domain", ["", ".", "two words", "a..b", "a#b", "a\nb", "http://a.b"])
def test_a_domain_that_is_none_is_wrong_usage(offline: Offline, domain: str) -> None:
    result = offline("--names", f"--domain={domain}")

    assert result.code == 2
    assert "invalid value" in result.log
    assert "--domain" in result.log


def test_no_engine_is_one_error_with_its_remedy(offline: Offline) -> None:
    result = offline()

    error, remedy = result.log.splitlines()
    assert (result.code, result.output) == (1, "")
    assert re.fullmatch("error: .*/run/absent.sock.*", error)
    assert re.fullmatch("help: .*DOCKER_HOST.*", remedy)


def test_json_holds_for_the_error_that_ends_it(offline: Offline) -> None:
    result = offline("--log-format", "json")

    (record,) = [json.loads(line) for line in result.log.splitlines()]
    assert (result.code, record["level"]) == (1, "error")
    assert "/run/absent.sock" in record["message"]
    assert "DOCKER_HOST" in result.log


def test_there_are_no_images_to_list(offline: Offline) -> None:
    result = offline("list-images")

    assert (result.code, result.output, result.log) == (0, "", "")


@pytest.mark.parametrize(
    "line",
    [
        "-v 2",
        "-v=2",
        "--v 2",
        "--v=2",
        "--verbosity 2",
        "-enable-lb-port-mapping",
        "-enable-lb-port-mapping=false",
        "--enable-lb-port-mapping=true",
        "-enable-log-dumping=false -logs-dir /absent",
        "--gateway-channel disabled --enable-default-ingress=false",
        "--gateway-channel standard --gateway-crds /absent",
        "--enable-default-ingress",
        "-gateway-channel=experimental -gateway-crds=/absent -enable-default-ingress=true",
    ],
)
def test_the_flags_of_cloud_provider_kind_are_accepted(offline: Offline, line: str) -> None:
    result = offline(*line.split())

    assert result.code == 1
    assert "cannot reach the container engine" in result.log
