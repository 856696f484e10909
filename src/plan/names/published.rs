//! The names for `kindlb connect`, which knows only what another kindlb has written in the statuses.

use std::collections::HashMap;
use std::net::IpAddr;

use serde_json::Value;

use super::resolve::Claim;
use super::wanted;
use crate::model::gateway::{GatewayObjects, GatewaySpec, Object, Reference, RouteSpec};
use crate::model::{Objects, Owner, OwnerKind, ZoneEntry};

/// `tunnelled` has the addresses of the balancers that answer here. No other gets a name.
pub fn published_claims(
    cluster: &str,
    objects: &Objects,
    tunnelled: &HashMap<Owner, Vec<IpAddr>>,
) -> Vec<Claim> {
    let entry_of = |owner: &Owner| ZoneEntry {
        for_machine: tunnelled.get(&owner.of_balancer()).cloned().unwrap_or_default(),
        for_pods: Vec::new(),
    };
    let mut claims = Vec::new();
    for (name, service) in &objects.services {
        let owner = Owner::service(cluster, name);
        let names = wanted::of_service(&owner, service);
        claims.extend(Claim::all(&owner, &entry_of(&owner), names));
    }
    for (name, ingress) in objects.ingress.all().filter(|(_, ingress)| ingress.has_our_status()) {
        let owner = Owner::new(OwnerKind::Ingress, cluster, name);
        claims.extend(Claim::all(&owner, &entry_of(&owner), wanted::of_ingress(ingress)));
    }
    let api = &objects.gateway;
    for (name, gateway) in &api.gateways {
        let owner = Owner::new(OwnerKind::Gateway, cluster, name);
        let sets =
            api.listener_sets_of(&gateway.meta).filter(|set| is_accepted(&set.status.read()));
        let routes = api.all_routes().filter(|route| is_attached(api, route, gateway));
        let names = wanted::of_gateway(&owner, gateway)
            .chain(sets.flat_map(|set| wanted::of_listener_set(set)))
            .chain(routes.flat_map(|route| wanted::of_route(route)));
        claims.extend(Claim::all(&owner, &entry_of(&owner), names));
    }
    claims
}

fn is_accepted(status: &Value) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == "Accepted" && condition["status"] == "True")
}

/// Tells whether the route's status has it accepted by the Gateway, or by one of its ListenerSets.
fn is_attached(
    api: &GatewayObjects,
    route: &Object<RouteSpec>,
    gateway: &Object<GatewaySpec>,
) -> bool {
    let mut parents =
        api.listener_sets_of(&gateway.meta).map(|set| &set.meta).chain([&gateway.meta]);
    let status = route.status.read();
    let entries = status["parents"].as_array().into_iter().flatten();
    let accepted = entries.filter(|entry| is_accepted(entry));
    let named: Vec<Reference> = accepted
        .filter_map(|entry| serde_json::from_value(entry["parentRef"].clone()).ok())
        .collect();
    parents.any(|parent| named.iter().any(|reference| route.meta.refers_to(reference, parent)))
}
