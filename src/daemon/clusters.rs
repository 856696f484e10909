//! Adds clusters to a running daemon and releases them, for jobs that share one engine.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::join_all;
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::cleanup::withdraw_from;
use super::environment::Environment;
use super::state::{MachineState, Pass};
use super::sync::sync;
use crate::control::Change;
use crate::error::{describe, failure};
use crate::model::{Cluster, ClusterFilter};
use crate::plan::service::status::Withdrawal;

/// The first cluster of a network may need the lock and a forwarder container started.
const DEADLINE: Duration = Duration::from_secs(60);

/// `serve` and `release` return once the change has taken effect.
pub struct ServedClusters {
    filter: watch::Sender<ClusterFilter>,
    environment: Arc<Environment>,
    /// The last cluster has been released. A release holds the lock to its end, so that the last
    /// one cannot cut another short.
    is_ending: Mutex<bool>,
}

impl ServedClusters {
    pub fn new(filter: watch::Sender<ClusterFilter>, environment: Arc<Environment>) -> Self {
        Self { filter, environment, is_ending: Mutex::new(false) }
    }

    pub fn filter(&self) -> ClusterFilter {
        self.filter.borrow().clone()
    }

    pub async fn serve(&self, clusters: &[String]) -> Result<Change> {
        let is_ending = self.is_ending.lock().await;
        if *is_ending {
            return Ok(Change::Ended);
        }
        let before = self.filter();
        self.filter.send_replace(before.with(clusters));
        drop(is_ending);
        for name in clusters {
            let added = self.wait_for(name, |pass, machine| outcome_of_adding(name, pass, machine));
            if let Err(error) = added.await.flatten() {
                // A job whose start has failed may never stop, and its name would keep kindlb running.
                let new: Vec<_> =
                    clusters.iter().filter(|name| !before.admits(name)).cloned().collect();
                return match self.release(&new).await {
                    Ok(Change::Ended) => Ok(Change::Ended),
                    _ => Err(error),
                };
            }
        }
        Ok(Change::Made)
    }

    pub async fn release(&self, clusters: &[String]) -> Result<Change> {
        let mut is_ending = self.is_ending.lock().await;
        let Some(rest) = self.filter().without(clusters).filter(|_| !*is_ending) else {
            *is_ending = true;
            return Ok(Change::Ended);
        };
        self.filter.send_replace(rest);
        let mut existing = self.environment.engine.all_clusters().await?;
        existing.retain(|name, _| clusters.contains(name));
        let releases = join_all(existing.values().map(|cluster| self.take_back(cluster))).await;
        releases.into_iter().collect::<Result<()>>().map(|()| Change::Made)
    }

    pub async fn sync(&self, clusters: &[String]) -> Result<Change> {
        for name in clusters {
            sync(&self.environment, name).await?;
        }
        Ok(Change::Made)
    }

    /// As in a stop, forwarding ends before the statuses go.
    async fn take_back(&self, cluster: &Cluster) -> Result<()> {
        let Cluster { name, network, .. } = cluster;
        let lacks_it = |pass: &Pass| !pass.inventory.clusters.contains_key(name);
        let is_gone = |pass: &Pass, machine: &MachineState| {
            let state = machine.networks.get(network);
            let has_failed = state.is_some_and(|state| machine.failure_of(state).is_some());
            let is_applied = machine.pass_of(network).is_none_or(lacks_it);
            (lacks_it(pass) && (is_applied || has_failed)).then_some(())
        };
        let ended = self.wait_for(name, is_gone).await;
        if cluster.has_running_node() {
            let Environment { engine, options, .. } = &*self.environment;
            let channel = options.settings.gateway.channel;
            withdraw_from(engine, cluster, Withdrawal::Stop, channel).await.map_err(|error| {
                let help = "run this again once its API server answers, or delete the cluster";
                failure(describe(&error), help)
            })?;
        }
        ended
    }

    async fn wait_for<T>(
        &self,
        cluster: &str,
        outcome: impl Fn(&Pass, &MachineState) -> Option<T>,
    ) -> Result<T> {
        let snapshots = &self.environment.snapshots;
        let (mut passes, mut machine) = (snapshots.pass.subscribe(), snapshots.machine.subscribe());
        let waiting = async {
            loop {
                let (pass, state) = (snapshots.latest_pass(), snapshots.machine_state());
                if let Some(outcome) = pass.and_then(|pass| outcome(&pass, &state)) {
                    return outcome;
                }
                tokio::select! {
                    _ = passes.changed() => {}
                    _ = machine.changed() => {}
                }
            }
        };
        timeout(DEADLINE, waiting).await.map_err(|_| {
            let seconds = DEADLINE.as_secs();
            failure(
                format!("the change for the cluster {cluster} has not taken effect in {seconds} s"),
                "see `kindlb logs` and `kindlb doctor`",
            )
        })
    }
}

/// Returns `None` while the cluster's network is still being opened.
fn outcome_of_adding(name: &str, pass: &Pass, machine: &MachineState) -> Option<Result<()>> {
    let inventory = &pass.inventory;
    if !inventory.filter.admits(name) {
        return None;
    }
    if inventory.ignored.contains(name) {
        return Some(Err(failure(
            format!("the cluster {name} is not served: {}", inventory.filter.why_not(name)),
            "the running kindlb serves all other clusters; give `kindlb restart` the whole list",
        )));
    }
    // A cluster that is yet to be created or started is served from then on.
    let cluster = inventory.clusters.get(name);
    let Some(network) = cluster.and_then(|cluster| inventory.active_network(&cluster.network))
    else {
        return Some(Ok(()));
    };
    let state = machine.networks.get(&network.name).filter(|state| state.is_settled)?;
    Some(machine.failure_of(state).map_or(Ok(()), |cause| bail!("{cause}")))
}
