//! Adds clusters to a running daemon and releases them, for jobs that share one engine.

use std::time::Duration;

use anyhow::{Result, bail};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use tokio::sync::{Mutex, watch};
use tokio::time::timeout;

use super::state::{MachineState, Pass, Snapshots};
use super::stop::{running_clusters, withdraw};
use crate::control::{Change, ClusterControl, Identity};
use crate::error::failure;
use crate::model::ClusterFilter;
use crate::model::gateway::Channel;
use crate::task::Shared;

/// The first cluster of a network may need the lock and a forwarder container started.
const DEADLINE: Duration = Duration::from_secs(60);

pub struct ServedClusters {
    filter: watch::Sender<ClusterFilter>,
    snapshots: Snapshots,
    identity: Shared<Identity>,
    channel: Channel,
    /// A release holds this to its end, so that the last one cannot cut another short.
    phase: Mutex<Phase>,
}

#[derive(PartialEq, Eq)]
enum Phase {
    Serving,
    Ending,
}

impl ClusterControl for ServedClusters {
    fn serve<'a>(&'a self, clusters: &'a [String]) -> BoxFuture<'a, Result<Change>> {
        self.add(clusters).boxed()
    }

    fn release<'a>(&'a self, clusters: &'a [String]) -> BoxFuture<'a, Result<Change>> {
        self.remove(clusters).boxed()
    }
}

impl ServedClusters {
    pub fn new(
        filter: watch::Sender<ClusterFilter>,
        snapshots: Snapshots,
        identity: Shared<Identity>,
        channel: Channel,
    ) -> Self {
        Self { filter, snapshots, identity, channel, phase: Mutex::new(Phase::Serving) }
    }

    async fn add(&self, clusters: &[String]) -> Result<Change> {
        let phase = self.phase.lock().await;
        if *phase == Phase::Ending {
            return Ok(Change::Ended);
        }
        let wider = self.filter.borrow().with(clusters);
        self.choose(wider);
        drop(phase);
        for name in clusters {
            self.wait_for(name, |pass, machine| outcome_of_adding(name, pass, machine)).await??;
        }
        Ok(Change::Made)
    }

    async fn remove(&self, clusters: &[String]) -> Result<Change> {
        let mut phase = self.phase.lock().await;
        let rest = self.filter.borrow().without(clusters);
        let Some(rest) = rest.filter(|_| *phase == Phase::Serving) else {
            *phase = Phase::Ending;
            return Ok(Change::Ended);
        };
        let Some(before) = self.snapshots.latest_pass() else {
            self.choose(rest);
            return Ok(Change::Made);
        };
        // A connection loses its client when it is closed, so these are taken first.
        let mut clients = running_clusters(&before.inventory, &before.readers);
        clients.retain(|(name, _)| clusters.contains(name));
        self.choose(rest);

        // As in a stop, forwarding ends before the statuses go.
        let served = before.inventory.clusters.iter().filter(|(name, _)| clusters.contains(name));
        for (name, cluster) in served {
            let lacks_it = |pass: &Pass| !pass.inventory.clusters.contains_key(name);
            let is_gone = |pass: &Pass, machine: &MachineState| {
                let network = machine.networks.get(&cluster.network);
                let has_failed = network.is_some_and(|it| machine.failure_of(it).is_some());
                let is_applied = machine.pass_of(&cluster.network).is_none_or(lacks_it);
                (lacks_it(pass) && (is_applied || has_failed)).then_some(())
            };
            self.wait_for(name, is_gone).await?;
        }
        join_all(
            clients.iter().map(|(name, client)| withdraw(name, client.as_ref(), self.channel)),
        )
        .await;
        Ok(Change::Made)
    }

    fn choose(&self, filter: ClusterFilter) {
        if let Some(options) = &mut self.identity.lock().options {
            options["clusters"] = filter.named.clone().into();
        }
        self.filter.send_replace(filter);
    }

    async fn wait_for<T>(
        &self,
        cluster: &str,
        outcome: impl Fn(&Pass, &MachineState) -> Option<T>,
    ) -> Result<T> {
        let (mut passes, mut machine) =
            (self.snapshots.pass.subscribe(), self.snapshots.machine.subscribe());
        let waiting = async {
            loop {
                let (pass, state) = (self.snapshots.latest_pass(), self.snapshots.machine_state());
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
    let is_up = |network: &&String| inventory.node_image(network).is_some();
    let Some(network) = inventory.clusters.get(name).map(|it| &it.network).filter(is_up) else {
        return Some(Ok(()));
    };
    let state = machine.networks.get(network).filter(|state| state.is_settled)?;
    Some(machine.failure_of(state).map_or(Ok(()), |cause| bail!("{cause}")))
}
