//! Keeps one task for each network that has a node which has not stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use backon::{ConstantBuilder, Retryable};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::daemon::environment::Environment;
use crate::daemon::network::{NetworkTask, REMOVAL_RETRY, ReplanRequest, opening_state};
use crate::daemon::state::{NetworkName, Snapshots};
use crate::engine::Helper;
use crate::model::{Frontends, Inventory, Network};
use crate::plan::{Forwarding, Phase};
use crate::task::{Task, spawn};

pub struct NetworkTasks {
    environment: Arc<Environment>,
    snapshots: Snapshots,
    requests: mpsc::UnboundedSender<ReplanRequest>,
    /// What this machine's kernel served for an earlier process, until the first networks are known.
    inherited: Option<Frontends>,
    /// An entry stays until its task has ended.
    entries: BTreeMap<NetworkName, Entry>,
    tasks: JoinSet<NetworkName>,
    sweep: Option<Sweep>,
}

struct Entry {
    id: String,
    forwarding: Forwarding,
    /// Tells the task to remove the network's containers, and to end.
    retire: CancellationToken,
}

/// Removes the containers that an earlier process left on networks which are not served.
struct Sweep {
    progress: watch::Receiver<SweepProgress>,
    _task: Task,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SweepProgress {
    FirstAttempt,
    Retrying,
    Done,
}

/// The networks on which this process is responsible for kindlb's containers.
pub enum CleanupScope {
    /// Containers of an earlier process may still be on any network.
    All,
    Only(BTreeSet<String>),
}

impl CleanupScope {
    pub fn includes(&self, helper: &Helper) -> bool {
        match self {
            Self::All => true,
            Self::Only(networks) => networks.contains(&helper.network),
        }
    }
}

impl NetworkTasks {
    pub fn new(
        environment: &Arc<Environment>,
        snapshots: &Snapshots,
        requests: mpsc::UnboundedSender<ReplanRequest>,
        inherited: Frontends,
    ) -> Self {
        Self {
            environment: environment.clone(),
            snapshots: snapshots.clone(),
            requests,
            inherited: Some(inherited),
            entries: BTreeMap::new(),
            tasks: JoinSet::new(),
            sweep: None,
        }
    }

    /// A network that comes back gets its new task once the old one has ended.
    pub fn follow(&mut self, inventory: &Inventory) {
        for (name, entry) in &self.entries {
            let is_same = |network: &Network| network.name == *name && network.id == entry.id;
            if !inventory.active_networks().any(is_same) {
                entry.retire.cancel();
                self.snapshots
                    .networks
                    .send_if_modified(|networks| networks.remove(name).is_some());
            }
        }
        let inherited = self.inherited.take().unwrap_or_default();
        for network in inventory.active_networks() {
            if !self.entries.contains_key(&network.name) {
                self.start(network, inventory, &inherited);
            }
        }
        if self.sweep.is_none() {
            self.sweep = Some(self.start_sweep());
        }
    }

    fn start(&mut self, network: &Network, inventory: &Inventory, inherited: &Frontends) {
        let state = opening_state(&self.environment, inventory, network, inherited);
        self.snapshots.networks.send_modify(|networks| {
            networks.insert(network.name.clone(), Arc::new(state));
        });
        let retire = CancellationToken::new();
        let task = NetworkTask::new(
            &self.environment,
            &self.snapshots,
            network,
            self.requests.clone(),
            retire.clone(),
        );
        let name = network.name.clone();
        self.tasks.spawn(async move {
            task.run().await;
            name
        });
        let entry = Entry { id: network.id.clone(), forwarding: opening(), retire };
        self.entries.insert(network.name.clone(), entry);
    }

    fn start_sweep(&self) -> Sweep {
        let (sender, progress) = watch::channel(SweepProgress::FirstAttempt);
        let engine = self.environment.engine.clone();
        let networks = self.snapshots.networks.subscribe();
        let _task = spawn(async move {
            let is_orphan = |helper: &Helper| !networks.borrow().contains_key(&helper.network);
            let remove = || engine.remove_helpers(is_orphan);
            let note_failure = |error: &anyhow::Error, _: Duration| {
                tracing::debug!("{error:#}");
                sender.send_replace(SweepProgress::Retrying);
            };
            let for_ever = ConstantBuilder::new().with_delay(REMOVAL_RETRY).without_max_times();
            remove.retry(for_ever).notify(note_failure).await.ok();
            sender.send_replace(SweepProgress::Done);
        });
        Sweep { progress, _task }
    }

    pub fn set_forwarding(&mut self, network: &str, forwarding: Forwarding) {
        if let Some(entry) = self.entries.get_mut(network) {
            entry.forwarding = forwarding;
        }
    }

    /// Returns how each active network is being served.
    pub fn forwarding(&self, inventory: &Inventory) -> BTreeMap<String, Forwarding> {
        let forwarding_of = |network: &Network| {
            let entry =
                self.entries.get(&network.name).filter(|entry| !entry.retire.is_cancelled());
            (network.name.clone(), entry.map_or_else(opening, |entry| entry.forwarding.clone()))
        };
        inventory.active_networks().map(forwarding_of).collect()
    }

    /// Tells whether some network's forwarder has not been read back yet.
    pub fn is_any_opening(&self) -> bool {
        self.entries.values().any(|entry| entry.forwarding.phase == Phase::Opening)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.entries.keys()
    }

    /// Tells whether the containers on networks that are not served have had one attempt at removal.
    pub fn has_swept(&self) -> bool {
        self.sweep
            .as_ref()
            .is_some_and(|sweep| *sweep.progress.borrow() != SweepProgress::FirstAttempt)
    }

    /// Waits until a network's task has ended or the sweep has moved on. It fails if a task has panicked.
    pub async fn next_change(&mut self) -> Result<()> {
        let sweep = async { self.sweep.as_mut()?.progress.changed().await.ok() };
        tokio::select! {
            Some(ended) = self.tasks.join_next() => {
                self.entries.remove(&ended.context("a network's task has failed")?);
            }
            Some(()) = sweep => {}
            else => std::future::pending().await,
        }
        Ok(())
    }

    /// Ends all tasks at once, wherever they are.
    pub async fn abort(mut self) -> CleanupScope {
        self.tasks.shutdown().await;
        match self.sweep.map(|sweep| *sweep.progress.borrow()) {
            Some(SweepProgress::Done) => CleanupScope::Only(self.entries.into_keys().collect()),
            Some(SweepProgress::FirstAttempt | SweepProgress::Retrying) | None => CleanupScope::All,
        }
    }
}

fn opening() -> Forwarding {
    Forwarding { phase: Phase::Opening, ..Forwarding::default() }
}
