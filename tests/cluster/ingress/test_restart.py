"""Certificates across `kindlb restart`."""

import threading
import time
from contextlib import contextmanager, suppress

from faults.support.watch_proxy import intercepting
from harness.daemon import MARKED_ROOT
from harness.ingress import path, rule
from harness.wait import DEADLINE, eventually

from .support.objects import tls
from .support.web import Browser

HANDSHAKERS = 2
PAUSE = 0.002


@contextmanager
def repeated(action, threads=1):
    """Gives a growing list of the action's results. Attempts that raise OSError are left out."""
    results, ended, deadline = [], threading.Event(), time.monotonic() + 5 * DEADLINE

    def repeat():
        while not ended.wait(PAUSE) and time.monotonic() < deadline:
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
