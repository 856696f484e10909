"""A hosts file of the test's own. The lab shares the machine's, which must never change."""

import errno
import os
import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from harness.clients import Answer, host
from harness.commands import run
from harness.wait import DEADLINE, eventually

PLAIN = b"127.0.0.1 localhost\n192.0.2.1 printer.test # the user's\n"
BEGIN = b"# BEGIN kindlb: these lines are rewritten while it runs\n"
END = b"# END kindlb\n"
ENTRY = re.compile(rb"^(\S+) (\S+) # kindlb\r?$", re.MULTILINE)

DISK_BYTES = 64 * 1024
# This file exists only in a private /etc, and nothing runs there without having seen it.
MARKER = "/etc/private-to-a-test"
GUARD = f'test -e {MARKER} && exec "$@"'
# The shell keeps the namespace until its input ends, so the namespace cannot outlive pytest.
HOLD = f"""
    mount -t tmpfs -o mode=755,size={DISK_BYTES} etc /etc
    : >{MARKER}
    echo ready
    read -r _
"""


class Hosts:
    """The /etc/hosts of a mount namespace in which all of /etc is a small tmpfs.

    `path` is where the test finds the file's bytes. Programs run there with the prefix `wrapper`.
    """

    def __init__(self, pid):
        self.etc = Path(f"/proc/{pid}/root/etc")
        self.path = self.etc / "hosts"
        enter = shutil.which("nsenter"), f"--mount=/proc/{pid}/ns/mnt"
        self.wrapper = (*enter, "/bin/sh", "-c", GUARD, "guard")

    def make_symlink(self):
        # The target is relative, since the test would follow an absolute one into its own /etc.
        link = self._move_aside()
        link.symlink_to(self.path.name)

    def make_bind_mount(self):
        self._move_aside().touch()
        run(*self.wrapper, "mount", "--bind", f"/etc/{self.path.name}", "/etc/hosts")

    def make_read_only(self):
        """Root ignores the mode, so this takes a mount."""
        run(*self.wrapper, "mount", "-o", "remount,ro", "/etc")

    @contextmanager
    def full_disk(self):
        filler = self.etc / "filler"
        try:
            with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
                filler.write_bytes(bytes(DISK_BYTES))
            yield
        finally:
            filler.unlink()

    def read(self):
        return self.path.read_bytes()

    def entries(self):
        """kindlb's lines, as pairs of name and address."""
        return {(name.decode(), address.decode()) for address, name in ENTRY.findall(self.read())}

    def addresses(self, name):
        return {address for found, address in self.entries() if found == name}

    def wait_for(self, name, *addresses):
        """Waits until the name leads to just these addresses. With none, until it is gone."""

        def check():
            assert self.addresses(name) == set(addresses), f"{name} in {self.read()!r}"

        eventually(check)

    def wait_for_only(self, names, address, around=PLAIN):
        """Waits until the file is exactly the user's text and a block with these names."""
        wanted = [f"{address} {name} # kindlb\n".encode() for name in names]

        def check():
            before, _, rest = self.read().partition(BEGIN)
            block, end, after = rest.partition(END)
            assert sorted(block.splitlines(keepends=True)) == sorted(wanted), block
            assert (before + after, end) == (around, END), (before, end, after)

        eventually(check)

    def curl(self, url, *flags, client=host):
        """One attempt, which fails unless a pod answers."""
        options = ["--silent", "--show-error", "--fail-with-body", "--max-time", "10"]
        return Answer.parse(client.run(*self.wrapper, "curl", *options, *flags, url))

    def _move_aside(self):
        usual, self.path = self.path, self.path.rename(self.etc / "hosts.real")
        return usual


@contextmanager
def private_hosts(content=PLAIN):
    command = ["unshare", "--mount", "--propagation=private", "sh", "-ec", HOLD]
    holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        assert holder.stdout.readline() == b"ready\n", "cannot mount a private /etc"
        hosts = Hosts(holder.pid)
        assert not hosts.etc.samefile("/etc")
        assert not Path(MARKER).exists()
        for name in "passwd", "group":
            shutil.copy(f"/etc/{name}", hosts.etc)
        (hosts.etc / "nsswitch.conf").write_text("hosts: files\n")
        # Without this, glibc gives only the first address of a name.
        (hosts.etc / "host.conf").write_text("multi on\n")
        hosts.path.write_bytes(content)
        yield hosts
    finally:
        holder.communicate(timeout=DEADLINE)
