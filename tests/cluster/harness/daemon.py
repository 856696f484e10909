"""kindlb processes."""

import fcntl
import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import engine, lab, netns
from .wait import DEADLINE, wait_for

NOBODY = 65534
STOP_SIGNAL = signal.SIGTERM


@dataclass(frozen=True)
class User:
    uid: int
    gid: int
    may_use_engine: bool

    def groups(self):
        return [Path("/run/docker.sock").stat().st_gid] if self.may_use_engine else []


ROOT = User(0, 0, may_use_engine=True)
ENGINE_USER = User(NOBODY, NOBODY, may_use_engine=True)
STRANGER = User(NOBODY, NOBODY, may_use_engine=False)
# Root with a group of its own, by which a firewall rule can tell kindlb's packets from the test's.
MARKED_ROOT = User(0, 4242, may_use_engine=True)


class Kindlb:
    """One process. `env` adds to an environment that holds little but DOCKER_HOST.

    `wrapper` is a command that runs the rest of its command line, such as prlimit.
    """

    def __init__(
        self, binary, files, arguments, user=ROOT, namespace=netns.HOST, env=None, wrapper=()
    ):
        self.arguments = arguments
        self.is_cleaned_up = False
        self._stdout, self._stderr = files.with_suffix(".out"), files.with_suffix(".err")
        # With nothing on its PATH, kindlb cannot lean on docker, kubectl, nft or ip.
        environment = {"PATH": "/nonexistent", "DOCKER_HOST": os.environ["DOCKER_HOST"]}
        with (
            self._stdout.open("w") as stdout,
            self._stderr.open("w") as stderr,
            netns.entered(namespace),
        ):
            self.process = subprocess.Popen(
                [*wrapper, binary, *arguments],
                env=environment | (env or {}),
                cwd="/",
                user=user.uid,
                group=user.gid,
                extra_groups=user.groups(),
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    def output(self):
        return self._stdout.read_text()

    def log(self):
        return self._stderr.read_text(errors="replace")

    def is_running(self):
        return self.process.poll() is None

    def may_have_left_things(self):
        """Once it has ended. What `start` leaves running writes another log."""
        if self.is_cleaned_up:
            return False
        is_unfinished = "serving" in self.log() and not self.log().endswith(" stopped\n")
        return is_unfinished or self.process.returncode < 0 or self.starts_a_daemon()

    def starts_a_daemon(self):
        return "start" in self.arguments or "restart" in self.arguments

    def wait_for_log(self, text):
        wait_for(lambda: text in self.log() or not self.is_running(), f"kindlb to log {text!r}")
        assert text in self.log(), f"kindlb exited {self.process.returncode} before {text!r}"
        return self

    def wait(self):
        """Returns the exit status."""
        return self.process.wait(DEADLINE)

    def stop(self, how=None):
        """Returns the exit status."""
        self.process.send_signal(how or STOP_SIGNAL)
        try:
            return self.wait()
        finally:
            self.process.kill()


class Launcher:
    """Starts every kindlb of a test run, and sees to it that one at a time serves the engine."""

    def __init__(self, binary, directory):
        self._directory = directory
        self.original = Path(binary)
        # A copy, because other users may not reach the checkout, and a build may replace the file.
        self.binary = Path(shutil.copy(binary, directory / "kindlb"))
        self._started = 0
        self._shared = self._shared_with = None
        self.processes = []

    def spawn(self, *arguments, **options):
        """Runs any command line, beside whatever is running. Takes the options of `Kindlb`."""
        self._started += 1
        process = Kindlb(self.binary, self._directory / str(self._started), arguments, **options)
        self.processes.append(process)
        return process

    def serve(self, *flags, **options):
        """Stops any other daemon, and starts one that ends with the test."""
        self.stop_all()
        return self.spawn(*flags, **options).wait_for_log("serving")

    def shared(self, *flags, **options):
        """Like `serve`, but the daemon stays for the next test that asks for the same."""
        if self._shared_with != (flags, options) or not self._shared.is_running():
            self._shared = self.serve(*flags, **options)
            self._shared_with = (flags, options)
        return self._shared

    def stop_all(self):
        for process in self.processes:
            process.stop()
        # One that was killed before it started its lock leaves that to the next.
        live = ["label=kindlb.dev/role=lock", "status=running", "status=exited", "status=removing"]
        wait_for(lambda: not engine.containers(*live), "the lock to go")

    def reset(self):
        """Stops all, and removes what a kindlb that was killed or told to keep things left."""
        self.stop_all()
        if any(process.may_have_left_things() for process in self.processes):
            self.clean_up()

    def clean_up(self):
        """Stops all, and removes whatever any kindlb left."""
        self.stop_all()
        self.spawn("cleanup").wait()
        self.stop_all()
        for process in self.processes:
            process.is_cleaned_up = True

    def end_test(self, failed):
        """Only the shared daemon lives on, and only if the test passed."""
        used = self.processes
        kept = [] if failed else [p for p in used if p is self._shared and p.is_running()]
        if used and failed:
            self.clean_up()
        elif used and not kept:
            self.reset()
        for process in used:
            if process not in kept:
                process.stop()
        self.processes = kept
        for process in used:
            assert "panicked at" not in process.log(), process.log()


@contextmanager
def exclusive_launcher():
    """Two runs in one lab would fight over the engine, so the second waits."""
    binary = Path(os.environ.get("KINDLB_BIN", lab.CHECKOUT / "target/debug/kindlb"))
    assert binary.exists(), f"there is no {binary}: run `cargo build`, or set KINDLB_BIN"
    with (
        (lab.state_dir() / "tests.lock").open("w") as lock,
        tempfile.TemporaryDirectory(dir=lab.state_dir()) as directory,
    ):
        fcntl.flock(lock, fcntl.LOCK_EX)
        engine.remove_plain_containers()
        Path(directory).chmod(0o755)
        launcher = Launcher(binary, Path(directory))
        launcher.clean_up()
        try:
            yield launcher
        finally:
            launcher.stop_all()
