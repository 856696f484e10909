//! Builds reports as JSON, in the form in which the daemon sends them.

use serde_json::{Value, json};

use crate::cluster::fake::merge;
use crate::model::Report;

pub fn with(mut value: Value, changes: Value) -> Value {
    merge(&mut value, &changes);
    value
}

pub fn report(changes: Value) -> Report {
    let empty = json!({
        "version": "1.2.3", "pid": 7, "engine": "unix:///run/docker.sock", "flags": [],
        "networks": [{"name": "kind", "forwarder": "host", "access": "direct"}],
        "clusters": [cluster("kind")],
        "services": [], "gateways": [], "ingresses": [], "unserved": [],
    });
    serde_json::from_value::<Report>(with(empty, changes)).unwrap().with_states()
}

pub fn cluster(name: &str) -> Value {
    json!({"name": name, "network": "kind", "connected": true})
}

pub fn port(number: u16, scheme: &str) -> Value {
    json!({
        "port": number, "protocol": "TCP", "scheme": scheme, "connections": 0, "served": 0,
        "refused": 0, "denied": 0, "open": 0, "perBackend": [], "backends": [], "hostPorts": [],
    })
}

pub fn service(name: &str) -> Value {
    json!({
        "cluster": "kind", "namespace": "default", "name": name, "addresses": ["172.18.240.7"],
        "mode": "nodeport", "state": "ready", "reachable": true, "ports": [port(80, "http")],
        "nodes": [], "warnings": [], "names": [],
    })
}

pub fn in_state(state: &str, message: &str) -> Value {
    json!({"state": state, "reachable": state == "degraded", "message": message})
}

/// Each location is written `ROUTE_NAME HOST PORT PATH RESPONDER`, with `-` for any host.
pub fn proxied(name: &str, route_kind: &str, locations: &[&str]) -> Value {
    let location = |text: &&str| {
        let [route, host, port, path, responder] = text.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{text}")
        };
        json!({
            "route": format!("{route_kind} default/{route}"), "host": (host != "-").then_some(host),
            "port": port.parse::<u16>().unwrap(), "path": path, "responder": responder,
        })
    };
    let locations: Vec<Value> = locations.iter().map(location).collect();
    let endpoint = json!({
        "backend": format!("default/{name}:80"), "frontend": "172.18.240.1:1024",
        "endpoint": format!("{name}-6d689fbfdf-6zzbj (10.244.0.10:80)"), "connections": 4, "open": 1,
    });
    let own = json!({
        "addresses": ["172.18.240.8"], "ports": [port(80, "http"), port(443, "https")],
        "routes": Vec::from_iter(locations.first().map(|first| &first["route"])),
        "locations": locations, "endpoints": [endpoint], "unavailable": [],
    });
    with(service(name), own)
}

pub fn ingress(name: &str, locations: &[&str]) -> Value {
    let locations = Vec::from_iter(locations.iter().map(|rest| format!("{name} {rest}")));
    let ingress = proxied(name, "Ingress", &Vec::from_iter(locations.iter().map(String::as_str)));
    let host = ingress["locations"][0]["host"].as_str().unwrap_or("*").to_owned();
    with(ingress, json!({"routes": [host + "/"]}))
}

pub fn route(name: &str) -> Value {
    json!({
        "cluster": "kind", "namespace": "default", "name": name, "kind": "HTTPRoute",
        "state": "ready", "gateways": ["default/edge"],
    })
}
