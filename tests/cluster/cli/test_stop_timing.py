"""`stop` while a connection is open."""

import pytest

from harness.clients import host
from harness.manifests import HTTP
from harness.observe import SILENCE, answers
from harness.specs import PASSTHROUGH


def test_after_a_stop_only_an_open_connection_through_a_node_port_goes_on(main, shell, daemon):
    services = [main.service(), main.service(**PASSTHROUGH)]
    translated, routed = (service.reachable() for service in services)

    with (
        host.http_session(translated) as through_node_port,
        host.http_session(routed, timeout=SILENCE) as passed_through,
    ):
        assert through_node_port.request().port == passed_through.request().port == HTTP

        shell.succeed("stop")

        assert not answers(host.http, translated)
        # Conntrack keeps the translation, whereas passthrough needs the rules for every packet.
        assert through_node_port.request().port == HTTP
        with pytest.raises(OSError):
            passed_through.request()
