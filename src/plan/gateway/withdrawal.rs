//! Takes back what kindlb has said: at a stop, and of a Gateway that is no longer its to serve.

use serde_json::{Value, json};

use super::conditions::{ANCESTORS, PARENTS, entries_update, foreign, update};
use crate::model::gateway::{
    GatewayObjects, GatewaySpec, GatewayUpdate, OWN_CLASS, Object, PREDECESSORS_CLASS,
};
use crate::model::text::join;
use crate::model::{ASSIGNED_IPS, PORTMAPS};
use crate::plan::service::status::Withdrawal;

/// Returns a new object's default conditions, which the API server does not restore by itself.
fn waiting<Spec>(object: &Object<Spec>, kinds: &[&str]) -> Value {
    let condition = |kind| {
        json!({
            "type": kind,
            "status": "Unknown",
            "reason": "Pending",
            "message": "Waiting for controller",
            "lastTransitionTime": "1970-01-01T00:00:00Z",
        })
    };
    kinds.iter().map(condition).chain(foreign(&object.status.read())).collect()
}

fn unserved<Spec>(object: &Object<Spec>) -> Value {
    json!({"conditions": waiting(object, &["Accepted", "Programmed"]), "listeners": null})
}

/// Covers the Gateway and its ListenerSets. `assigned` is the record of its addresses that is to stay.
fn release(
    api: &GatewayObjects,
    gateway: &Object<GatewaySpec>,
    assigned: Option<String>,
) -> Vec<GatewayUpdate> {
    let mut status = unserved(gateway);
    (status["addresses"], status["attachedListenerSets"]) = (Value::Null, Value::Null);
    let own = update(gateway, status, &[(ASSIGNED_IPS, assigned), (PORTMAPS, None)]);
    let sets = api.listener_sets_of(&gateway.meta);
    own.into_iter().chain(sets.filter_map(|set| update(set, unserved(set), &[]))).collect()
}

fn names_a_class_of_ours(gateway: &Object<GatewaySpec>) -> bool {
    [OWN_CLASS.0, PREDECESSORS_CLASS.0].contains(&gateway.spec.gateway_class_name.as_str())
}

/// Returns the writes for the Gateways that kindlb has served, and whose class is not its own now.
pub fn abandoned(api: &GatewayObjects) -> Vec<GatewayUpdate> {
    let mut updates = Vec::new();
    for gateway in api.gateways.values().filter(|gateway| api.class_of(gateway).is_none()) {
        let Some(assigned) = gateway.meta.annotations.get(ASSIGNED_IPS) else { continue };
        // kindlb is about to create these classes again.
        if names_a_class_of_ours(gateway) {
            continue;
        }
        // Its new controller may have written a status already.
        if join(gateway.published().addresses(), ",") == *assigned {
            updates.extend(release(api, gateway, None));
        } else {
            updates.extend(update(gateway, json!({}), &[(ASSIGNED_IPS, None), (PORTMAPS, None)]));
        }
    }
    updates
}

/// Returns the writes that take back all that kindlb has said on a cluster's objects.
pub fn withdrawn(api: &GatewayObjects, withdrawal: Withdrawal) -> Vec<GatewayUpdate> {
    let mut updates = abandoned(api);
    for gateway in api.gateways.values() {
        let assigned = gateway.meta.annotations.get(ASSIGNED_IPS);
        // After a clean stop its class is gone, and only the record of its addresses is left.
        let is_left_over = assigned.is_some() && names_a_class_of_ours(gateway);
        if api.class_of(gateway).is_some() || is_left_over {
            let record = assigned.filter(|_| withdrawal == Withdrawal::Stop).cloned();
            updates.extend(release(api, gateway, record));
        }
    }
    for class in api.our_classes() {
        let status =
            json!({"conditions": waiting(class, &["Accepted"]), "supportedFeatures": null});
        updates.extend(update(class, status, &[]));
    }
    updates.extend(api.all_routes().filter_map(|route| entries_update(route, PARENTS, &[])));
    updates
        .extend(api.policies.values().filter_map(|policy| entries_update(policy, ANCESTORS, &[])));
    updates
}
