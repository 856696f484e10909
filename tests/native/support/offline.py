"""Runs a command line where there is no engine, so that none can start serving."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from .wait import DEADLINE

NO_ENGINE = "unix:///run/absent.sock"

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it needs a Unix socket and bash")


@dataclass(frozen=True)
class Result:
    code: int
    output: str
    log: str


@dataclass(frozen=True)
class Offline:
    binary: Path

    def __call__(self, *arguments: str, **variables: str) -> Result:
        outcome = subprocess.run(
            [self.binary, *arguments],
            env={"DOCKER_HOST": NO_ENGINE, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            timeout=DEADLINE,
        )
        return Result(outcome.returncode, outcome.stdout, outcome.stderr)
