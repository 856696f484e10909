"""Which Services are served, and the flags that change the defaults."""

from harness.clients import host
from harness.forwarders import USERS
from harness.manifests import DUAL_STACK
from harness.reports import assert_pending, ip_modes, reachable_addresses
from harness.specs import IPS, MODE

from .support.traffic import names, pods_reached

OUR_CLASS, OTHER_CLASS = "kindlb.dev/lb", "example.com/other"


def assert_untouched(service):
    assert service.get()["status"] == {"loadBalancer": {}}
    assert "annotations" not in service.get()["metadata"]
    assert (service.finalizers(), service.events()) == ([], [])


def test_services_of_no_class_or_of_ours_are_served(kindlb, main):
    foreign = main.service(loadBalancerClass=OTHER_CLASS)

    # These came later on the same watch, so kindlb has seen the first too.
    for service in main.service(), main.service(loadBalancerClass=OUR_CLASS):
        assert host.http(service.reachable()).pod in names(main.backends)
    assert_untouched(foreign)


def test_class_serves_only_that_class_and_pool_adds_addresses(main, launcher):
    launcher.serve("--forwarder=host", f"--class={OTHER_CLASS}", "--pool=203.0.113.0/28")
    ignored = [main.service(), main.service(loadBalancerClass=OUR_CLASS)]
    inside, outside = (
        main.service(loadBalancerClass=OTHER_CLASS, annotations={IPS: address})
        for address in ("203.0.113.9", "203.0.113.16")
    )

    assert inside.reachable() == "203.0.113.9"
    for client in host, main.backends[0].client():
        assert client.http("203.0.113.9").pod in names(main.backends)
    assert_pending(outside, "203.0.113.16", "--pool")
    for service in ignored:
        assert_untouched(service)


def test_mode_sets_the_default_and_the_annotation_overrides_it(main, launcher, forwarder):
    launcher.serve("--forwarder", forwarder, "--mode=passthrough", user=USERS[forwarder])
    plain = main.service(**DUAL_STACK)
    annotated = main.service(annotations={MODE: "nodeport"}, **DUAL_STACK)

    for service, mode in (plain, "VIP"), (annotated, "Proxy"):
        for address in reachable_addresses(service):
            assert pods_reached(address) == names(main.backends)
        assert ip_modes(service) == {mode}
