//! What a route comes to on all its parents, also on those that do not exist.

use super::routes::RouteIndex;
use crate::model::gateway::{
    ApiKind, GatewayObjects, GatewaySpec, Meta, OWN_CLASS, Object, PREDECESSORS_CLASS, Reference,
    RouteSpec, Table,
};
use crate::model::text::did_you_mean;
use crate::model::{Health, ObjectName, Reason};
use crate::plan::memo::RouteKey;
use crate::plan::reads::Reads;

/// What is planned for a route, beside its place in the tables.
#[derive(Debug, PartialEq)]
pub struct RoutePlan {
    pub uid: String,
    pub api_version: &'static str,
    /// Its health on each parent, for clients that have got as far as that Gateway. A parent that
    /// nobody serves has no name here.
    pub parts: Vec<(Option<ObjectName>, Health)>,
}

impl RoutePlan {
    /// Returns `None` for a route that is wholly another controller's.
    pub fn new<'a>(
        route: &Object<RouteSpec>,
        gateways: impl Iterator<Item = (&'a ObjectName, &'a RouteIndex)>,
        reads: &mut Reads<'_>,
    ) -> Option<Self> {
        let (meta, key) = (&route.meta, RouteKey::of(&route.meta));
        let (mut parts, mut served) = (Vec::new(), Vec::new());
        for (gateway, index) in gateways {
            let Some(attachment) = index.attachments.get(&key) else { continue };
            served.extend(attachment.parents.iter().map(|entry| &entry.reference));
            let health = match index.displacing(&key) {
                Some(older) => refused(format!("the older {} gets all connections", older.name)),
                None => attachment.health.clone(),
            };
            parts.push((Some(gateway.clone()), health));
        }
        for reference in route.spec.parent_refs.iter().filter(|named| !served.contains(named)) {
            let cause = why_unserved(meta, reference, reads.parents());
            parts.extend(cause.map(|cause| (None, refused(cause))));
        }
        if route.spec.parent_refs.is_empty() && route.spec.use_default_gateways.is_none() {
            parts.push((None, refused("it has no parentRefs; name a Gateway there")));
        }
        parts.shrink_to_fit();
        let (uid, api_version) = (meta.uid.clone(), meta.api_version);
        (!parts.is_empty()).then_some(Self { uid, api_version, parts })
    }
}

pub fn refused(cause: impl AsRef<str>) -> Health {
    Health::failing(Reason::RouteRefused.because(cause))
}

/// Says why no controller at all serves a parent. A mesh's Service is none of kindlb's business.
fn why_unserved(route: &Meta, reference: &Reference, api: &GatewayObjects) -> Option<String> {
    let name = reference.target(route);
    let kind = reference.gateway_kind()?;
    if kind == ApiKind::ListenerSet.name() {
        let is_missing = !api.listener_sets.contains_key(&name);
        return is_missing.then(|| missing(kind, &name, &api.listener_sets));
    }
    if kind != ApiKind::Gateway.name() {
        return None;
    }
    match api.gateways.get(&name) {
        None => Some(missing(kind, &name, &api.gateways)),
        Some(gateway) => {
            Some(format!("the Gateway {name} is not served: {}", why_orphaned(gateway, api)?))
        }
    }
}

fn missing<Spec>(kind: &str, name: &ObjectName, all: &Table<Spec>) -> String {
    let neighbours = all.keys().filter(|other| other.namespace == name.namespace);
    let mut advice = did_you_mean(&name.name, neighbours.map(|other| &other.name));
    if let Some(elsewhere) = all.keys().find(|other| other.name == name.name) {
        advice = format!("; did you mean the one in the namespace {}?", elsewhere.namespace);
    }
    format!("its parent, the {kind} {name}, does not exist{advice}")
}

/// Says why no controller at all serves a Gateway. kindlb creates its own classes when they are missing.
pub fn why_orphaned(gateway: &Object<GatewaySpec>, api: &GatewayObjects) -> Option<String> {
    let (class, ours) =
        (gateway.spec.gateway_class_name.as_str(), [OWN_CLASS.0, PREDECESSORS_CLASS.0]);
    if ours.contains(&class) || api.classes.contains_key(&ObjectName::new("", class)) {
        return None;
    }
    let mut advice = did_you_mean(class, ours);
    if advice.is_empty() {
        advice = format!("; set gatewayClassName to {}", OWN_CLASS.0);
    }
    Some(format!("the GatewayClass {class} does not exist{advice}"))
}
