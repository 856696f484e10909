"""`--cluster` leaves out the cluster that the user means."""

from harness.wait import eventually


def test_the_name_of_a_context_gets_the_name_of_its_cluster(launcher, shell):
    kindlb = launcher.serve("--cluster", "kind-main")

    def assert_explains(text):
        for fragment in "--cluster kind-main", "second", "--cluster main":
            assert fragment in text
        assert "there is no kind cluster" not in text
        assert "kind create cluster" not in text

    eventually(lambda: assert_explains(kindlb.log()))
    assert_explains(shell.succeed("status").unwrapped)
    diagnosis = shell.run("doctor")
    assert diagnosis.code == 1
    assert_explains(" ".join(diagnosis.output.split()))


def test_doctor_names_the_filter_that_keeps_the_daemon_from_a_cluster(launcher, shell):
    launcher.serve("--cluster", "main")

    result = shell.run("doctor", "--cluster", "second")

    assert result.code == 1
    assert "--cluster main" in result.output
    assert "try again" not in result.output
