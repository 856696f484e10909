"""The GitHub action's steps, with the real install script and the real sudo."""

from pathlib import Path

import pytest
from releases import program
from runner import run_action


@pytest.fixture
def action(site, home):
    def run(repository="owner/kindlb", ref="main", variables=None, **inputs):
        job = {"PATH": "/usr/bin:/bin", "HOME": str(home), "GITHUB_SERVER_URL": site.origin}
        return run_action(inputs, job | (variables or {}), repository, ref)

    return run


def test_with_no_inputs_it_starts_the_latest_release_of_its_repository_as_root(action):
    outcome = action()
    assert (outcome.status, outcome.outputs) == (0, {"version": "1.2.0"})
    assert "called with <start>\nsudo=yes " in outcome.log
    assert Path("/usr/local/bin/kindlb").read_bytes() == program("1.2.0")


@pytest.mark.parametrize(
    ("ref", "given", "installed"),
    [("v1.0.0", "", "1.0.0"), ("v1", "", "1.2.0"), ("v1.0.0", "latest", "1.2.0")],
)
def test_the_version_is_the_input_or_else_the_tag(action, ref, given, installed):
    assert action(ref=ref, version=given).outputs == {"version": installed}


def test_without_sudo_it_installs_at_home_and_extends_the_path(action, home):
    outcome = action(sudo="false")
    assert "called with <start>\nsudo= " in outcome.log
    assert outcome.path == [f"{home}/.local/bin"]
    assert (home / ".local/bin/kindlb").exists() and not Path("/usr/local/bin/kindlb").exists()


def test_the_settings_of_the_job_get_past_sudo(action):
    outcome = action(variables={"KINDLB_MODE": "pod", "DOCKER_HOST": "unix:///run/none"})
    assert "sudo=yes mode=pod engine=unix:///run/none\n" in outcome.log


def test_flags_are_split_into_words_and_never_run(action):
    outcome = action(flags="--cluster a\r\n  --class=$(id) * ;exit\n")
    assert "called with <start> <--cluster> <a> <--class=$(id)> <*> <;exit>\n" in outcome.log


def test_it_can_install_without_starting(action):
    outcome = action(start="false")
    assert outcome.outputs == {"version": "1.2.0"} and "called with" not in outcome.log


def test_used_by_its_path_it_needs_a_url(action, site):
    assert "help: give the input url" in action(repository="", ref="").log
    assert action(repository="", ref="", url=site.url).status == 0


@pytest.mark.parametrize("name", ["sudo", "start"])
def test_a_switch_is_true_or_false(action, site, name):
    outcome = action(**{name: "yes"})
    assert (outcome.status, site.requests) == (2, [])
    assert "true or false" in outcome.log


def test_a_wrong_checksum_fails_the_step_and_starts_no_older_kindlb(action, site):
    assert action(start="false", version="1.0.0").status == 0
    site.archive().write_bytes(b"something else")
    outcome = action()
    assert outcome.status == 1
    assert "the checksum of" in outcome.log and "called with" not in outcome.log


def test_a_failed_start_fails_the_step(action):
    outcome = action(flags="--wrong")
    assert outcome.status == 1 and "called with <start> <--wrong>" in outcome.log
