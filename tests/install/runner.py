"""Runs the GitHub action's steps as a runner would, as far as this action needs one.

usage: runner.py as-workflow       prints the steps as a workflow, for actionlint
       runner.py NAME=VALUE...     runs the action with these inputs
"""

import os
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml

FOLDER = Path(__file__).parents[2] / ".github/actions/kindlb"
ACTION = yaml.safe_load((FOLDER / "action.yml").read_text())
BASH = ["bash", "--noprofile", "--norc", "-e", "-o", "pipefail"]


@dataclass
class Outcome:
    status: int
    log: str
    outputs: dict[str, str]
    path: list[str]


def expand(text, context):
    """Fills in expressions. One that is more than a known name is a KeyError."""
    return re.sub(r"\$\{\{ (.*?) \}\}", lambda found: context[found[1]], text)


def run_action(inputs, environment, repository="", ref=""):
    assert inputs.keys() <= ACTION["inputs"].keys()
    context = {"github.action_repository": repository, "github.action_ref": ref}
    for name, declared in ACTION["inputs"].items():
        context[f"inputs.{name}"] = inputs.get(name, declared["default"])

    log, path = "", []
    for step in ACTION["runs"]["steps"]:
        assert step.keys() <= {"id", "name", "shell", "env", "run"} and step["shell"] == "bash"
        with tempfile.TemporaryDirectory() as folder:
            script, outputs, added = (Path(folder, name) for name in ("step", "outputs", "path"))
            script.write_text(expand(step["run"], context))
            outputs.touch()
            added.touch()
            variables = {name: expand(value, context) for name, value in step["env"].items()}
            variables.update(GITHUB_ACTION_PATH=FOLDER, GITHUB_OUTPUT=outputs, GITHUB_PATH=added)
            done = subprocess.run(
                [*BASH, script],
                env=environment | variables,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=240,
            )
            log += done.stdout
            path += added.read_text().splitlines()
            for line in outputs.read_text().splitlines():
                name, value = line.split("=", 1)
                context[f"steps.{step['id']}.outputs.{name}"] = value
        if done.returncode:
            return Outcome(done.returncode, log, {}, path)
    values = {name: expand(output["value"], context) for name, output in ACTION["outputs"].items()}
    return Outcome(0, log, values, path)


def as_workflow():
    inputs = {name: {"type": "string"} | declared for name, declared in ACTION["inputs"].items()}
    job = {
        "runs-on": "ubuntu-24.04",
        "outputs": {name: output["value"] for name, output in ACTION["outputs"].items()},
        "steps": ACTION["runs"]["steps"],
    }
    return yaml.safe_dump({"on": {"workflow_call": {"inputs": inputs}}, "jobs": {"action": job}})


if __name__ == "__main__":
    if sys.argv[1:] == ["as-workflow"]:
        print(as_workflow())
    elif Path("/run/kindlb-lab").exists():
        outcome = run_action(dict(pair.split("=", 1) for pair in sys.argv[1:]), dict(os.environ))
        print(outcome.log, end="")
        sys.exit(outcome.status)
    else:
        sys.exit("error: the action runs only in a lab\nhelp: run `scripts/check-install action`")
