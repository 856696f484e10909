"""What goes wrong on users' machines gets one clear message, with the remedy."""

from harness import snapshot
from harness.daemon import ENGINE_USER, STRANGER


def failure_of(kindlb):
    """The cause and the remedy with which it ended."""
    assert kindlb.wait() == 1
    assert kindlb.output() == ""
    *earlier, error, remedy = kindlb.log().splitlines()
    assert error.startswith("error: ")
    assert remedy.startswith("help: ")
    assert not any(line.startswith("error: ") for line in earlier)
    return error, remedy


def test_no_permission_on_the_engines_socket(launcher):
    error, remedy = failure_of(launcher.spawn(user=STRANGER))

    assert "/run/docker.sock" in error
    assert "permission denied" in error.lower()
    assert "sudo" in remedy or "group" in remedy


def test_no_privilege_for_the_host_forwarder(main, launcher):
    launcher.reset()
    before = snapshot.take()

    error, remedy = failure_of(launcher.spawn("--forwarder", "host", user=ENGINE_USER))

    assert "CAP_NET_ADMIN" in error + remedy
    assert "sudo" in remedy
    snapshot.assert_same(before)
