//! Takes back what kindlb wrote in a cluster, so that nothing hangs on an absent provider.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::api::{ApiResource, DeleteParams, DynamicObject, ListParams};
use kube::{Api, Client, Resource, ResourceExt};

use super::gateway::read_all;
use super::kinds::{Kind, resource};
use super::requests::{IN_FLIGHT, Sent, api, sent};
use super::send::send;
use super::updates::Watchable;
use crate::model::gateway::{ApiKind, DIGEST, GROUP, GatewayObjects, MADE_BY_KINDLB};
use crate::model::{ObjectName, StatusUpdate, Update};
use crate::task::within;

/// The timeout of each request, not of the whole withdrawal, which takes longer with a thousand Services.
const DEADLINE: Duration = Duration::from_secs(3);

/// Makes the `update` of each object, whatever its version is by then. It goes on after a refusal, and reports the first.
pub async fn withdraw<Raw: Resource<DynamicType = ()> + Watchable, Value>(
    client: &Client,
    kind: Kind<Raw, ObjectName, Value>,
    update: impl Fn(&ObjectName, &Value) -> StatusUpdate,
) -> Result<()> {
    let objects = Api::<Raw>::all(client.clone());
    let listed = within(DEADLINE, objects.list(&ListParams::default())).await?;
    let updates = listed.into_iter().filter_map(|object| {
        let update = update(&(kind.key)(object.meta()), &(kind.convert)(object));
        StatusUpdate { version: None, ..update }.into_update()
    });
    send_all(client, updates.collect()).await?.into_iter().try_for_each(|one| one.map(drop))
}

/// Returns the outcome of each write, and fails only if the API server falls silent.
async fn send_all(client: &Client, updates: Vec<Update>) -> Result<Vec<Result<Sent>>> {
    let mut writes = futures::stream::iter(updates)
        .map(|update| async move { send(&update, client).await })
        .buffer_unordered(IN_FLIGHT);
    let mut outcomes = Vec::new();
    while let Some(one) = within(DEADLINE, async { anyhow::Ok(writes.next().await) }).await? {
        outcomes.push(one);
    }
    Ok(outcomes)
}

/// Makes the writes that `updates` returns, and deletes what kindlb has created. It goes on after a refusal.
pub async fn withdraw_gateways(
    client: &Client,
    updates: impl Fn(&GatewayObjects) -> Vec<Update>,
) -> Result<()> {
    // An object that somebody else has changed just then needs another round.
    let (mut objects, mut outcome) = (GatewayObjects::default(), Ok(()));
    for _ in 0..3 {
        objects = read_all(client, DEADLINE).await?;
        let round = send_all(client, updates(&objects)).await?;
        let is_done = !round.iter().any(|one| matches!(one, Ok(Sent::Outdated)));
        outcome = outcome.and(round.into_iter().try_for_each(|one| one.map(drop)));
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
        let found = within(DEADLINE, api(client, &resource, "").list(&ours)).await?;
        // People label their own objects as they like, so the label alone is no proof.
        let is_ours = |object: &DynamicObject| {
            let mut owners = object.owner_references().iter();
            object.annotations().contains_key(DIGEST)
                || owners.any(|owner| owner.api_version.starts_with(GROUP))
                || resource.group == GROUP
        };
        let deletions = futures::stream::iter(found.into_iter().filter(is_ours)).map(|object| {
            let api = api(client, &resource, &object.namespace().unwrap_or_default());
            within(DEADLINE, async move {
                sent(api.delete(&object.name_any(), &DeleteParams::default()).await)
            })
        });
        let deleted: Result<Vec<Sent>> = deletions.buffer_unordered(IN_FLIGHT).try_collect().await;
        let context = || format!("cannot delete kindlb's {}", resource.plural);
        outcome = outcome.and(deleted.map(drop).with_context(context));
    }
    outcome
}
