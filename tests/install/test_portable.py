"""No package is made of a binary that would not start on a bare Ubuntu 22.04."""

import subprocess

import pytest
from releases import CHECKOUT


@pytest.fixture
def needing(tmp_path):
    """Links against a made-up library, so that the machine's own glibc plays no part."""

    def link(library, version):
        (tmp_path / "library.c").write_text("void wanted(void) {}\n")
        (tmp_path / "versions").write_text(f"{version} {{ wanted; }};\n")
        (tmp_path / "program.c").write_text("void wanted(void); void _start(void) { wanted(); }\n")
        for arguments in (
            f"-shared library.c -Wl,-soname={library},--version-script=versions -o library.so",
            "program.c library.so -o program",
        ):
            subprocess.run(["gcc", "-nostdlib", *arguments.split()], cwd=tmp_path, check=True)
        return tmp_path / "program"

    return link


def run(script, *arguments):
    command = [CHECKOUT / "scripts/packaging" / script, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("library", "version"),
    [("libc.so.6", "GLIBC_2.35"), ("libm.so.6", "GLIBC_2.4"), ("libgcc_s.so.1", "GCC_4.2.0")],
)
def test_what_every_system_has_may_be_needed(needing, library, version):
    done = run("check-portable", needing(library, version))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("library", "version", "named"),
    [
        ("libnftnl.so.11", "LIBNFTNL_11", "libnftnl.so.11"),
        ("libmnl.so.0", "LIBMNL_1.0", "libmnl.so.0"),
        ("libc.so.6", "GLIBC_2.36", "GLIBC_2.36"),
        ("libc.so.6", "GLIBC_ABI_DT_RELR", "GLIBC_ABI_DT_RELR"),
        ("libgcc_s.so.1", "GCC_13.0.0", "GCC_13.0.0"),
    ],
)
def test_any_other_need_is_named(needing, library, version, named):
    done = run("check-portable", needing(library, version))
    assert done.returncode == 1 and f" needs {named}" in done.stderr


def test_a_file_that_is_no_program_does_not_pass():
    done = run("check-portable", CHECKOUT / "README.md")
    assert done.returncode == 1 and "ELF" in done.stderr


@pytest.mark.parametrize("script", ["build-archive", "build-deb", "image-files"])
def test_nothing_is_packed_of_a_binary_that_needs_too_much(needing, tmp_path, script):
    done = run(script, needing("libc.so.6", "GLIBC_2.36"), tmp_path / "out")
    assert done.returncode == 1 and " needs GLIBC_2.36" in done.stderr
    assert list(tmp_path.glob("out/*")) == []
