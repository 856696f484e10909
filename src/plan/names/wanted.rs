//! The names that each kind of object asks for.

use crate::model::gateway::{GatewaySpec, ListenerEntry, ListenerSetSpec, Meta, Object, RouteSpec};
use crate::model::text::entries;
use crate::model::{HOSTNAMES, Ingress, NGINX_PREFIX, ObjectName, Owner, Service};

/// RFC 6761 keeps this domain out of the real DNS.
pub const TEST: &str = "test";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WantedName {
    /// The creation time of the object that contains the name.
    pub created: i64,
    /// The name as the manifest spells it.
    pub name: String,
}

/// Returns the name that a Service or a Gateway gets without asking for it.
pub fn automatic_name(cluster: &str, object: &ObjectName) -> String {
    format!("{}.{}.{cluster}.{TEST}", object.name, object.namespace)
}

pub fn of_service(owner: &Owner, service: &Service) -> impl Iterator<Item = WantedName> {
    let own = std::iter::once_with(|| automatic_name(&owner.cluster, &owner.object));
    since(service.created, own.chain(annotated(&service.annotations)))
}

pub fn of_ingress(ingress: &Ingress) -> impl Iterator<Item = WantedName> {
    let of_rules = ingress.rules.iter().map(|rule| &rule.host);
    let hosts = of_rules.chain(ingress.tls.iter().flat_map(|entry| &entry.hosts));
    let annotations = ingress.annotations.iter().map(|(key, value)| (key, value));
    let aliases = annotations
        .clone()
        .filter(|(key, _)| key.strip_prefix(NGINX_PREFIX) == Some("server-alias"));
    let aliases = aliases
        .flat_map(|(_, list)| entries(list))
        .flat_map(str::split_whitespace)
        .map(str::to_owned);
    since(ingress.created, hosts.cloned().chain(aliases).chain(annotated(annotations)))
}

pub fn of_gateway(
    owner: &Owner,
    gateway: &Object<GatewaySpec>,
) -> impl Iterator<Item = WantedName> {
    let own = std::iter::once(automatic_name(&owner.cluster, &owner.object));
    since(gateway.meta.created, own.chain(hosts_of(&gateway.spec.listeners, &gateway.meta)))
}

pub fn of_listener_set(set: &Object<ListenerSetSpec>) -> impl Iterator<Item = WantedName> {
    since(set.meta.created, hosts_of(&set.spec.listeners, &set.meta))
}

pub fn of_route(route: &Object<RouteSpec>) -> impl Iterator<Item = WantedName> {
    let hosts = route.spec.hostnames.iter().cloned();
    since(route.meta.created, hosts.chain(annotated(&route.meta.annotations)))
}

fn since(created: i64, names: impl Iterator<Item = String>) -> impl Iterator<Item = WantedName> {
    names.map(move |name| WantedName { created, name })
}

fn annotated<'a>(
    annotations: impl IntoIterator<Item = (&'a String, &'a String)> + Clone,
) -> impl Iterator<Item = String> {
    let lists =
        HOSTNAMES.map(|wanted| annotations.clone().into_iter().find(|(key, _)| *key == wanted));
    lists.into_iter().flatten().flat_map(|(_, list)| entries(list)).map(str::to_owned)
}

/// Yields the names of a Gateway or of a ListenerSet.
fn hosts_of(listeners: &[ListenerEntry], meta: &Meta) -> impl Iterator<Item = String> {
    let hostnames = listeners.iter().filter_map(|listener| listener.hostname.clone());
    hostnames.chain(annotated(&meta.annotations))
}
