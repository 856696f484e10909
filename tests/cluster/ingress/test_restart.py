"""Certificates across `kindlb restart`."""

import threading
import time
from contextlib import contextmanager, suppress

import pytest

from faults.support.watch_proxy import intercepting
from harness.commands import run
from harness.daemon import MARKED_ROOT
from harness.ingress import path, rule
from harness.wait import DEADLINE, eventually

from .support.objects import tls
from .support.web import Browser

HANDSHAKERS = 2
PAUSE = 0.002
HUNDREDS = 300
MOST_CONNECTIONS = 50
API_SERVER_PORT = 6443


@contextmanager
def repeated(action, threads=1, pause=PAUSE):
    """Gives a growing list of the action's results. Attempts that raise OSError are left out."""
    results, ended, deadline = [], threading.Event(), time.monotonic() + 5 * DEADLINE

    def repeat():
        while not ended.wait(pause) and time.monotonic() < deadline:
            with suppress(OSError):
                results.append(action())

    running = [threading.Thread(target=repeat) for _ in range(threads)]
    for thread in running:
        thread.start()
    try:
        yield results
    finally:
        ended.set()
        for thread in running:
            thread.join()


def secure_ingresses(cluster, certify, count):
    """Each has a host and a Secret of its own. Returns the certificates, and the last Ingress."""
    backend = cluster.service(type="ClusterIP")
    certificates = [certify(f"shop-{number}.test") for number in range(count)]
    for certificate in certificates:
        only_rule = rule(certificate.hostname, path("/", backend.name))
        last = cluster.ingress(only_rule, tls=[tls(cluster, certificate)])
    return certificates, last


def wait_until_shown(browser, certificate):
    eventually(lambda: browser.connect(f"https://{certificate.hostname}", certificate).close())


def connections_to_api_server(cluster):
    """Those of all kindlb processes, to the node's address or to the published port."""
    node = f"{cluster.control_plane.address()}:{API_SERVER_PORT}"
    node6 = f"[{cluster.control_plane.address('IPv6')}]:{API_SERVER_PORT}"
    ways = f"dst {node} or dst {node6} or dport = {cluster.api.port}"
    return run("ss", "--tcp", "--numeric", "--processes", ways).count('(("kindlb",')


def test_no_handshake_gets_another_certificate_than_the_secrets(second, background, certify):
    (certificate,), ingress = secure_ingresses(second, certify, 1)
    shell = background.at(user=MARKED_ROOT)

    with intercepting(second) as api_server:
        shell.succeed("start", "--cluster=second")
        browser = Browser(ingress.address())
        wait_until_shown(browser, certificate)
        # Or else the Secret is usually read before the first connection can arrive.
        api_server.delays = {"secrets": 1}

        with repeated(lambda: browser.certificate(certificate.hostname), HANDSHAKERS) as shown:
            shell.succeed("restart")
            wait_until_shown(browser, certificate)
        shell.succeed("stop")

    others = len(shown) - shown.count(certificate.text)
    assert shown and not others, f"{others} of {len(shown)} handshakes got another certificate"


@pytest.mark.extended
def test_hundreds_of_secrets_are_read_and_followed_on_few_connections(second, background, certify):
    certificates, last = secure_ingresses(second, certify, HUNDREDS)
    background.succeed("start", "--cluster=second")
    browser = Browser(last.address())

    with repeated(lambda: connections_to_api_server(second), pause=0.1) as counts:
        background.succeed("restart")
        for certificate in certificates:
            wait_until_shown(browser, certificate)

        renewed = certify(certificates[-1].hostname)
        second.api.patch("secrets", last.get()["spec"]["tls"][0]["secretName"], renewed.secret())
        wait_until_shown(browser, renewed)

    assert 0 < max(counts) <= MOST_CONNECTIONS
