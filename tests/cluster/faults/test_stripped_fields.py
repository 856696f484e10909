"""An operator removes kindlb's annotation and finalizer whenever they appear."""

from contract.support.history import History
from harness.clients import host
from harness.manifests import HTTP
from harness.reports import warnings
from harness.wait import wait_for

ASSIGNED = "kindlb.dev/assigned-ips"
FEW = 10


def has_our_fields(service):
    metadata = service.get()["metadata"]
    return ASSIGNED in metadata.get("annotations", {}) or "finalizers" in metadata


def strip(service):
    changes = {"metadata": {"annotations": {ASSIGNED: None}, "finalizers": None}}
    service.api.patch("services", f"{service.name}?fieldManager=strict-operator", changes)


def test_it_stops_putting_them_back_and_goes_on_serving(rig, main):
    rig.serve()
    service = main.service()
    address = service.reachable()
    history = History(service)

    def has_warned():
        return any(reason == "FieldsRemoved" for reason, _ in warnings(service))

    for _ in range(FEW):
        strip(service)
        wait_for(lambda: has_our_fields(service) or has_warned(), "a repair or a Warning")
        if has_warned():
            break
    assert has_warned(), f"kindlb put them back {FEW} times in silence"

    strip(service)
    # A new Service takes kindlb through several more rounds.
    main.service().reachable()
    assert not has_our_fields(service)
    assert history.reachability() == ["True"]
    assert service.addresses() == {"IPv4": address}
    assert host.http(address).port == HTTP
