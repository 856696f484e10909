"""A user's shell, in which the manual's commands run unchanged. The folder `bin` adapts them."""

import os
import re
import subprocess
from functools import cache
from pathlib import Path

from harness import lab, netns
from harness.daemon import ENGINE_USER
from harness.wait import eventually

# The longest step creates a cluster.
STEP_SECONDS = 600
# These report how things stand and wait for nothing, so a reader would run them again.
REPORTS = ("kindlb status", "kindlb doctor")


@cache
def tools():
    return lab.built("manual")


class Terminal:
    """`side` is that of an imitated runtime. Variables last from one step to the next."""

    def __init__(self, binary, folder, side=None, **variables):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        self._namespace = side.namespace if side else netns.HOST
        self._saved = folder / "variables"
        self._saved.write_text("")
        path = [Path(__file__).parent / "bin", tools() / "bin", os.environ["PATH"]]
        self._environment = {
            "PATH": ":".join(map(str, path)),
            "HOME": str(folder),
            "DOCKER_HOST": side.docker_host if side else os.environ["DOCKER_HOST"],
            "LAB_PATH": os.environ["PATH"],
            "LAB_KINDLB": str(binary),
            "LAB_NGINX": str(tools() / "nginx.tar"),
            "LAB_UID": str(ENGINE_USER.uid),
            "LAB_GROUP": str(*ENGINE_USER.groups()),
        } | variables

    def follow(self, steps, varying=None):
        """Runs the steps, compares what the page shows, and returns the last one's output.

        `varying` is a pattern for the parts of the output that differ from run to run.
        """
        assert steps, "the page has no commands here"
        for step in steps:
            if step.shown is None:
                output = self.run(step.commands)
            elif step.commands.startswith(REPORTS):
                output = eventually(lambda step=step: self._compare(step, varying))
            else:
                output = self._compare(step, varying)
        return output

    def run(self, commands):
        done = self._execute(commands)
        assert done.returncode == 0, f"exit {done.returncode} from:\n{commands}\n{done.stdout}"
        return done.stdout

    def fail(self, commands):
        done = self._execute(commands)
        assert done.returncode == 1, f"exit {done.returncode} from:\n{commands}\n{done.stdout}"
        return done.stdout

    def _compare(self, step, varying):
        """The exit status is not judged, because a page may show a command that fails."""
        output = self._execute(step.commands).stdout
        assert _matches(_lines(output, varying), _lines(step.shown, varying)), (
            f"`{step.commands}` printed:\n{output}\nbut the page shows:\n{step.shown}"
        )
        return output

    def _execute(self, commands):
        script = f"source {self._saved}; set -a\n{commands}\nexport -p >{self._saved}"
        with netns.entered(self._namespace):
            return subprocess.run(
                ["bash", "-euo", "pipefail", "-c", script],
                env=self._environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=STEP_SECONDS,
            )


def _lines(text, varying):
    """The widths of columns make no difference."""
    # The pages show a machine with one cluster. With the lab's others, a name has its cluster too.
    text = re.sub(r"\b(svc|ingress|gateway)/kind/", r"\1/", text)
    steady = re.sub(varying, "*", text) if varying else text
    return [" ".join(line.split()) for line in steady.splitlines()]


def _matches(printed, shown):
    """A first line of three dots stands for any number of lines."""
    if shown[:1] == ["..."]:
        return printed[1 - len(shown) :] == shown[1:]
    return printed == shown
