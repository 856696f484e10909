"""What only Windows has."""

import os
import re

import pytest

from harness import lab
from harness.clients import host
from harness.commands import run
from harness.observe import helpers

from .marks import by_tunnel, only_on

WINE = lab.CHECKOUT / "netns/wine/wine"

pytestmark = [only_on("wine"), by_tunnel, pytest.mark.usefixtures("way")]


def test_the_unit_tests_pass():
    output = run(WINE, "run", os.environ["KINDLB_UNIT_TESTS"], timeout=1800)
    assert re.search(r"test result: ok. [1-9]", output)
    print(output)


def test_start_restart_and_stop_with_names_and_a_host_port(laptop, pod, launcher, shell):
    launcher.stop_all()
    service = laptop.service(annotations={"kindlb.dev/host-ports": "80:18081"})
    hosts = lab.state_dir() / "wine/root/root/.wine/drive_c/windows/system32/drivers/etc/hosts"

    shell.succeed("start", "--names")
    try:
        address = service.reachable()
        shell.succeed("restart", "--mode=pod")
        shell.succeed("wait", service.name)
        assert {host.http(address).pod, host.http("127.0.0.1", 18081).pod} == {pod.name}
        assert f"{address} {service.name}." in hosts.read_text()
    finally:
        shell.succeed("stop")
    assert (service.name in hosts.read_text(), helpers()) == (False, [])


def test_signing_out_is_a_clean_stop(laptop, launcher):
    kindlb = launcher.serve()
    service = laptop.service()
    service.reachable()

    run(WINE, "run", "wineboot", "--end-session")

    assert kindlb.wait() == 0
    assert (service.ingress(), helpers()) == ([], [])
