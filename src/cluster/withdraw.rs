//! Takes back what kindlb wrote on a cluster's Services and Ingresses, so that nothing hangs on an absent provider.

use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::networking::v1 as networking;
use kube::api::ListParams;
use kube::{Api, Client};

use super::requests::IN_FLIGHT;
use super::{convert, ingress, patch};
use crate::model::{Ingress, Owner, OwnerKind, Published, Service, StatusUpdate};
use crate::task::within;

/// The timeout of each request, not of the whole withdrawal, which takes longer with a thousand Services.
const DEADLINE: Duration = Duration::from_secs(3);

/// Leaves on each Service what `remainder` says.
pub async fn withdraw_services(
    client: &Client,
    cluster: &str,
    remainder: impl Fn(&Service) -> Published,
) -> Result<()> {
    let services = Api::<core::Service>::all(client.clone());
    let listed = within(DEADLINE, services.list(&ListParams::default())).await?;
    let updates = listed.into_iter().map(|object| {
        let owner = Owner::service(cluster, &convert::object_name(&object.metadata));
        let service = convert::service(object);
        StatusUpdate::new(owner, &service, remainder(&service))
    });
    send_all(client, updates.collect()).await
}

/// Leaves on each Ingress what `remainder` says.
pub async fn withdraw_ingresses(
    client: &Client,
    cluster: &str,
    remainder: impl Fn(&Ingress) -> Published,
) -> Result<()> {
    let ingresses = Api::<networking::Ingress>::all(client.clone());
    let listed = within(DEADLINE, ingresses.list(&ListParams::default())).await?;
    let updates = listed.into_iter().map(|object| {
        let owner =
            Owner::new(OwnerKind::Ingress, cluster, &convert::object_name(&object.metadata));
        let ingress = ingress::convert(object);
        StatusUpdate::of_ingress(owner, &ingress, remainder(&ingress))
    });
    send_all(client, updates.collect()).await
}

/// Writes whatever version each object has by now. It goes on after a refusal, and reports the first.
async fn send_all(client: &Client, mut updates: Vec<StatusUpdate>) -> Result<()> {
    updates.retain(|update| update.from != update.to);
    let mut sent = futures::stream::iter(updates)
        .map(|update| async move {
            patch::send(&StatusUpdate { version: None, ..update }, client).await
        })
        .buffer_unordered(IN_FLIGHT);
    let mut outcome = Ok(());
    while let Some(one) = within(DEADLINE, async { anyhow::Ok(sent.next().await) }).await? {
        outcome = outcome.and(one.map(drop));
    }
    outcome
}
