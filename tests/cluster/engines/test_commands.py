"""The commands, and the probes whose findings they report."""

import pytest

from cli.support import doctor
from harness import engine, ingress
from harness.machine import nft_table
from harness.manifests import tcp, udp
from harness.reports import wait_until_unreachable

from .marks import by_tunnel

pytestmark = pytest.mark.usefixtures("kindlb")

CLOSED_PORT = 1234
TEST_PORT = 19999
# Rootless Podman's relay sends from inside the container, and the others' from outside.
DEAF = "\n".join(
    f"chain {hook} {{ type filter hook {hook} priority raw\ntcp dport {TEST_PORT} drop\n}}"
    for hook in ("prerouting", "output")
)


def test_status_url_wait_and_doctor_agree_on_what_works(laptop, shell):
    service = laptop.service(tcp(80), udp(53))
    entry = laptop.ingress(ingress.rule(None, ingress.path("/", service.name)))

    shell.succeed("wait", f"svc/{service.name}", f"ingress/{entry.name}")

    assert shell.status_of(service)["state"] == "ready"
    for name, address in (f"svc/{service.name}", service.address()), (entry.name, entry.address()):
        url = shell.succeed("url", name).output.split()[0]
        assert url.rstrip("/") == f"http://{address}"
        doctor.passes(shell, url)
    doctor.passes(shell)


def test_a_wrong_target_port_is_noticed_and_so_is_its_end(laptop, shell):
    service = laptop.service(tcp(80, CLOSED_PORT))

    wait_until_unreachable(service, "NoAnswer")
    assert shell.run("doctor", service.name).code == 1

    service.patch(ports=[tcp(80)])
    service.reachable()


@by_tunnel
def test_a_relay_that_passes_nothing_on_is_noticed_by_the_test_port(laptop, launcher, flags):
    # A new daemon has one pool, which is therefore the Service's.
    launcher.serve(*flags)
    service = laptop.service()
    service.reachable()

    with nft_table(engine.Container("kindlb-portmap-kind"), DEAF):
        assert "does not arrive in kindlb-portmap" in wait_until_unreachable(
            service, "AccessFailed"
        )
    service.reachable()
