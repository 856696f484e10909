"""Marks that keep a test to some engines, or to one way of reaching them."""

import pytest


def only_on(*steps):
    return pytest.mark.parametrize("real_engine", steps, indirect=True)


on_podman = only_on("rootless-podman", "podman-machine", "wine")
on_rootless = only_on("rootless-podman", "rootless-docker")
by_link = pytest.mark.parametrize("way", ["link"], indirect=True)
by_tunnel = pytest.mark.parametrize("way", ["tunnel"], indirect=True)
