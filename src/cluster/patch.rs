//! The one patch that takes a Service or an Ingress from what is published to what should be.
//!
//! The finalizer, the annotations and the status are one write, after the rules. A crash before it leaves
//! rules that the next start reads back and adopts or removes, so writing the finalizer first would only
//! double the time to an address.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::convert::FINALIZER;
use crate::model::{
    ASSIGNED_IPS, CONDITION, PORTMAPS, Port, Published, StatusAddress, StatusUpdate,
};

pub fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// The patch goes to the status subresource, which takes metadata too and ignores the spec.
pub fn difference(StatusUpdate { from, to, uid, version, .. }: &StatusUpdate) -> Value {
    let mut patch = json!({"metadata": {"uid": uid}, "status": {}});
    if let Some(version) = version {
        patch["metadata"]["resourceVersion"] = json!(version);
    }
    for (key, old, new) in
        [(ASSIGNED_IPS, &from.assigned, &to.assigned), (PORTMAPS, &from.portmaps, &to.portmaps)]
    {
        if old != new {
            patch["metadata"]["annotations"][key] = json!(new);
        }
    }
    if from.finalizer != to.finalizer {
        let operation =
            if to.finalizer { "finalizers" } else { "$deleteFromPrimitiveList/finalizers" };
        patch["metadata"][operation] = json!([FINALIZER]);
    }
    if from.ingress != to.ingress {
        let entries: Vec<Value> = to.ingress.iter().map(ingress).collect();
        patch["status"]["loadBalancer"]["ingress"] =
            json!((!entries.is_empty()).then_some(entries));
    }
    if from.condition != to.condition {
        patch["status"]["conditions"] = json!([condition(from, to)]);
    }
    patch
}

fn condition(from: &Published, to: &Published) -> Value {
    let Some(new) = &to.condition else { return json!({"type": CONDITION, "$patch": "delete"}) };
    let status = if new.reachable { "True" } else { "False" };
    let mut condition =
        json!({"type": CONDITION, "status": status, "reason": new.reason, "message": new.message});
    if from.condition.as_ref().is_none_or(|old| old.reachable != new.reachable) {
        condition["lastTransitionTime"] = json!(now());
    }
    condition
}

fn ingress(entry: &StatusAddress) -> Value {
    let port = |port: &Port| json!({"port": port.number, "protocol": port.protocol});
    let ports: Value = entry.ports.iter().map(port).collect();
    let mut value = json!({"ip": entry.address, "ports": ports});
    if let Some(ip_mode) = entry.ip_mode {
        value["ipMode"] = json!(ip_mode);
    }
    value
}
