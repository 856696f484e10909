"""Has the Launcher run kindlb.exe under Wine."""

import os
import signal
from contextlib import contextmanager
from unittest import mock

from harness import daemon, lab
from harness.imitation import served


@contextmanager
def running(rig, launcher):
    program, script = os.environ["KINDLB_EXE"], launcher.binary.with_name("kindlb.exe")
    variables = f"PATH={os.environ['PATH']!r} KINDLB_LAB_STATE={lab.state_dir()}"
    script.write_text(
        f'#!/bin/sh\n{variables} exec {lab.CHECKOUT}/netns/wine/wine run {program} "$@"\n'
    )
    script.chmod(0o755)
    with (
        served("wine/wine", str(rig.socket), ready=lab.state_dir() / "wine/ready"),
        mock.patch.object(launcher, "binary", script),
        # Wine turns this signal into Ctrl-C, and SIGTERM into a kill.
        mock.patch.object(daemon, "STOP_SIGNAL", signal.SIGINT),
    ):
        try:
            yield
        finally:
            launcher.stop_all()
