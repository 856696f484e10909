//! Makes the requests that one update stands for.

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use kube::{Client, ResourceExt};
use serde_json::{Value, json};

use super::DEADLINE;
use super::kinds::{resource, resource_of};
use super::patch::{difference, now};
use super::requests::{Sent, api, patch_params, sent};
use crate::model::gateway::{ApiKind, MADE_BY_KINDLB, Meta};
use crate::model::{Action, FIELD_MANAGER, ObjectName, StatusUpdate, Update};
use crate::task::within;

pub async fn send(update: &Update, client: &Client) -> Result<Sent> {
    within(DEADLINE, async { sent(write(client, &update.action).await) }).await
}

async fn write(client: &Client, action: &Action) -> kube::Result<()> {
    match action {
        Action::Publish(update) => publish(client, update).await,
        Action::Status { meta, status, annotations, .. } => {
            write_status(client, meta, status.clone(), json!(annotations)).await
        }
        Action::CreateClass { name, controller } => create_class(client, name, controller).await,
        Action::Apply(objects) => apply(client, objects).await,
        Action::Delete { service, slices } => delete(client, service, slices).await,
    }
}

async fn publish(client: &Client, update: &StatusUpdate) -> kube::Result<()> {
    let ObjectName { namespace, name } = &update.owner.object;
    let Some(resource) = resource_of(update.owner.kind) else { return Ok(()) };
    let api = api(client, &resource, namespace);
    api.patch_status(name, &patch_params(), &Patch::Strategic(difference(update))).await.map(drop)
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
