"""Access that needs root ends kindlb with both remedies, and leaves no Service pending."""

import pytest

from cli.support.shell import Shell
from harness.daemon import ENGINE_USER
from harness.manifests import UDP, tcp, udp
from harness.observe import choice, failure, helpers, portmaps
from harness.wait import wait_for


def assert_gives_both_remedies(kindlb):
    _, remedy = failure(kindlb)
    assert "sudo" in remedy
    assert "--access portmap" in remedy


def test_docker_desktop_is_known_before_any_cluster_exists(launcher, imitate, empty_engine):
    side = imitate("wsl2-nat", engine=empty_engine).side("wsl")

    assert_gives_both_remedies(launcher.spawn(user=ENGINE_USER, **side.place))


def test_a_requested_tunnel_is_known_before_any_cluster_exists(launcher, empty_engine):
    env = {"DOCKER_HOST": empty_engine}

    assert_gives_both_remedies(launcher.spawn("--access=tunnel", user=ENGINE_USER, env=env))


def test_another_vm_is_known_after_the_probe(main, launcher, imitate):
    side = imitate("vm").side()
    launcher.stop_all()

    assert_gives_both_remedies(launcher.spawn(user=ENGINE_USER, **side.place))
    wait_for(lambda: not helpers(), "the containers to go")


def test_connect_needs_root(main, launcher, desktop):
    kubeconfig = launcher.binary.with_name("kubeconfig")
    kubeconfig.write_text(main.kubeconfig.read_text())

    kindlb = launcher.spawn(
        "connect", f"--kubeconfig={kubeconfig}", user=ENGINE_USER, **desktop.place
    )

    assert "sudo" in failure(kindlb)[1]


@pytest.mark.essential
def test_portmaps_need_no_privilege(main, launcher, desktop):
    kindlb = launcher.serve("--access=portmap", user=ENGINE_USER, **desktop.place)
    service = main.service(tcp(80), udp(53))
    service.reachable()

    assert desktop.http(*portmaps(service)["80/tcp"]).node.startswith("main-")
    assert desktop.udp(*portmaps(service)["53/udp"]).port == UDP
    assert choice(kindlb) == ("container", "portmap")


def test_url_gives_the_portmap_where_the_address_does_not_answer(main, launcher, desktop):
    launcher.serve("--access=portmap", **desktop.place)
    service = main.service()

    url = Shell(launcher, **desktop.place).succeed("url", service.name).output

    assert url == "http://{}:{}\n".format(*portmaps(service)["80/tcp"])
    assert desktop.aliases() == set()
