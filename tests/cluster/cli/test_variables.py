"""Every flag of `run` and `start` is also KINDLB_<NAME>."""

import json
import re

from harness.clients import host
from harness.specs import free_address


def serving_flags(offline):
    text = offline("run", "--help").output
    flags = set(re.findall(r"^ +(?:-\w, )?--([a-z-]+)", text, re.MULTILINE)) - {"help"}
    assert {"pool", "verbosity"} <= flags
    return flags


def variable(flag):
    return "KINDLB_" + flag.upper().replace("-", "_")


def test_each_flag_reads_its_variable(offline):
    takes_any_text = {
        "cluster",
        "class",
        "forwarder-image",
        "gateway-crds",
        "ingress-class",
        "logs-dir",
    }

    for flag in serving_flags(offline) - takes_any_text:
        # A word alone would be a domain.
        result = offline("run", **{variable(flag): "non sense"})
        assert result.code == 2, flag
        assert f"--{flag}" in result.log
    for flag in takes_any_text:
        assert f"{variable(flag)}=marker" in offline("--help", **{variable(flag): "marker"}).output


def test_a_domain_needs_names(offline):
    result = offline("run", KINDLB_DOMAIN="example.org")

    assert result.code == 2
    assert "--names" in result.log


def test_empty_variables_count_as_unset(offline):
    empty = {variable(flag): "" for flag in serving_flags(offline)}

    assert offline("run", **empty) == offline("run")


def test_variables_reach_a_background_daemon_and_a_flag_wins(main, shell, idle):
    overruled, address = free_address(main.network), free_address(main.network)
    variables = {
        "KINDLB_CLUSTER": "main,absent",
        "KINDLB_CLASS": "example.com/lb",
        "KINDLB_MODE": "passthrough",
        "KINDLB_LOG_FORMAT": "json",
        "KINDLB_POOL": f"{overruled}-{overruled}",
    }

    started = shell.succeed("start", f"--pool={address}-{address}", env=variables)
    service = main.service(loadBalancerClass="example.com/lb")

    assert service.reachable() == address
    assert host.http(address).node.startswith("main-")
    assert shell.status_of(service)["mode"] == "passthrough"
    assert [cluster["name"] for cluster in shell.status()["clusters"]] == ["main"]
    assert json.loads(started.log.splitlines()[0])["level"] == "info"
