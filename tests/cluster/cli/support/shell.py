"""Running kindlb's commands to their end."""

import json
import os
import re
import shlex
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from harness.commands import run
from harness.daemon import ENGINE_USER
from harness.wait import wait_for

# The Launcher's options for what ENGINE_USER runs with sudo.
SUDO = {"env": {"SUDO_UID": str(ENGINE_USER.uid)}}
NO_ENGINE = {"DOCKER_HOST": "unix:///run/absent.sock"}


@dataclass(frozen=True)
class Result:
    code: int
    output: str
    log: str

    @property
    def unwrapped(self):
        """The output on one line, in which a long message can be found."""
        return " ".join(self.output.split())

    @classmethod
    def of(cls, kindlb):
        return cls(kindlb.wait(), kindlb.output(), kindlb.log())


class Shell:
    """Its methods take the Launcher's options, on top of those that it was made with."""

    def __init__(self, launcher, **place):
        self._launcher, self._place = launcher, place

    def at(self, **place):
        return Shell(self._launcher, **self._place | place)

    def run(self, *arguments, **options):
        return Result.of(self._launcher.spawn(*arguments, **self._place | options))

    def succeed(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.code == 0, f"kindlb {' '.join(arguments)}\n{result.output}{result.log}"
        return result

    def status(self, **options):
        return json.loads(self.succeed("status", "-o", "json", **options).output)

    def status_of(self, service, **options):
        found = [s for s in self.status(**options)["services"] if s["name"] == service.name]
        assert len(found) == 1, f"status lists {service.name} {len(found)} times"
        return found[0]

    def follow(self, advice, starting):
        """Runs the command that `advice` quotes and that starts so. Tests are root already."""
        words = shlex.split(quoted(advice, starting).removeprefix("sudo "))
        return self.succeed(*words[1:]) if words[0] == "kindlb" else run(*words)

    def background_daemons(self):
        """The pids of what `start` has left running. Only this test run has this binary."""
        known = {kindlb.process.pid for kindlb in self._launcher.processes}
        found = set()
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if (process / "exe").samefile(self._launcher.binary):
                    found.add(int(process.name))
        return found - known

    def end_background_daemons(self):
        """By signal, because `stop` may be what is broken."""
        for how in signal.SIGTERM, signal.SIGKILL:
            for pid in self.background_daemons():
                with suppress(ProcessLookupError):
                    os.kill(pid, how)
            with suppress(AssertionError):
                wait_for(lambda: not self.background_daemons(), "the daemons to end")
        assert self.background_daemons() == set()


def quoted(advice, starting):
    commands = [text for text in re.findall(r"`([^`]+)`", advice) if text.startswith(starting)]
    assert commands, f"no `{starting} ...` in: {advice}"
    return commands[0]
