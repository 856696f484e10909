//! The figures that `top` makes of reports and tallies.

use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::model::{Figures, ObjectName, Owner, OwnerKind, State};

const SECOND: Option<Duration> = Some(Duration::from_secs(1));

fn balancer(name: &str, mode: &str, ports: &[Value]) -> Value {
    json!({
        "cluster": "kind", "namespace": "default", "name": name, "addresses": [], "mode": mode,
        "state": "ready", "reachable": true, "ports": ports, "nodes": [], "warnings": [], "names": [],
    })
}

/// A port whose one backend is on the node `worker`.
fn port(number: u16, served: u64, refused: u64) -> Value {
    let backend =
        json!({"address": "172.18.0.2:30000", "node": "worker", "connections": served, "open": 0});
    json!({
        "port": number, "protocol": "TCP", "connections": served + refused, "served": served,
        "refused": refused, "denied": 0, "open": 0, "perBackend": [backend], "backends": [], "hostPorts": [],
    })
}

fn with_service(served: u64, refused: u64) -> Report {
    let service = balancer("web", "nodeport", &[port(80, served, refused), port(443, served, 0)]);
    Report { services: vec![serde_json::from_value(service).unwrap()], ..Report::default() }
}

/// A Gateway with the route `shop`, and two pods at the frontends' ports 1 and 2.
fn with_gateway() -> Report {
    let endpoint = |port: u16| {
        json!({
            "backend": "default/web:80", "endpoint": format!("web-{port} (10.244.0.{port}:80)"),
            "frontend": format!("172.18.255.1:{port}"), "connections": 0, "open": 0,
            "problem": (port == 2).then_some("it resets connections"),
        })
    };
    let mut gateway = balancer("edge", "gateway", &[]);
    gateway["routes"] = json!(["HTTPRoute default/shop"]);
    (gateway["endpoints"], gateway["unavailable"]) = (json!([endpoint(1), endpoint(2)]), json!([]));
    let route = json!({
        "cluster": "kind", "namespace": "default", "name": "shop", "kind": "HTTPRoute",
        "state": "ready", "gateways": ["default/edge"],
    });
    Report {
        gateways: vec![serde_json::from_value(gateway).unwrap()],
        routes: vec![serde_json::from_value(route).unwrap()],
        ..Report::default()
    }
}

/// One request of the route that fails at `web-1`, and one that matches no route.
fn two_requests() -> Tallies {
    let owner = Owner::new(OwnerKind::Gateway, "kind", &ObjectName::new("default", "edge"));
    let (mut tallies, time) = (Tallies::default(), Duration::from_micros(20));
    tallies.update(&owner, Some(&Arc::from("HTTPRoute default/shop")), |tally| {
        tally.total.add_request(time, true);
        tally.endpoint("172.18.255.1:1".parse().unwrap()).add_request(time, true);
    });
    tallies.update(&owner, None, |tally| tally.total.add_request(time, false));
    tallies
}

fn top_of(name: &str, samples: usize) -> Top {
    let watched = Watched::Named(vec![ObjectId::of_route("kind", name).unwrap()]);
    Top::new(TopQuery { watched, samples })
}

/// Returns each row's name, and its connections, requests and errors.
fn rates(frame: &TopFrame) -> Vec<(&str, [Option<f64>; 3])> {
    let rates = |figures: &Figures| [figures.connections, figures.requests, figures.errors];
    let mut rows = Vec::new();
    for ObjectRow { id, figures, detail, .. } in &frame.objects {
        rows.push((&*id.object.name, rates(figures)));
        let backends = detail.iter().flat_map(|detail| &detail.backends);
        rows.extend(backends.map(|backend| (&*backend.name, rates(&backend.figures))));
    }
    rows
}

#[test]
fn a_service_shows_the_rise_of_its_counters_and_nothing_that_the_kernel_cannot_know() {
    let (mut top, none) = (top_of("Service default/web", 2), Tallies::default());
    let first = top.sample(&with_service(1000, 50), &none, None);
    assert_eq!(rates(&first), [("web", [None; 3]), ("worker", [None; 3])]);

    let second = top.sample(&with_service(1010, 52), &none, SECOND);
    let expected = [("web", [Some(22.0), None, Some(2.0)]), ("worker", [Some(20.0), None, None])];
    assert_eq!(rates(&second), expected);
    assert!(second.objects[0].detail.as_ref().unwrap().backends_are_nodes);

    // The forwarder has restarted, and the second sample then leaves the window.
    assert_eq!(rates(&top.sample(&with_service(0, 0), &none, SECOND))[0].1[0], Some(11.0));
    assert_eq!(rates(&top.sample(&with_service(1, 0), &none, SECOND))[0].1[0], Some(1.0));
}

#[test]
fn a_gateway_has_all_its_requests_and_pods_and_a_route_only_its_own() {
    let (report, failed) = (with_gateway(), [None, Some(1.0), Some(1.0)]);
    let frame = top_of("Gateway default/edge", 1).sample(&report, &two_requests(), SECOND);
    let (total, idle) = ([None, Some(2.0), Some(1.0)], [None, Some(0.0), Some(0.0)]);
    assert_eq!(rates(&frame), [("edge", total), ("web-1", failed), ("web-2", idle)]);
    let pods = &frame.objects[0].detail.as_ref().unwrap().backends;
    assert_eq!([pods[0].state, pods[1].state], [State::Ready, State::Failing]);

    let mut top = top_of("HTTPRoute default/shop", 1);
    let frame = top.sample(&report, &two_requests(), SECOND);
    assert_eq!(rates(&frame), [("shop", failed), ("web-1", failed)]);
    let frame = top.sample(&report, &Tallies::default(), SECOND);
    assert_eq!(rates(&frame), [("shop", idle), ("web-1", idle)]);
    assert_eq!(frame.objects[0].figures.p50, None);
}

#[test]
fn what_is_out_of_scope_or_has_gone_has_no_row() {
    let in_namespace = |name: &str| {
        let watched = Watched::All { clusters: Vec::new(), namespace: Some(name.to_owned()) };
        let mut top = Top::new(TopQuery { watched, samples: 1 });
        top.sample(&with_service(0, 0), &Tallies::default(), SECOND).objects.len()
    };
    assert_eq!(["default", "other"].map(in_namespace), [1, 0]);
    let frame = top_of("Service default/web", 1).sample(&with_gateway(), &two_requests(), SECOND);
    assert!(frame.objects.is_empty());
}
