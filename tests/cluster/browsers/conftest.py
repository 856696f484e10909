"""The fixtures of the tests with browsers."""

import pytest

from .laptop import laptop_with


@pytest.fixture
def laptop(launcher, tmp_path):
    launcher.reset()
    with laptop_with(launcher.binary, tmp_path) as laptop:
        yield laptop
        laptop.sudo("kindlb", "stop")
