"""Every flag of `run` and `start` is also KINDLB_<NAME>."""

import re

from .support.offline import Offline, linux_only

pytestmark = linux_only


def serving_flags(offline: Offline) -> set[str]:
    text = offline("run", "--help-all").output
    flags = set(re.findall(r"^ +(?:-\w, )?--([a-z-]+)", text, re.MULTILINE)) - {"help"}
    assert {"pool", "verbosity"} <= flags
    return flags


def variable(flag: str) -> str:
    return "KINDLB_" + flag.upper().replace("-", "_")


def test_each_flag_reads_its_variable(offline: Offline) -> None:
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
        assert (
            f"{variable(flag)}=marker" in offline("--help-all", **{variable(flag): "marker"}).output
        )


def test_a_domain_needs_names(offline: Offline) -> None:
    result = offline("run", KINDLB_DOMAIN="example.org")

    assert result.code == 2
    assert "--names" in result.log


def test_empty_variables_count_as_unset(offline: Offline) -> None:
    empty = {variable(flag): "" for flag in serving_flags(offline)}

    assert offline("run", **empty) == offline("run")
