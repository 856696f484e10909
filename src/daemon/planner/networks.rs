//! Keeps one task for each network that has a node which has not stopped.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::daemon::environment::Environment;
use crate::daemon::network::{NetworkTask, REMOVAL_RETRY, ReplanRequest, opening_state};
use crate::daemon::state::{MachineState, NetworkName};
use crate::engine::Helper;
use crate::model::{Frontends, Inventory, Network};
use crate::plan::{Forwarding, Phase};
use crate::task::{Shared, Task, Wake, spawn};

pub struct NetworkTasks {
    environment: Arc<Environment>,
    requests: mpsc::UnboundedSender<ReplanRequest>,
    /// What this machine's kernel served for an earlier process, until the first networks are known.
    inherited: Option<Frontends>,
    /// An entry stays until its task has ended.
    entries: BTreeMap<NetworkName, Entry>,
    tasks: JoinSet<NetworkName>,
    /// Removes the containers that an earlier process left on networks which are not served.
    sweep: Option<Task>,
    sweep_progress: Shared<SweepProgress>,
}

struct Entry {
    id: String,
    forwarding: Forwarding,
    /// Tells the task to remove the network's containers, and to end.
    retire: CancellationToken,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum SweepProgress {
    FirstAttempt,
    Retrying,
    Done,
}

impl NetworkTasks {
    pub fn new(
        environment: &Arc<Environment>,
        requests: mpsc::UnboundedSender<ReplanRequest>,
        inherited: Frontends,
    ) -> Self {
        Self {
            environment: environment.clone(),
            requests,
            inherited: Some(inherited),
            entries: BTreeMap::new(),
            tasks: JoinSet::new(),
            sweep: None,
            sweep_progress: Shared::new(SweepProgress::FirstAttempt),
        }
    }

    /// A network that comes back gets its new task once the old one has ended. `wake` is told when
    /// the sweep moves on.
    pub fn follow(&mut self, inventory: &Inventory, wake: &Wake) {
        let states = &self.environment.snapshots.networks;
        for (name, entry) in &self.entries {
            if inventory.active_network(name).is_none_or(|network| network.id != entry.id) {
                entry.retire.cancel();
                states.send_if_modified(|states| states.remove(name).is_some());
            }
        }
        let inherited = self.inherited.take().unwrap_or_default();
        for network in inventory.active_networks() {
            if !self.entries.contains_key(&network.name) {
                self.start(network, inventory, &inherited);
            }
        }
        if self.sweep.is_none() {
            self.sweep = Some(self.start_sweep(wake.clone()));
        }
    }

    fn start(&mut self, network: &Network, inventory: &Inventory, inherited: &Frontends) {
        let state = opening_state(&self.environment, inventory, network, inherited);
        self.environment.snapshots.networks.send_modify(|networks| {
            networks.insert(network.name.clone(), Arc::new(state));
        });
        let retire = CancellationToken::new();
        let task =
            NetworkTask::new(&self.environment, network, self.requests.clone(), retire.clone());
        self.tasks.spawn(task.run());
        let entry = Entry { id: network.id.clone(), forwarding: opening(), retire };
        self.entries.insert(network.name.clone(), entry);
    }

    fn start_sweep(&self, wake: Wake) -> Task {
        let (environment, progress) = (self.environment.clone(), self.sweep_progress.clone());
        spawn(async move {
            let served = &environment.snapshots.networks;
            let is_orphan = |helper: &Helper| !served.borrow().contains_key(&helper.network);
            while let Err(error) = environment.engine.remove_helpers(is_orphan).await {
                tracing::debug!("{error:#}");
                *progress.lock() = SweepProgress::Retrying;
                wake.now();
                sleep(REMOVAL_RETRY).await;
            }
            *progress.lock() = SweepProgress::Done;
            wake.now();
        })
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

    /// Tells whether each network has settled, and the sweep has had its first attempt.
    pub fn have_settled(&self, machine: &MachineState) -> bool {
        let is_settled = |name| machine.networks.get(name).is_some_and(|state| state.is_settled);
        self.entries.keys().all(is_settled)
            && *self.sweep_progress.lock() != SweepProgress::FirstAttempt
    }

    /// Waits until a network's task has ended. It fails if the task has panicked.
    pub async fn next_end(&mut self) -> Result<()> {
        let Some(ended) = self.tasks.join_next().await else { return std::future::pending().await };
        self.entries.remove(&ended.context("a network's task has failed")?);
        Ok(())
    }

    /// Ends all tasks at once, wherever they are. Returns a test for the containers that this process
    /// must remove: until the sweep is done, those of an earlier process may be on any network.
    pub async fn abort(mut self) -> impl Fn(&Helper) -> bool {
        self.tasks.shutdown().await;
        let has_swept = *self.sweep_progress.lock() == SweepProgress::Done;
        let served = self.entries;
        move |helper| !has_swept || served.contains_key(&helper.network)
    }
}

fn opening() -> Forwarding {
    Forwarding { phase: Phase::Opening, ..Forwarding::default() }
}
