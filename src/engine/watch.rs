//! Keeps the inventory current from the engine's events.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bollard::models::EventMessage;
use bollard::query_parameters::EventsOptions;
use futures::StreamExt;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{Engine, filters};
use crate::error::{WarnOnce, describe};
use crate::model::{ClusterFilter, Container, ContainerState, Inventory, Placement};
use crate::task::{Shared, Task, Wake, spawn};

/// Docker announces some changes just before its listing shows them.
pub(super) const SECOND_LOOK: Duration = Duration::from_millis(200);
/// Listing anew after this long finds an event stream that has hung.
const RESYNC: Duration = Duration::from_secs(30);
/// The same while no node runs.
const IDLE_RESYNC: Duration = Duration::from_secs(15 * 60);
const RETRY: Duration = Duration::from_millis(500);

pub struct InventoryWatch {
    /// A change of this takes effect at once.
    pub filter: watch::Sender<ClusterFilter>,
    latest: Shared<Arc<Inventory>>,
    _task: Task,
}

impl InventoryWatch {
    /// While the engine does not answer, the last inventory stands.
    pub async fn start(engine: Engine, filter: ClusterFilter, wake: Wake) -> Result<Self> {
        let latest = Shared::new(Arc::new(engine.inventory(&filter).await?));
        let filter = watch::Sender::new(filter);
        let mut watcher = Watcher {
            engine,
            filter: filter.clone(),
            wake,
            latest: latest.clone(),
            warning: WarnOnce::default(),
            killed: HashSet::new(),
            holds: Vec::new(),
        };
        let task = spawn(async move {
            loop {
                let Err(error) = watcher.follow().await;
                if watcher.warning.text().is_none() {
                    let cause = describe(&error);
                    watcher.warning.raise(format!(
                        "lost the engine, and keeping all as it is until it is back: {cause}"
                    ));
                }
                sleep(RETRY).await;
            }
        });
        Ok(Self { filter, latest, _task: task })
    }

    pub fn latest(&self) -> Arc<Inventory> {
        self.latest.lock().clone()
    }
}

struct Watcher {
    engine: Engine,
    filter: watch::Sender<ClusterFilter>,
    wake: Wake,
    latest: Shared<Arc<Inventory>>,
    warning: WarnOnce,
    /// The containers that have been sent SIGKILL, and that the engine still lists as running.
    killed: HashSet<String>,
    holds: Vec<Task>,
}

impl Watcher {
    async fn follow(&mut self) -> Result<std::convert::Infallible> {
        let actions = [
            "create",
            "start",
            "kill",
            "die",
            "died",
            "pause",
            "unpause",
            "destroy",
            "remove",
            "connect",
            "disconnect",
        ];
        let filters = filters(&[("type", &["container", "network"]), ("event", &actions)]);
        let events =
            self.engine.docker.events(Some(EventsOptions { filters, ..Default::default() }));
        let mut bursts = std::pin::pin!(events.ready_chunks(1024));
        let mut quiet_limit = SECOND_LOOK;
        self.killed.clear();
        let mut filter = self.filter.subscribe();
        loop {
            let burst = tokio::select! {
                burst = timeout(quiet_limit, bursts.next()) => burst,
                _ = filter.changed() => Ok(Some(Vec::new())),
            };
            let was_quiet = burst.is_err();
            if let Ok(burst) = burst {
                for event in burst.context("its event stream ended")? {
                    self.note(event?);
                }
            }
            let changed = self.refresh().await?;
            if changed && was_quiet && quiet_limit > SECOND_LOOK {
                bail!("its event stream missed a change");
            }
            quiet_limit = match was_quiet {
                true => resync_interval(&self.latest.lock(), self.engine.info.placement),
                false => SECOND_LOOK,
            };
        }
    }

    /// The engine reports a killed node's end only half a second later, and `docker rm` returns soon after.
    fn note(&mut self, event: EventMessage) {
        let (actor, action) = (event.actor.unwrap_or_default(), event.action.unwrap_or_default());
        let id = actor.id.unwrap_or_default();
        let signal = actor.attributes.as_ref().and_then(|attributes| attributes.get("signal"));
        if action != "kill" {
            self.killed.remove(&id);
        } else if signal.is_some_and(|signal| signal == "9") && self.killed.insert(id.clone()) {
            self.hold_if_last(id);
        }
    }

    fn hold_if_last(&mut self, id: String) {
        let inventory = self.latest.lock().clone();
        let is_last_on = |network: &&String| {
            let live = || inventory.containers_on(network).filter(|node| node.is_live_node());
            live().any(|node| node.id == id) && live().all(|node| self.killed.contains(&node.id))
        };
        let Some(network) = inventory.networks.keys().find(is_last_on).cloned() else { return };
        let engine = self.engine.clone();
        self.holds.retain(|hold| !hold.is_finished());
        self.holds
            .push(spawn(async move { engine.hold_until_helpers_have_gone(&id, &network).await }));
    }

    async fn refresh(&mut self) -> Result<bool> {
        let filter = self.filter.borrow().clone();
        let mut inventory = self.engine.inventory(&filter).await?;
        // A new cluster with the name of one that was released is served like any other.
        for deleted in filter.released.difference(&inventory.ignored) {
            self.filter.send_modify(|filter| _ = filter.released.remove(deleted));
        }
        if self.warning.clear() {
            tracing::info!("the engine is back");
            self.wake.now();
        }
        let nodes = inventory.clusters.values_mut().flat_map(|cluster| &mut cluster.nodes);
        for node in nodes.filter(|node| self.killed.contains(&node.id)) {
            *node =
                Container { state: ContainerState::Stopped, addresses: Vec::new(), ..node.clone() };
        }
        let mut latest = self.latest.lock();
        inventory.keep_identities(&latest);
        let changed = **latest != inventory;
        if changed {
            *latest = Arc::new(inventory);
            self.wake.now();
        }
        Ok(changed)
    }
}

/// A listing would wake the VM of an idle Docker Desktop, so there only events cause one.
fn resync_interval(inventory: &Inventory, placement: Placement) -> Duration {
    match placement {
        _ if inventory.active_networks().next().is_some() => RESYNC,
        Placement::Isolated("Docker Desktop") => Duration::MAX,
        _ => IDLE_RESYNC,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cluster, Network};

    #[test]
    fn docker_desktop_is_not_polled_while_no_node_runs() {
        let interval = |state, placement| {
            let nodes = vec![Container { state, ..Default::default() }];
            let inventory = Inventory {
                clusters: [("a".into(), Cluster { nodes, ..Default::default() })].into(),
                networks: [(String::new(), Network::default())].into(),
                ..Default::default()
            };
            resync_interval(&inventory, placement)
        };
        let desktop = Placement::Isolated("Docker Desktop");
        assert_eq!(interval(ContainerState::Running, desktop), Duration::from_secs(30));
        assert_eq!(interval(ContainerState::Stopped, desktop), Duration::MAX);
        assert_eq!(interval(ContainerState::Stopped, Placement::Unknown), IDLE_RESYNC);
    }
}
