"""Credentials stay in memory, and text from a cluster stays text."""

import base64
import json
import re
import stat
from pathlib import Path

import pytest

from harness import engine
from harness.wait import wait_for

from .support.rig import web

STATE_FOLDER = Path("/run/kindlb")
HOSTILE = (
    'x"; }\ntable inet forged {}\r\n2030-01-01T00:00:00.000Z error: forged\n'
    '{"level":"error","message":"forged"}\n\x1b]0;title\x07\x1b[2J\x9b2J\u2028\u202e'
)
ANNOTATIONS = [
    "kindlb.dev/ips",
    "kindlb.dev/mode",
    "kindlb.dev/host-ports",
    "kindlb.dev/assigned-ips",
    "metallb.io/allow-shared-ip",
]


def pieces_of_the_key(cluster):
    """As the kubeconfig has it, as PEM, and as Rust prints the bytes of either."""
    kubeconfig = cluster.control_plane.exec("cat", "/etc/kubernetes/admin.conf")
    encoded = re.search(r"client-key-data: (\S+)", kubeconfig)[1]
    line = base64.b64decode(encoded).decode().splitlines()[3]
    forms = [encoded[200:240], line[:40]]
    raw = [*(form.encode() for form in forms), base64.b64decode(line)]
    return forms + [str(list(data))[1:-1] for data in raw] + [data.hex() for data in raw]


# The format has nothing to do with the forwarder, so two runs cover both of each.
@pytest.mark.parametrize(
    ("forwarder", "log_format"), [("host", "text"), ("container", "json")], indirect=["forwarder"]
)
def test_logs_hold_no_key_and_no_forgery(rig, main, log_format):
    kindlb = rig.serve(f"--log-format={log_format}", env={"KINDLB_VERBOSITY": "9"})
    hostile = [main.service(annotations={key: HOSTILE}) for key in ANNOTATIONS]
    for service in hostile:
        wait_for(service.condition, f"a verdict on {service.name}")
    web(main).reachable()

    assert "forged" not in rig.kernel().place.run("nft", "list", "ruleset")
    containers = engine.containers("label=kindlb.dev/network")
    kept = [json.dumps(engine.Container(name).inspect()) for name in containers]
    kept += [json.dumps([service.get(), service.events()]) for service in hostile]
    kept += [file.read_text() for file in STATE_FOLDER.glob("*") if file.is_file()]
    assert kindlb.stop() == 0

    log = kindlb.log()
    for piece in pieces_of_the_key(main):
        assert not any(piece in text for text in [log, kindlb.output(), *kept])
    assert "forged" in log, "the text never reached the log, so this proves nothing"
    for line in log.removesuffix("\n").split("\n"):
        message = json.loads(line)["message"] if log_format == "json" else line
        assert message.isprintable(), line
        assert log_format == "json" or re.match(r"(?!2030-01-01T00:00:00)\d{4}-\d\d-\d\dT", line)
        assert message != "forged"


def test_other_users_cannot_change_what_root_keeps(_clusters, launcher):
    launcher.serve()

    files = list(STATE_FOLDER.iterdir())
    assert files
    for path in STATE_FOLDER, *files:
        assert path.lstat().st_uid == 0
        assert not path.lstat().st_mode & (stat.S_IWGRP | stat.S_IWOTH), path
    # Whoever can open a lock file can hold it, and keep kindlb from starting.
    for path in STATE_FOLDER.glob("*.lock"):
        assert stat.S_IMODE(path.lstat().st_mode) == 0o600
