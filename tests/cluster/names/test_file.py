"""The hosts file is the user's: only kindlb's block changes, and the block goes again."""

import mmap
import os

import pytest

from harness.wait import wait_for

from .support.hosts import END, PLAIN, Hosts
from .support.objects import claiming, own_name

# A BOM, CRLF, Latin-1 and no final newline.
AWKWARD = b"\xef\xbb\xbf# caf\xe9\r\n127.0.0.1\tlocalhost \r\n\r\n192.0.2.1 printer.test"


def identity(path):
    found = path.lstat()
    return found.st_ino, found.st_mode, found.st_uid, found.st_gid


@pytest.mark.usefixtures("daemon")
def test_the_edits_of_other_programs_stay_and_the_block_comes_back(second, hosts):
    hosts.path.write_bytes(PLAIN)
    service = second.service()
    address, own = service.address(), own_name(second, service)
    hosts.wait_for_only([own], address)
    between, appended = b"192.0.2.2 between.test\n", b"192.0.2.3 appended.test\n"

    with hosts.path.open("ab") as file:
        file.write(appended)
    service.annotate(claiming("first.test"))
    hosts.wait_for_only([own, "first.test"], address, around=PLAIN + appended)

    hosts.path.write_bytes(hosts.read().replace(END, between + END))
    service.annotate(claiming("second.test"))
    hosts.wait_for("second.test", address)
    assert (hosts.read().count(between), hosts.read().count(appended)) == (1, 1)

    # An editor saves a new file over the old one. Nothing changes in the cluster meanwhile.
    draft, rewritten = hosts.etc / "hosts.new", PLAIN + b"192.0.2.4 renamed.test\n"
    draft.write_bytes(rewritten)
    draft.replace(hosts.path)
    hosts.wait_for_only([own, "second.test"], address, around=rewritten)


def test_a_full_disk_cuts_nothing_off_and_the_names_follow(second, daemon, hosts):
    # The file's last page has room for one name but not for ten, so a write fails halfway.
    padded = PLAIN.ljust(mmap.PAGESIZE - 200, b"#") + b"\n"
    hosts.path.write_bytes(padded)
    service = second.service()
    address, own = service.address(), own_name(second, service)
    hosts.wait_for_only([own], address, around=padded)
    before = hosts.read()
    names = [f"name-{number}.test" for number in range(10)]

    with hosts.full_disk():
        service.annotate(claiming(*names))

        daemon.wait_for_log("warning: cannot write the names to /etc/hosts")
        assert "make room" in daemon.log()
        assert hosts.read().startswith(padded)
        wait_for(lambda: hosts.read() == before, "the failed write to leave no trace")
        assert hosts.curl(f"http://{own}").pod == second.backends[0].name

    hosts.wait_for_only([own, *names], address, around=padded)


@pytest.mark.parametrize("arrange", [Hosts.make_bind_mount, Hosts.make_symlink])
def test_a_stop_leaves_the_file_as_it_was(second, shell, new_hosts, arrange):
    hosts = new_hosts(AWKWARD)
    arrange(hosts)
    os.chown(hosts.path, 4242, 4343)
    hosts.path.chmod(0o664)
    paths = hosts.path, hosts.etc / "hosts"
    before = [identity(path) for path in paths]
    shell, service = shell.at(wrapper=hosts.wrapper), second.service()

    shell.succeed("start", "--names")
    service.address()

    assert hosts.curl(f"http://{own_name(second, service)}").pod == second.backends[0].name
    assert hosts.read().startswith(AWKWARD + b"\r\n")
    assert [identity(path) for path in paths] == before

    shell.succeed("stop")

    assert hosts.read() == AWKWARD
    assert [identity(path) for path in paths] == before
