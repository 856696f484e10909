"""The log suggests nothing that is not so."""

from harness.daemon import ENGINE_USER


def test_a_start_without_root_does_not_read_as_a_failure(_clusters, launcher):
    log = launcher.serve(user=ENGINE_USER).log()

    assert "container forwarder (kindlb runs without root)" in log
    assert "cannot" not in log
    assert "denied" not in log
