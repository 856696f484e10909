"""A throwaway Debian with browsers, whose trust stores and home folders a test may change."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from harness import lab
from harness.commands import run
from harness.wait import DEADLINE, eventually, wait_for

UID = 1000
HOME = "/home/ann"
PROFILE = f"{HOME}/.mozilla/firefox/abc.default"
RESOLVED_CONF = "[Resolve]\nDNS={}\nLLMNR=no\nMulticastDNS=no\nCacheFromLocalhost=yes\n"
# The shell keeps the namespace until its input ends, so the namespace cannot outlive pytest.
HOLD = """
    cd "$2"
    mount -t tmpfs laptop .
    cd "$2"
    mkdir upper work root
    mount -t overlay -o "lowerdir=$1,upperdir=upper,workdir=work" laptop root
    for shared in dev proc sys; do mount --rbind "/$shared" "root/$shared"; done
    mount -t tmpfs -o mode=755 run root/run
    touch root/run/docker.sock
    mount --bind /run/docker.sock root/run/docker.sock
    echo '127.0.0.1 localhost' >root/etc/hosts
    echo ready
    read -r _
"""


class Laptop:
    """It shares the lab's network and engine. The test finds its files under `root`."""

    def __init__(self, pid, folder):
        self.root = Path(f"/proc/{pid}/root{folder}/root")
        self._enter = "nsenter", f"--mount=/proc/{pid}/ns/mnt", "chroot"
        self._folder = f"{folder}/root"

    def command(self, words, is_root):
        user = [] if is_root else [f"--userspec={UID}:{UID}"]
        variables = [f"SUDO_UID={UID}", "HOME=/root"] if is_root else [f"HOME={HOME}"]
        env = "env", "-i", "PATH=/usr/local/bin:/usr/bin", *variables
        return [*self._enter, *user, self._folder, *env, *words]

    def run(self, *words):
        return run(*self.command(words, is_root=False))

    def sudo(self, *words):
        return run(*self.command(words, is_root=True))

    def attempt(self, *words):
        """Runs a command that may fail."""
        command = self.command(words, is_root=False)
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    @contextmanager
    def resolving_by_systemd(self, upstream):
        """Runs the real systemd-resolved, which asks `upstream` for all that it does not know."""
        (self.root / "etc/systemd/resolved.conf").write_text(RESOLVED_CONF.format(upstream))
        (self.root / "etc/resolv.conf").unlink(missing_ok=True)
        (self.root / "etc/resolv.conf").write_text("nameserver 127.0.0.53\n")
        self.sudo("mkdir", "-p", "/run/dbus", "/run/systemd/system")
        with self._running("dbus-daemon", "--system", "--nofork", "--nopidfile"):
            wait_for((self.root / "run/dbus/system_bus_socket").exists, "D-Bus")
            with self._running("/usr/lib/systemd/systemd-resolved"):
                wait_for((self.root / "run/systemd/resolve/resolv.conf").exists, "the resolver")
                eventually(lambda: self.sudo("resolvectl", "status"))
                yield

    @contextmanager
    def _running(self, *words):
        with subprocess.Popen(self.command(words, is_root=True)) as process:
            try:
                yield
            finally:
                process.terminate()

    def lookup(self, name):
        """The IPv4 addresses that any program gets."""
        lines = self.attempt("getent", "ahostsv4", name).stdout.splitlines()
        return sorted({line.split()[0] for line in lines})

    def curl_trusts(self, url):
        code = self.attempt("curl", "--silent", "--max-time", "10", url).returncode
        assert code in (0, 60), f"curl exited {code}, and not for the certificate"
        return code == 0

    def chromium(self, url):
        """The page's text, and then Chromium's log, which names a refusal."""
        # Its sandbox cannot start in a chroot.
        flags = "--headless", "--no-sandbox", "--disable-gpu", "--dump-dom"
        done = self.attempt("chromium", *flags, url)
        return done.stdout + done.stderr

    def start_firefox_once(self):
        """Makes a profile as a first start does."""
        self.run("mkdir", "-p", PROFILE)
        self.firefox("about:blank")

    def firefox(self, url):
        """Loads a page. Only its server can tell whether Firefox has asked for it."""
        screenshot = f"--screenshot={HOME}/page.png"
        self.attempt("timeout", "30", "firefox-esr", "--profile", PROFILE, screenshot, url)


@contextmanager
def laptop_with(kindlb, folder):
    unshare = "unshare", "--mount", "--propagation=private"
    command = [*unshare, "sh", "-ec", HOLD, "hold", lab.built("browsers"), folder]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        assert holder.stdout.readline() == b"ready\n", "cannot mount the laptop's files"
        laptop = Laptop(holder.pid, folder)
        shutil.copy(kindlb, laptop.root / "usr/local/bin")
        yield laptop
    finally:
        holder.communicate(timeout=DEADLINE)
