//! A clean stop: takes back the load balancers, without waiting more than 5 s for anything that hangs.
//! An engine that still answers is given the time that it needs.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use kube::Client;
use tokio::time::timeout;

use super::cleanup::withdraw_all;
use super::watches::Watches;
use crate::error::{describe, explain, failure};
use crate::model::Cluster;
use crate::model::gateway::Channel;
use crate::plan::service::status::Withdrawal;
use crate::task::Wake;

/// Forwarding ends before the statuses go, or passthrough would reach nodes that have forgotten the
/// address, and spoil source ports there.
const FORWARDING_HEAD_START: Duration = Duration::from_secs(1);

/// Returns how the machine and the containers fared. A status that stays is repaired by the next start.
pub async fn take_down(
    machine: impl Future<Output = Result<()>>,
    containers: impl Future<Output = Result<()>>,
    clients: &[(String, Option<Client>)],
    channel: Channel,
) -> (Result<()>, Result<()>) {
    let forwarding_ended = Wake::default();
    let forwarding = async {
        let ended = tokio::join!(machine, containers);
        forwarding_ended.now();
        ended
    };
    let statuses = async {
        timeout(FORWARDING_HEAD_START, forwarding_ended.wait()).await.ok();
        join_all(clients.iter().map(|(name, client)| withdraw(name, client.as_ref(), channel)))
            .await
    };
    tokio::join!(forwarding, statuses).0
}

/// An engine that is away fails the stop only if this process had containers on it.
pub fn judge_removal(removed: Result<()>, has_containers: bool) -> Result<()> {
    let Err(error) = removed else { return Ok(()) };
    let cause = describe(&error);
    if has_containers {
        return Err(failure(
            format!("containers of kindlb may remain: {cause}"),
            "run `kindlb cleanup` once the engine answers",
        ));
    }
    tracing::warn!(
        "containers of kindlb may remain until the next start or `kindlb cleanup`: {cause}"
    );
    Ok(())
}

pub fn running_clusters(watches: &Watches) -> Vec<(String, Option<Client>)> {
    let runs =
        |name: &str| watches.inventory.clusters.get(name).is_some_and(Cluster::has_running_node);
    let connections = watches.connections.iter().filter(|(name, _)| runs(name));
    connections.map(|(name, connection)| (name.clone(), connection.reader.state().client)).collect()
}

async fn withdraw(name: &str, client: Option<&Client>, channel: Channel) {
    let withdrawal = async {
        let client = client.context("it does not answer")?;
        withdraw_all(client, name, Withdrawal::Stop, channel).await
    };
    if let Err(error) = withdrawal.await {
        tracing::warn!(
            "cluster {name}: its Services keep their status until the next start or `kindlb cleanup`: {}",
            explain(&error)
        );
    }
}
