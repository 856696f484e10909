"""scripts/install.sh, fed to sh through a pipe as `curl ... | sh` does."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from releases import CHECKOUT, THIS_TARGET, program

SCRIPT = (CHECKOUT / "scripts/install.sh").read_text()
OLD = program("0.9.0")
TOOLS = "sh cat chmod curl cut gzip mkdir mktemp mv rm sha256sum tar tr uname"


class Machine:
    """Has an old kindlb in `folder`, and only the named tools on its PATH."""

    def __init__(self, home, site):
        self.home, self.site = home, site
        self.tools, self.folder = home / "tools", home / "bin"
        self.kindlb = self.folder / "kindlb"
        self.tools.mkdir()
        self.folder.mkdir()
        self.kindlb.write_bytes(OLD)
        self.kindlb.chmod(0o755)
        self.add(*TOOLS.split())
        self.environment = {"PATH": f"{self.tools}:{self.folder}"}

    def add(self, *tools):
        for tool in tools:
            (self.tools / tool).symlink_to(shutil.which(tool, path="/usr/bin:/bin"))

    def swap(self, old, *new):
        (self.tools / old).unlink()
        self.add(*new)

    def pretend(self, system, processor):
        self.swap("uname")
        uname = self.tools / "uname"
        uname.write_text(f"#!/bin/sh\ncase $1 in -s) echo {system};; -m) echo {processor};; esac\n")
        uname.chmod(0o755)

    def flags(self):
        return ["--url", self.site.url, "--dir", self.folder]

    def run(self, *arguments, script=SCRIPT, **options):
        return subprocess.run(
            ["sh", "-s", "--", *arguments],
            input=script,
            env=self.environment,
            cwd=self.home,
            capture_output=True,
            text=True,
            timeout=60,
            **options,
        )

    def install(self, *arguments, **options):
        return self.run(*self.flags(), *arguments, **options)

    def contents(self):
        return {file.name: file.read_bytes() for file in self.folder.iterdir()}

    def expect_installed(self, done, version, target=THIS_TARGET):
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout == f"installed kindlb {version} as {self.kindlb}\n"
        assert self.contents() == {"kindlb": program(version, target)}

    def expect_refused(self, done, problem, status=1):
        assert re.search(f"^error: .*{problem}.*\nhelp: .+\n\\Z", done.stderr, re.MULTILINE)
        assert (done.returncode, done.stdout) == (status, "")
        assert self.contents() == {"kindlb": OLD}


@pytest.fixture
def machine(home, site):
    return Machine(home, site)


@pytest.fixture(params=["curl", "wget"])
def either_downloader(request, machine):
    machine.swap("curl", request.param)


def edit_sums(site, change):
    sums = site.file("SHA256SUMS")
    sums.write_bytes(change(sums.read_text()).encode())


def test_the_latest_release_replaces_the_old_program(machine, either_downloader):
    machine.expect_installed(machine.install(), "1.2.0")


@pytest.mark.parametrize("flags", [["--version", "1.0.0"], ["--version=v1.0.0"]])
def test_a_named_version_is_installed(machine, flags):
    machine.expect_installed(machine.install(*flags), "1.0.0")


def test_a_prerelease_keeps_its_whole_version(machine, site):
    site.publish("2.0.0-rc.1")
    machine.expect_installed(machine.install(), "2.0.0-rc.1")


def test_a_published_copy_installs_its_own_release_with_no_flags(machine, site):
    published = (site.folder / "download/v1.0.0/install.sh").read_text()
    assert machine.run(script=published).returncode == 0
    assert Path("/usr/local/bin/kindlb").read_bytes() == program("1.0.0")


def test_a_url_that_would_be_code_is_not_published(site):
    finish = [CHECKOUT / "scripts/packaging/finish-release", site.file("")]
    done = subprocess.run([*finish, f"{site.url}';true'", "1.2.0"], capture_output=True, text=True)
    assert done.returncode == 1 and "would need quoting" in done.stderr


@pytest.mark.parametrize(
    ("system", "processor", "target"),
    [
        ("Linux", "x86_64", "x86_64-unknown-linux-gnu"),
        ("Linux", "aarch64", "aarch64-unknown-linux-gnu"),
        ("Darwin", "x86_64", "x86_64-apple-darwin"),
        ("Darwin", "arm64", "aarch64-apple-darwin"),
    ],
)
def test_each_system_gets_its_own_archive(machine, system, processor, target):
    machine.pretend(system, processor)
    machine.expect_installed(machine.install(), "1.2.0", target)


@pytest.mark.parametrize(
    ("system", "problem"), [("Linux", "Linux on riscv64"), ("MINGW64_NT-10.0", "on Windows")]
)
def test_a_system_without_an_archive_is_refused(machine, system, problem):
    machine.pretend(system, "riscv64")
    machine.expect_refused(machine.install(), problem)


def test_shasum_does_for_sha256sum(machine):
    machine.swap("sha256sum", "shasum")
    machine.expect_installed(machine.install(), "1.2.0")


@pytest.mark.parametrize("tool", ["curl", "sha256sum", "gzip"])
def test_a_missing_tool_is_named(machine, tool):
    machine.swap(tool)
    machine.expect_refused(machine.install(), f"(neither|or) {tool} ")


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda line: line + "\r\n", id="crlf"),
        pytest.param(lambda line: "\ufeff" + line + "\n", id="byte order mark"),
        pytest.param(lambda line: line[:64].upper() + line[64:] + "\n", id="capitals"),
        pytest.param(lambda line: line.replace("  ", " *") + "\n", id="binary mode"),
        pytest.param(lambda line: line, id="no last newline"),
    ],
)
def test_checksums_are_read_however_they_were_saved(machine, site, change):
    edit_sums(site, lambda sums: change(re.search(f".*{THIS_TARGET}.*", sums)[0]))
    machine.expect_installed(machine.install(), "1.2.0")


def test_a_changed_archive_is_neither_installed_nor_run(machine, site):
    sums, trace = site.file("SHA256SUMS").read_text(), machine.home / "ran"
    site.publish("1.2.0", f"#!/bin/sh\n: >'{trace}'\necho kindlb 1.2.0\n".encode())
    edit_sums(site, lambda _: sums)
    machine.expect_refused(machine.install(), "the checksum of .* should be")
    assert not trace.exists()


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda sums: re.sub(f".*{THIS_TARGET}.*\n", "", sums), id="no line"),
        pytest.param(lambda sums: sums.replace(".gz", ".gz.sig"), id="a longer name"),
        pytest.param(lambda sums: sums.replace("1.2.0", "1.2.0/../x"), id="a path"),
        pytest.param(lambda _: "", id="empty"),
        pytest.param(lambda _: "<html>Please log in</html>\n", id="a portal's page"),
    ],
)
def test_an_archive_without_a_checksum_is_not_fetched(machine, site, change):
    edit_sums(site, change)
    machine.expect_refused(machine.install(), "has no checksum")
    assert all(path.endswith("/SHA256SUMS") for path in site.requests)


def test_the_checksums_of_another_version_do_not_count(machine, site):
    edit_sums(site, lambda _: (site.folder / "download/v1.0.0/SHA256SUMS").read_text())
    machine.expect_refused(machine.install("--version", "1.2.0"), "has no checksum")


def test_an_unknown_version_is_refused(machine, either_downloader):
    done = machine.install("--version", "7.0.0")
    machine.expect_refused(done, "cannot download .*/v7.0.0/SHA256SUMS")


def test_a_missing_archive_is_refused(machine, site, either_downloader):
    site.archive().unlink()
    machine.expect_refused(machine.install(), r"cannot download .*\.tar\.gz")


def test_a_download_that_breaks_off_is_refused(machine, site, either_downloader):
    site.broken_off.add(site.archive())
    machine.expect_refused(machine.install(), r"cannot download .*\.tar\.gz")


def test_a_truncated_archive_is_refused(machine, site):
    os.truncate(site.archive(), 100)
    machine.expect_refused(machine.install(), "the checksum of")


@pytest.mark.parametrize(
    ("release", "problem"),
    [
        ({"member": "README.md"}, "cannot unpack"),
        ({"content": b"#!/lib/another-libc\n"}, "does not run here"),
        ({"content": program("1.1.0")}, 'holds "kindlb 1.1.0"'),
    ],
)
def test_a_broken_release_is_refused_although_its_checksum_is_right(
    machine, site, release, problem
):
    site.publish("1.2.0", **release)
    machine.expect_refused(machine.install(), problem)


def test_a_folder_of_another_user_is_refused_before_any_download(machine, site):
    machine.expect_refused(machine.install(user="nobody"), "cannot write to")
    assert site.requests == []


def test_a_folder_in_the_place_of_the_program_is_refused(machine):
    (machine.home / "kindlb").mkdir()
    machine.expect_refused(machine.install("--dir", machine.home), "is a folder")


def test_a_new_folder_and_the_program_are_open_to_all_whatever_the_umask(machine):
    assert machine.install("--dir", "new/bin", umask=0o077).returncode == 0
    for path in ("new", "new/bin", "new/bin/kindlb"):
        assert (machine.home / path).stat().st_mode & 0o777 == 0o755


def test_a_running_program_is_replaced(machine):
    shutil.copy("/bin/cat", machine.kindlb)
    with subprocess.Popen(["cat"], executable=machine.kindlb, stdin=subprocess.PIPE):
        machine.expect_installed(machine.install(), "1.2.0")


def test_a_path_that_leads_elsewhere_is_pointed_out(machine):
    assert f"another kindlb, {machine.kindlb}\n" in machine.install("--dir", "other").stderr
    machine.kindlb.unlink()
    assert "other is not on the PATH" in machine.install("--dir", "other").stderr


def test_an_interrupt_leaves_nothing_behind(machine, site):
    command = ["sh", CHECKOUT / "scripts/install.sh", *machine.flags()]
    site.before_body = lambda file: file == site.archive() and shell.send_signal(signal.SIGTERM)
    shell = subprocess.Popen(command, env=machine.environment)
    assert shell.wait(60) == 130
    assert machine.contents() == {"kindlb": OLD}


def test_a_script_that_breaks_off_does_nothing(machine, site):
    for length in range(len(SCRIPT) - 160, len(SCRIPT) - 1, 4):
        machine.install(script=SCRIPT[:length])
        assert (site.requests, machine.contents()) == ([], {"kindlb": OLD}), SCRIPT[:length][-40:]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["--force"], "unknown argument"),
        (["--version"], "--version needs a value"),
        (["--dir", "--version"], "--dir needs a value"),
        (["--dir="], "--dir needs a value"),
        (["--version", "1.0.0/../.."], "is not a version"),
        (["--url", "127.0.0.1"], "is not a URL"),
    ],
)
def test_wrong_usage_exits_with_2(machine, arguments, problem):
    machine.expect_refused(machine.install(*arguments), problem, status=2)


def test_the_copy_in_the_source_asks_for_a_url(machine):
    machine.expect_refused(machine.run("--dir", machine.folder), "where the releases are", status=2)
