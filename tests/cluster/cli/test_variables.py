"""Variables in place of flags, for a daemon in the background."""

import json

from harness.clients import host
from harness.specs import free_address


def test_variables_reach_a_background_daemon_and_a_flag_wins(main, shell, idle):
    overruled, address = free_address(main.network), free_address(main.network)
    variables = {
        "KINDLB_CLUSTER": "main,absent",
        "KINDLB_CLASS": "example.com/lb",
        "KINDLB_MODE": "passthrough",
        "KINDLB_LOG_FORMAT": "json",
        "KINDLB_POOL": f"{overruled}-{overruled}",
    }

    started = shell.succeed("start", f"--pool={address}-{address}", env=variables)
    service = main.service(loadBalancerClass="example.com/lb")

    assert service.reachable() == address
    assert host.http(address).node.startswith("main-")
    assert shell.status_of(service)["mode"] == "passthrough"
    assert [cluster["name"] for cluster in shell.status()["clusters"]] == ["main"]
    assert json.loads(started.log.splitlines()[0])["level"] == "info"
