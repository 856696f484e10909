"""Writing a Service's status as somebody other than kindlb."""

# What kindlb calls each, by the field manager under which it writes.
PROVIDERS = {
    "controller": "a field manager named controller, as MetalLB's is,",
    "cloud-provider-kind": "cloud-provider-kind",
}


def overwrite(service, *addresses, manager="kubectl-edit"):
    status = {"loadBalancer": {"ingress": [{"ip": address} for address in addresses] or None}}
    path = f"{service.name}/status?fieldManager={manager}"
    service.api.patch("services", path, {"status": status})
