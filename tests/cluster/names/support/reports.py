"""What `status` says about names."""

from harness.wait import eventually


def wait_for_names(shell, section, thing, names):
    """Waits until the object has just these names in a list of `status`, such as "services"."""

    def check():
        entries = [entry for entry in shell.status()[section] if entry["name"] == thing.name]
        assert [sorted(entry["names"]) for entry in entries] == [sorted(names)]

    eventually(check)
