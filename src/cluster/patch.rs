//! The one patch that takes a Service or an Ingress from what is published to what should be.

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use kube::api::{DynamicObject, Patch};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::DEADLINE;
use super::convert::FINALIZER;
use super::kinds::resource_of;
use super::requests::{Sent, patch_params, sent};
use crate::model::{
    ASSIGNED_IPS, CONDITION, IpMode, ObjectName, PORTMAPS, StatusAddress, StatusUpdate,
};
use crate::task::within;

pub async fn send(update: &StatusUpdate, client: &Client) -> Result<Sent> {
    let ObjectName { namespace, name } = &update.owner.object;
    let resource = resource_of(update.owner.kind).context("it has no object")?;
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &resource);
    let patch = Patch::Strategic(difference(update));
    within(DEADLINE, async { sent(api.patch_status(name, &patch_params(), &patch).await) }).await
}

pub fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// The patch goes to the status subresource, which takes metadata too and ignores the spec.
fn difference(StatusUpdate { from, to, uid, version, .. }: &StatusUpdate) -> Value {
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
        let mut condition = match &to.condition {
            None => json!({"$patch": "delete"}),
            Some(new) => {
                json!({"status": if new.reachable { "True" } else { "False" }, "reason": new.reason, "message": new.message})
            }
        };
        condition["type"] = json!(CONDITION);
        if to.condition.is_some()
            && (from.condition.is_none() || from.is_reachable() != to.is_reachable())
        {
            condition["lastTransitionTime"] = json!(now());
        }
        patch["status"]["conditions"] = json!([condition]);
    }
    patch
}

fn ingress(entry: &StatusAddress) -> Value {
    let ports: Vec<Value> = entry
        .ports
        .iter()
        .map(|port| json!({"port": port.number, "protocol": port.protocol}))
        .collect();
    let mut value = json!({"ip": entry.address, "ports": ports});
    if let Some(ip_mode) = entry.ip_mode {
        value["ipMode"] = json!(match ip_mode {
            IpMode::Proxy => "Proxy",
            IpMode::Vip => "VIP",
        });
    }
    value
}
