//! A clean stop: takes back the load balancers, without waiting more than 5 s for anything that hangs.
//! An engine that still answers is given the time that it needs.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::join_all;
use kube::Client;
use tokio::time::timeout;

use super::cleanup::withdraw_all;
use super::planner::Planner;
use super::watches::Watches;
use super::{Daemon, local};
use crate::control::Ending;
use crate::error::{describe, explain, failure};
use crate::model::gateway::Channel;
use crate::model::{Cluster, ForwarderKind};
use crate::plan::service::status::Withdrawal;
use crate::task::{Wake, within};

/// Forwarding ends before the statuses go, or passthrough would reach nodes that have forgotten the
/// address, and spoil source ports there.
const FORWARDING_HEAD_START: Duration = Duration::from_secs(1);
/// After this the engine removes the lock by itself, a moment after this process has gone.
const LOCK_DEADLINE: Duration = Duration::from_millis(800);

impl Daemon {
    /// `asked` is `None` if a failure has ended the daemon.
    pub(super) async fn stop(self, asked: Option<Ending>) -> Result<()> {
        let was_asked = asked.is_some();
        let Self { environment, snapshots, mut planner, machine, reporter, .. } = self;
        reporter.note_stopping();
        // A start that failed has published nothing, and leaves what it found as it was.
        let has_served = was_asked || planner.has_announced();
        let keep_on_exit = environment.options.keep_on_exit || asked == Some(Ending::Replace);
        let must_clear = !keep_on_exit
            && !planner.lock.is_lost()
            && (has_served || !planner.has_found_balancers().await);

        let Planner { watches, lock, networks, names, .. } = planner;
        let clients = if has_served { running_clusters(&watches) } else { Vec::new() };
        drop(watches);
        let has_containers = (snapshots.networks.borrow().values())
            .any(|network| network.forwarder == Some(ForwarderKind::Container));
        let scope = networks.abort().await;
        let machine = machine.stop();

        let outcome = if must_clear {
            // A block that an earlier process has left would lead nowhere now, but is no reason to fail.
            let unnamed =
                local::hosts_file().clear().or_else(|error| names.map_or(Ok(()), |_| Err(error)));
            let engine = &environment.engine;
            let containers = engine.while_it_answers(async {
                engine.finish_starts().await;
                engine.remove_helpers(|helper| scope.includes(helper)).await
            });
            let (cleared, removed) = take_down(
                async { machine.await?.clear().await },
                containers,
                &clients,
                environment.options.settings.gateway.channel,
            )
            .await;
            cleared.and(unnamed).and(judge_removal(removed, has_containers))
        } else {
            machine.await.map(drop)
        };
        within(LOCK_DEADLINE, lock.release()).await.ok();
        if was_asked && outcome.is_ok() {
            let kept = if keep_on_exit { "; the load balancers stay in place" } else { "" };
            tracing::info!("stopped{kept}");
        }
        outcome
    }
}

/// Returns how the machine and the containers fared. A status that stays is repaired by the next start.
async fn take_down(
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
fn judge_removal(removed: Result<()>, has_containers: bool) -> Result<()> {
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

fn running_clusters(watches: &Watches) -> Vec<(String, Option<Client>)> {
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
