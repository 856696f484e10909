//! Manifests, and merge patches to them.

use serde_json::{Value, json};

pub const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";

pub fn service() -> Value {
    json!({"spec": {"type": "LoadBalancer", "selector": {"app": "web"}, "ports": [tcp(80)]}})
}

pub fn tcp(port: u16) -> Value {
    json!({"name": format!("tcp-{port}"), "port": port, "targetPort": 8080})
}

pub fn udp(port: u16) -> Value {
    json!({"name": format!("udp-{port}"), "port": port, "protocol": "UDP", "targetPort": 8080})
}

pub fn spec(spec: Value) -> Value {
    json!({"spec": spec})
}

pub fn annotation(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

/// Sets or removes the label that takes a Node out of load balancers.
pub fn exclusion(is_excluded: bool) -> Value {
    let label = "node.kubernetes.io/exclude-from-external-load-balancers";
    json!({"metadata": {"labels": {label: is_excluded.then_some("")}}})
}

/// Returns a Service's or an Ingress's status with one address.
pub fn status_with(address: &str) -> Value {
    json!({"loadBalancer": {"ingress": [{"ip": address}]}})
}

pub fn ingress(host: &str, service: &str) -> Value {
    let backend = json!({"service": {"name": service, "port": {"number": 80}}});
    let path = json!({"path": "/", "pathType": "Prefix", "backend": backend});
    json!({"spec": {"rules": [{"host": host, "http": {"paths": [path]}}]}})
}

pub fn definition(plural: &str) -> Value {
    let annotations = json!({format!("{GATEWAY_GROUP}/bundle-version"): "v1.7.0"});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{GATEWAY_GROUP}"), "annotations": annotations},
        "spec": {"group": GATEWAY_GROUP, "versions": [{"name": "v1"}]},
    })
}

pub fn gateway() -> Value {
    let listener = json!({"name": "http", "protocol": "HTTP", "port": 80});
    json!({"spec": {"gatewayClassName": "kindlb", "listeners": [listener]}})
}

pub fn route(gateway: &str, service: &str) -> Value {
    let rule = json!({"backendRefs": [{"name": service, "port": 80}]});
    json!({"spec": {"parentRefs": [{"name": gateway}], "rules": [rule]}})
}
