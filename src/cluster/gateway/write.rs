//! Makes the writes for Gateway API, and takes them back.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{
    ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams,
};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use super::convert::read_all;
use super::{api, resource};
use crate::cluster::DEADLINE;
use crate::cluster::patch::now;
use crate::cluster::requests::{IN_FLIGHT, Sent, patch_params, sent};
use crate::model::gateway::{
    Action, ApiKind, DIGEST, GROUP, GatewayObjects, GatewayUpdate, MADE_BY_KINDLB, Meta,
};
use crate::model::{FIELD_MANAGER, ObjectName};
use crate::task::within;

/// The timeout of each step of a stop, so that a dead server cannot hold it up.
const STOP_DEADLINE: Duration = Duration::from_secs(3);

pub async fn send(update: &GatewayUpdate, client: &Client) -> Result<Sent> {
    within(DEADLINE, async { sent(write(client, &update.action).await) }).await
}

async fn write(client: &Client, action: &Action) -> kube::Result<()> {
    match action {
        Action::Status { meta, status, annotations, .. } => {
            write_status(client, meta, status.clone(), json!(annotations)).await
        }
        Action::CreateClass { name, controller } => create_class(client, name, controller).await,
        Action::Apply(objects) => apply(client, objects).await,
        Action::Delete { service, slices } => delete(client, service, slices).await,
    }
}

fn stamp(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(stamp),
        Value::Object(fields) => {
            if let Some(time @ Value::Null) = fields.get_mut("lastTransitionTime") {
                *time = json!(now());
            }
            fields.values_mut().for_each(stamp);
        }
        _ => {}
    }
}

/// A custom kind's status takes no metadata, so the annotations are a write of their own. They come
/// first, for whoever waits for the status and then reads them.
async fn write_status(
    client: &Client,
    meta: &Meta,
    mut status: Value,
    annotations: Value,
) -> kube::Result<()> {
    let api = api(client, &resource(meta.kind, meta.api_version), &meta.name.namespace);
    let mut version = Some(meta.version.clone());
    if annotations != json!({}) {
        let patch = json!({"metadata": {"resourceVersion": version, "annotations": annotations}});
        let patched = api.patch(&meta.name.name, &patch_params(), &Patch::Merge(patch)).await?;
        version = patched.resource_version();
    }
    stamp(&mut status);
    let patch = json!({"metadata": {"resourceVersion": version}, "status": status});
    api.patch_status(&meta.name.name, &patch_params(), &Patch::Merge(patch)).await.map(drop)
}

async fn create_class(client: &Client, name: &str, controller: &str) -> kube::Result<()> {
    let resource = resource(ApiKind::GatewayClass, "v1");
    let mut class =
        DynamicObject::new(name, &resource).data(json!({"spec": {"controllerName": controller}}));
    class.labels_mut().insert(MADE_BY_KINDLB.0.to_owned(), MADE_BY_KINDLB.1.to_owned());
    let params = PostParams { field_manager: Some(FIELD_MANAGER.to_owned()), ..Default::default() };
    api(client, &resource, "").create(&params, &class).await.map(drop)
}

async fn apply(client: &Client, objects: &[Value]) -> kube::Result<()> {
    for object in objects {
        let resource = match object["kind"].as_str() {
            Some("Service") => ApiResource::erase::<Service>(&()),
            _ => ApiResource::erase::<EndpointSlice>(&()),
        };
        let [namespace, name] =
            ["namespace", "name"].map(|key| object["metadata"][key].as_str().unwrap_or_default());
        let params = PatchParams::apply(FIELD_MANAGER).force();
        api(client, &resource, namespace).patch(name, &params, &Patch::Apply(object)).await?;
    }
    Ok(())
}

/// The Service goes last, because it is what shows that the others may be left.
async fn delete(client: &Client, service: &ObjectName, slices: &[String]) -> kube::Result<()> {
    let params = DeleteParams::default();
    let slices_api = api(client, &ApiResource::erase::<EndpointSlice>(&()), &service.namespace);
    for slice in slices {
        sent(slices_api.delete(slice, &params).await)?;
    }
    let services_api = api(client, &ApiResource::erase::<Service>(&()), &service.namespace);
    services_api.delete(&service.name, &params).await.map(drop)
}

/// Makes the writes that `updates` returns, and deletes what kindlb has created. It goes on after a refusal.
pub async fn withdraw_gateways(
    client: &Client,
    updates: impl Fn(&GatewayObjects) -> Vec<GatewayUpdate>,
) -> Result<()> {
    // An object that somebody else has changed just then needs another round.
    let (mut objects, mut outcome) = (GatewayObjects::default(), Ok(()));
    for _ in 0..3 {
        objects = read_all(client, STOP_DEADLINE).await?;
        let writes = futures::stream::iter(updates(&objects))
            .map(|update| async move { send(&update, client).await });
        let mut writes = writes.buffer_unordered(IN_FLIGHT);
        let mut is_done = true;
        while let Some(one) =
            within(STOP_DEADLINE, async { anyhow::Ok(writes.next().await) }).await?
        {
            is_done &= !matches!(one, Ok(Sent::Outdated));
            outcome = outcome.and(one.map(drop));
        }
        if is_done {
            break;
        }
    }
    if objects.classes.is_empty() && objects.gateways.is_empty() {
        return outcome;
    }

    let (key, value) = MADE_BY_KINDLB;
    let ours = ListParams::default().labels(&format!("{key}={value}"));
    let kinds = [
        ApiResource::erase::<Service>(&()),
        ApiResource::erase::<EndpointSlice>(&()),
        resource(ApiKind::GatewayClass, "v1"),
    ];
    for resource in kinds {
        let found = within(STOP_DEADLINE, api(client, &resource, "").list(&ours)).await?;
        // People label their own objects as they like, so the label alone is no proof.
        let is_ours = |object: &DynamicObject| {
            let mut owners = object.owner_references().iter();
            object.annotations().contains_key(DIGEST)
                || owners.any(|owner| owner.api_version.starts_with(GROUP))
                || resource.group == GROUP
        };
        let deletions = futures::stream::iter(found.into_iter().filter(is_ours)).map(|object| {
            let api = api(client, &resource, &object.namespace().unwrap_or_default());
            within(STOP_DEADLINE, async move {
                sent(api.delete(&object.name_any(), &DeleteParams::default()).await)
            })
        });
        let deleted: Result<Vec<Sent>> = deletions.buffer_unordered(IN_FLIGHT).try_collect().await;
        let context = || format!("cannot delete kindlb's {}", resource.plural);
        outcome = outcome.and(deleted.map(drop).with_context(context));
    }
    outcome
}
