"""Scripts that were written for cloud-provider-kind."""

from harness.clients import host
from harness.observe import PORTMAPS, portmaps


def test_port_mapping_adds_portmaps_and_the_address_still_answers(main, launcher):
    kindlb = launcher.serve("-enable-lb-port-mapping")
    service = main.service()
    address = service.reachable()

    local, port = portmaps(service)["80/tcp"]

    assert host.http(local, port).node.startswith("main-")
    assert host.http(address).node.startswith("main-")
    kindlb.wait_for_log(f"{local}:{port}")


def test_an_old_command_line_serves_and_dumps_its_log(main, launcher, tmp_path):
    folder = tmp_path / "logs"
    flags = f"-v 5 -enable-lb-port-mapping=false -enable-log-dumping -logs-dir {folder}"
    kindlb = launcher.serve(*flags.split())
    service = main.service()

    assert host.http(service.reachable()).node.startswith("main-")
    assert PORTMAPS not in service.get()["metadata"]["annotations"]
    with main.excluded_from_load_balancers(main.workers[0]):
        kindlb.wait_for_log("debug: ")
    assert kindlb.stop() == 0

    def untimed(log):
        return sorted(line.partition(" ")[2] for line in log.splitlines())

    (dump,) = folder.iterdir()
    assert untimed(dump.read_text()) == untimed(kindlb.log())
