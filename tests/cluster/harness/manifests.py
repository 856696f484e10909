"""Builders of Services and workloads. Further keywords become fields of the spec."""

import secrets

from .lab import POD_IMAGE

# The ports of netns/backend.
HTTP, OTHER_HTTP, ECHO, UDP, OTHER_UDP = 8080, 8081, 9000, 5353, 5354

# The label `app` of the pods that every cluster keeps running.
SHARED_APP = "backend"

# For `service(**DUAL_STACK)`.
DUAL_STACK = {"ipFamilyPolicy": "RequireDualStack"}


def unique(prefix):
    return f"{prefix}-{secrets.token_hex(3)}"


def tcp(port, target=HTTP, **fields):
    return {"name": f"tcp-{port}", "protocol": "TCP", "port": port, "targetPort": target} | fields


def udp(port, target=UDP, **fields):
    return {"name": f"udp-{port}", "protocol": "UDP", "port": port, "targetPort": target} | fields


def service(*ports, name=None, app=SHARED_APP, annotations=None, **spec):
    """A LoadBalancer Service, by default with HTTP on port 80."""
    defaults = {"type": "LoadBalancer", "selector": {"app": app}, "ports": list(ports or [tcp(80)])}
    return {
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": name or unique("web"), "annotations": annotations},
        "spec": defaults | spec,
    }


def endpoint_slice(service_name, ports, endpoints, address_type="IPv4"):
    """One that is written by hand, for a Service without a selector."""
    labels = {"kubernetes.io/service-name": service_name}
    return {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": unique(service_name), "labels": labels},
        "addressType": address_type,
        "ports": ports,
        "endpoints": list(endpoints),
    }


def pod(name, app, drain_seconds=0, cpu_request=None, **spec):
    """A backend. Once deleted, it serves for `drain_seconds` more."""
    environment = {"NODE_NAME": "spec.nodeName", "POD_UID": "metadata.uid"}
    container = {
        "name": "backend",
        "image": POD_IMAGE,
        "env": [
            {"name": variable, "valueFrom": {"fieldRef": {"fieldPath": field}}}
            for variable, field in environment.items()
        ],
        "readinessProbe": {
            "httpGet": {"path": "/ready", "port": HTTP},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
        },
    }
    if cpu_request:
        container["resources"] = {"requests": {"cpu": cpu_request}}
    defaults = {
        "containers": [container],
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": max(drain_seconds, 1),
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": app}},
        "spec": defaults | spec,
    }


def deployment(app, **pod_options):
    template = pod(app, app, **pod_options)
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": app},
        "spec": {
            "replicas": 1,
            "selector": {"matchLabels": {"app": app}},
            "template": {"metadata": {"labels": {"app": app}}, "spec": template["spec"]},
        },
    }
