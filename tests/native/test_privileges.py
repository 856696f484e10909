"""What an ordinary user may do, and the advice for what takes root."""

import subprocess

from .support.alias import Alias
from .support.cluster import TCP_PORT, Cluster
from .support.kindlb import Kindlb, failure
from .support.users import User, needs_ordinary_user

pytestmark = needs_ordinary_user


def assert_asks_for_sudo(error: str, advice: str) -> None:
    assert "root" in error
    assert "sudo" in advice
    assert "--access portmap" in advice
    assert "administrator" not in (error + advice).lower()


def test_connect_needs_root(kindlb: Kindlb, cluster: Cluster, alias: Alias, ordinary: User) -> None:
    outcome = kindlb.attempt("connect", f"--kubeconfig={cluster.kubeconfig}", user=ordinary)

    assert_asks_for_sudo(*failure(outcome))
    assert not alias.exists()


def test_start_on_docker_desktop_needs_root(kindlb: Kindlb, ordinary: User) -> None:
    assert_asks_for_sudo(*failure(kindlb.attempt("start", user=ordinary)))


def test_portmaps_need_no_privilege(kindlb: Kindlb, ordinary: User) -> None:
    started = kindlb.run("start", "--access=portmap", user=ordinary)

    pid = kindlb.status(ordinary)["pid"]
    assert f"pid {pid}" in started
    assert f"pid {pid}" in kindlb.run("stop", user=ordinary)


def test_the_user_behind_sudo_reaches_the_daemon(kindlb: Kindlb, ordinary: User) -> None:
    started = kindlb.run("start")

    pid = kindlb.status(ordinary)["pid"]
    assert f"pid {pid}" in started
    assert f"pid {pid}" in kindlb.run("stop", user=ordinary)


def test_a_user_can_bind_the_port_of_an_alias_on_all_addresses(
    kindlb: Kindlb, cluster: Cluster, alias: Alias, ordinary: User
) -> None:
    kindlb.spawn("connect", f"--kubeconfig={cluster.kubeconfig}")
    alias.wait_until_relayed()
    # As a dev server does it. Only the system's own Python is sure to be open to this user.
    listen = f"import socket; socket.create_server(('', {TCP_PORT}), family={int(alias.family)})"

    subprocess.run(["/usr/bin/python3", "-c", listen], check=True, cwd="/", **ordinary.identity)

    alias.wait_until_relayed()
