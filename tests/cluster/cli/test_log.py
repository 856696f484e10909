"""The log's format and verbosity."""

import json
from datetime import datetime


def messages(kindlb):
    return [line.partition(" ")[2] for line in kindlb.log().splitlines()]


def test_json_is_an_object_a_line(main, launcher):
    kindlb = launcher.serve("--log-format", "json")
    address = main.service(annotations={"kindlb.dev/typo": "yes"}).address()
    kindlb.wait_for_log(address).wait_for_log("kindlb.dev/typo")
    assert kindlb.stop() == 0

    records = [json.loads(line) for line in kindlb.log().splitlines()]

    assert all(datetime.fromisoformat(record["time"]).tzinfo for record in records)
    assert [r["level"] for r in records if "kindlb.dev/typo" in r["message"]] == ["warn"]
    assert [r["level"] for r in records if f"http://{address}" in r["message"]] == ["info"]


def test_verbosity_0_leaves_only_warnings(main, launcher, idle):
    kindlb = launcher.spawn("-v", "0")
    main.service(annotations={"kindlb.dev/typo": "yes"}).address()
    kindlb.wait_for_log("warning: ")
    assert kindlb.stop() == 0

    (only,) = messages(kindlb)
    assert only.startswith("warning: ")
