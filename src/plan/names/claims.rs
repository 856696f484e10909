//! The names that one cluster's objects ask for.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde_json::Value;

use super::{Claim, TEST};
use crate::model::gateway::{
    GatewayObjects, GatewaySpec, ListenerEntry, ListenerSetSpec, Meta, Object, Reference, RouteSpec,
};
use crate::model::text::entries;
use crate::model::{HOSTNAMES, ObjectName, Objects, Owner, OwnerKind};
use crate::plan::gateway::refers_to;

/// The daemon knows these things from its plan, and `kindlb connect` from the statuses.
pub trait Lookup {
    /// Returns no address for an object that is not served.
    fn addresses(&self, owner: &Owner) -> Vec<IpAddr>;
    fn is_attached(&self, route: &Object<RouteSpec>, gateway: &Object<GatewaySpec>) -> bool;

    /// Tells whether the Gateway has taken the ListenerSet, going by the status of that.
    fn has_set(&self, set: &Object<ListenerSetSpec>, gateway: &Object<GatewaySpec>) -> bool {
        refers_to(&set.spec.parent_ref, &set.meta, &gateway.meta) && is_accepted(&set.status.read())
    }
}

/// Returns the name that a Service or a Gateway gets without asking for it.
pub fn automatic_name(cluster: &str, object: &ObjectName) -> String {
    format!("{}.{}.{cluster}.{TEST}", object.name, object.namespace)
}

pub fn claims_of(cluster: &str, objects: &Objects, lookup: &impl Lookup) -> Vec<Claim> {
    let mut claims = Vec::new();
    let mut add = |kind, object: &ObjectName, names: &dyn Fn() -> Vec<(i64, String)>| {
        let owner = Owner::new(kind, cluster, object);
        let addresses = lookup.addresses(&owner);
        if !addresses.is_empty() {
            let claim = |(created, name)| Claim {
                owner: owner.clone(),
                created,
                name,
                addresses: addresses.clone(),
            };
            claims.extend(names().into_iter().map(claim));
        }
    };
    let own = |object| automatic_name(cluster, object);

    for (name, service) in objects.services.iter().filter(|(_, service)| service.is_load_balancer) {
        let names = || [own(name)].into_iter().chain(annotated(&service.annotations));
        add(OwnerKind::Service, name, &|| since(service.created, names()).collect());
    }
    for (name, ingress) in objects.ingress.all() {
        let hosts = || {
            ingress
                .rules
                .iter()
                .map(|rule| &rule.host)
                .chain(ingress.tls.iter().flat_map(|it| &it.hosts))
        };
        let names = || hosts().cloned().chain(annotated(&ingress.annotations));
        add(OwnerKind::Ingress, name, &|| since(ingress.created, names()).collect());
    }
    for (name, gateway) in &objects.gateway.gateways {
        add(OwnerKind::Gateway, name, &|| {
            let api = &objects.gateway;
            let of_gateway =
                [own(name)].into_iter().chain(hosts_of(&gateway.spec.listeners, &gateway.meta));
            let sets = api.listener_sets.values().filter(|set| lookup.has_set(set, gateway));
            let of_sets = sets
                .flat_map(|set| since(set.meta.created, hosts_of(&set.spec.listeners, &set.meta)));
            let routes = api.all_routes().filter(|it| lookup.is_attached(it, gateway));
            let of_routes = routes.flat_map(|route| {
                let names =
                    route.spec.hostnames.iter().cloned().chain(annotated(&route.meta.annotations));
                since(route.meta.created, names)
            });
            since(gateway.meta.created, of_gateway).chain(of_sets).chain(of_routes).collect()
        });
    }
    claims
}

fn since(created: i64, names: impl Iterator<Item = String>) -> impl Iterator<Item = (i64, String)> {
    names.map(move |name| (created, name))
}

fn annotated(annotations: &BTreeMap<String, String>) -> impl Iterator<Item = String> {
    let lists = HOSTNAMES.iter().filter_map(|key| annotations.get(*key));
    lists.flat_map(|list| entries(list)).map(str::to_owned)
}

/// Yields the names of a Gateway or of a ListenerSet.
fn hosts_of(listeners: &[ListenerEntry], meta: &Meta) -> impl Iterator<Item = String> {
    listeners.iter().filter_map(|it| it.hostname.clone()).chain(annotated(&meta.annotations))
}

fn is_accepted(status: &Value) -> bool {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Accepted" && it["status"] == "True")
}

/// Tells whether the route's status has it accepted by the Gateway, or by one of its ListenerSets.
pub fn is_attached_by_status(
    api: &GatewayObjects,
    route: &Object<RouteSpec>,
    gateway: &Object<GatewaySpec>,
) -> bool {
    let sets = api
        .listener_sets
        .values()
        .filter(|set| refers_to(&set.spec.parent_ref, &set.meta, &gateway.meta));
    let mut parents = sets.map(|set| &set.meta).chain([&gateway.meta]);
    let status = route.status.read();
    let entries = status["parents"].as_array().into_iter().flatten();
    let accepted = entries.filter(|entry| is_accepted(entry));
    let named: Vec<Reference> = accepted
        .filter_map(|entry| serde_json::from_value(entry["parentRef"].clone()).ok())
        .collect();
    parents.any(|parent| named.iter().any(|it| refers_to(it, &route.meta, parent)))
}
