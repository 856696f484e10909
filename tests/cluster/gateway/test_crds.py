"""CRDs that come, go and are old, and those that kindlb installs."""

import re

import pytest

from harness.clients import host
from harness.observe import LOCALHOST, answers
from harness.wait import eventually, wait_for

from .support import definitions
from .support.definitions import FOR_HTTP, OLDEST
from .support.objects import GROUP
from .support.servers import serving
from .support.traffic import SteadyRequests, answer

OLD, NEW = "v1.0.0", "v1.7.0"
FAILURE = "cannot install Gateway API"


def start_with(shell, server, path):
    """Returns all that `start` prints."""
    source = f"http://{LOCALHOST}:{server.server_port}{path}"
    flags = ["--cluster=main", "--gateway-channel=standard", "--gateway-crds", source]
    result = shell.succeed("start", *flags)
    return result.output + result.log


def latest_log(shell):
    """The file also has the lines of earlier daemons. Each daemon first logs its version."""
    return re.split(r"^\S+ kindlb \d", shell.succeed("logs").output, flags=re.MULTILINE)[-1]


@pytest.mark.extended
def test_a_service_is_served_while_they_come_late_go_and_come_again(bare, main, launcher):
    launcher.serve()
    service = main.service()
    service_address = service.reachable()
    since = service.condition()["lastTransitionTime"]

    def serve_the_example():
        gateway, route = bare.apply_example()
        address = gateway.programmed()
        assert eventually(lambda: answer(host, address, "/shop")).node.startswith("main-")
        wait_for(lambda: route.status().get("parents"), "the route's status")
        return address

    with SteadyRequests(service_address):
        definitions.apply(bare, OLDEST)
        address = serve_the_example()

        definitions.delete(bare)
        wait_for(lambda: not answers(host.connect, address, 80), "the Gateway to close")

        definitions.apply(bare, "standard", *FOR_HTTP)
        serve_the_example()

    assert service.condition()["lastTransitionTime"] == since
    assert service.address() == service_address


@pytest.mark.extended
def test_start_installs_those_that_are_missing_and_leaves_them_to_the_user(
    bare, main, background, tmp_path
):
    def wait_for_log(text):
        wait_for(lambda: text in latest_log(background), f"kindlb to log {text!r}")

    def identities():
        found = definitions.present(bare).items()
        return {name: (it["metadata"]["uid"], it["metadata"]["generation"]) for name, it in found}

    current = definitions.files("standard")
    pages = {f"/crd/standard/{file.name}": file.read_bytes() for file in current}
    bundle = b"\n---\n".join(file.read_bytes() for file in definitions.files(OLDEST))
    pages |= {"/latest/standard-install.yaml": "/assets/1", "/assets/1": bundle}
    classes = {"kindlb", "cloud-provider-kind"}

    with serving(pages) as server:
        assert FAILURE not in start_with(background, server, "/latest/standard-install.yaml")
        assert definitions.releases(bare) == dict.fromkeys([*FOR_HTTP, "referencegrants"], OLD)
        # kubectl fails at once on a kind that neither the server nor its cache lists.
        main.kubectl("wait", "--for=create", "gatewayclass/kindlb", f"--cache-dir={tmp_path}")
        wait_for_log("installed 4 CRDs")
        wait_for(lambda: bare.names("GatewayClass") == classes, "both classes")
        assert [entry["warnings"] for entry in background.status()["clusters"]] == [[]]
        background.succeed("stop")

        # Only a field whose value changes can conflict, so the user's release is another.
        definitions.apply(bare, "standard", "gateways", "httproutes")
        there = identities()
        server.asked.clear()

        start_with(background, server, "/crd")
        releases = definitions.releases(bare)

    assert len(releases) == len(current)
    wait_for_log(f"installed {len(current) - len(there)} CRDs")
    assert there.items() <= identities().items()
    assert {name for name in releases if releases[name] != NEW} == {
        "gatewayclasses",
        "referencegrants",
    }
    missing = releases.keys() - there.keys()
    assert sorted(server.asked) == sorted(f"/crd/standard/{GROUP}_{name}.yaml" for name in missing)
    background.succeed("stop")
    assert definitions.releases(bare) == releases


def test_a_failed_download_shows_in_start_status_and_doctor_and_is_logged_once(
    bare, main, background
):
    with serving({}) as server:
        assert FAILURE in start_with(background, server, "/standard-install.yaml")

        status, doctor = background.succeed("status"), background.run("doctor")
        assert FAILURE in status.unwrapped
        assert (doctor.code, FAILURE in doctor.output) == (1, True), doctor
        (cluster,) = background.status()["clusters"]
        assert [FAILURE in warning for warning in cluster["warnings"]] == [True]
        assert host.http(main.service().reachable()).node.startswith("main-")
        background.succeed("stop")

    (warning,) = (line for line in latest_log(background).splitlines() if "Gateway API" in line)
    assert " warning: " in warning
    assert "404" in warning
    assert "kubectl --context kind-main apply --server-side -f https://" in warning
    assert warning.endswith(f"/{NEW}/standard-install.yaml")
    assert server.asked == ["/standard-install.yaml"]
    assert definitions.present(bare) == {}
