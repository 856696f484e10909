"""Debian's ufw with its default rules, as the firewall of the lab."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from . import lab
from .commands import run


@contextmanager
def enabled():
    """Gives a function that runs ufw. No port may be published or network made meanwhile."""
    built = lab.built("ufw")
    with tempfile.TemporaryDirectory(dir=lab.state_dir()) as folder, ExitStack() as undo:
        # ufw writes to its settings, and labs share the cache.
        root = shutil.copytree(built, Path(folder, "ufw"), symlinks=True)
        command = [sys.executable, root / "usr/sbin/ufw", f"--rootdir={root}", f"--datadir={root}"]
        environment = os.environ | {"PYTHONPATH": str(root / "usr/lib/python3/dist-packages")}

        def ufw(*arguments):
            return run(*command, *arguments, env=environment)

        # `ufw disable` would leave its chains, and replace Docker's FORWARD policy with ACCEPT.
        for tool in "iptables", "ip6tables":
            undo.callback(run, f"{tool}-restore", stdin=run(f"{tool}-save", "--table=filter"))
        ufw("--force", "enable")
        yield ufw
