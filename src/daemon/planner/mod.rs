//! The planner's task. It updates the plan after any change, and publishes what has been applied.
//!
//! No pass waits for the engine or for a kernel.
//!
//! Nothing is planned before the first attempt at the engine's lock has ended, and nothing for a network
//! before the first attempt to read its forwarder back.

mod networks;
mod publishing;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, timeout};

use self::networks::NetworkTasks;
use self::publishing::Publishers;
use super::environment::Environment;
use super::lock::{EngineLock, Progress};
use super::names::Names;
use super::network::ReplanRequest;
use super::node_forwards::NodeForwards;
use super::relays::Relays;
use super::state::{Applied, MachineState, Pass};
use super::watches::Watches;
use crate::cluster::ClusterDns;
use crate::model::{Frontends, Inventory};
use crate::os;
use crate::plan::Planner;
use crate::proxy::Proxy;
use crate::task::sleep_until;

/// Starting a forwarder container takes about a second.
const OPENING_DEADLINE: Duration = Duration::from_secs(5);
/// After this long without work, a burst of changes counts as over.
const REST: Duration = Duration::from_secs(1);

pub struct PlannerTask {
    environment: Arc<Environment>,
    pub watches: Watches,
    pub lock: EngineLock,
    pub networks: NetworkTasks,
    pub proxy: Proxy,
    pub relays: Relays,
    node_forwards: NodeForwards,
    /// `None` without `--names`.
    pub names: Option<Names>,
    requests: mpsc::UnboundedReceiver<ReplanRequest>,
    planner: Planner,
    pub publishers: Publishers,
    /// The clusters that the log has named.
    logged_clusters: Option<BTreeSet<String>>,
}

impl PlannerTask {
    /// `inherited` is what this machine's kernel serves for an earlier process.
    pub fn new(
        environment: &Arc<Environment>,
        watches: Watches,
        inherited: Frontends,
        proxy: Proxy,
        relays: Relays,
        names: Option<Names>,
    ) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        let mut planner = Planner::with_names(names.as_ref().map(Names::zone).unwrap_or_default());
        planner.adopt(inherited.clone());
        Self {
            environment: environment.clone(),
            lock: EngineLock::new(environment.engine.clone(), watches.changed.clone()),
            networks: NetworkTasks::new(environment, sender, inherited),
            watches,
            proxy,
            relays,
            node_forwards: NodeForwards::default(),
            names,
            requests,
            planner,
            publishers: Publishers::default(),
            logged_clusters: None,
        }
    }

    /// Returns only with an error after which kindlb can be of no use as it was started.
    pub async fn run(&mut self) -> Result<Infallible> {
        let mut machine = self.environment.snapshots.machine.subscribe();
        let mut plan_due = Some(Instant::now());
        let (mut publish_due, mut rest_due) = (None, None);
        loop {
            let mut request = None;
            let must_plan = tokio::select! {
                () = self.watches.changed.wait() => true,
                () = sleep_until(plan_due) => true,
                Some(received) = self.requests.recv() => {
                    request = Some(received);
                    true
                }
                ended = self.networks.next_end() => ended.map(|()| true)?,
                _ = machine.changed() => false,
                () = self.watches.written.wait() => false,
                () = self.proxy.became_full() => false,
                () = sleep_until(publish_due) => false,
                () = sleep_until(rest_due) => {
                    rest_due = None;
                    self.proxy.forget_unused();
                    os::return_free_memory();
                    continue;
                }
                never = Names::repair(self.names.as_mut()) => match never {},
            };
            if must_plan {
                plan_due = self.replan(request)?;
            } else {
                let snapshots = &self.environment.snapshots;
                let applied = snapshots.machine_state();
                publish_due = self.publishers.publish(snapshots, &mut self.watches, &self.proxy);
                self.follow_coredns(&applied);
                self.follow_relays(&applied);
                *self.environment.snapshots.last_published.lock() = applied;
                rest_due = Some(Instant::now() + REST);
            }
            self.note_readiness();
        }
    }

    /// Returns when the next plan is due even if nothing happens.
    fn replan(&mut self, request: Option<ReplanRequest>) -> Result<Option<Instant>> {
        let started = Instant::now();
        self.watches.refresh();
        let inventory = self.watches.inventory.clone();
        let mut nodes = inventory.clusters.values().flat_map(|cluster| &cluster.nodes);
        let image = nodes.find(|node| node.is_live_node()).map(|node| &*node.image);
        if self.lock.maintain(image)? == Progress::Wait {
            return Ok(None);
        }
        self.log_clusters();
        self.networks.follow(&inventory, &self.watches.changed);
        let done = request.map(|request| self.accept(request));

        let has_changed = self.update_plan(&inventory);
        let plan = self.planner.plan();
        self.node_forwards.follow(&self.environment.engine, &inventory, plan);
        if has_changed || done.is_some() || self.networks.is_any_opening() {
            if let Some(names) = &mut self.names {
                names.follow(&plan.zone);
            }
            let pass =
                Pass { started, inventory, plan: plan.clone(), readers: self.watches.readers() };
            self.environment.snapshots.pass.send_replace(Some(Arc::new(pass)));
        }
        *self.environment.snapshots.last_planned.lock() = Some(started);
        if let Some(done) = done {
            done.send(()).ok();
        }
        Ok(plan.expires.map(Into::into))
    }

    fn follow_relays(&mut self, machine: &MachineState) {
        let mut wanted = Vec::new();
        for (name, network) in &machine.networks {
            let Some(Applied { pass, access }) = &network.applied else { continue };
            let relays = pass.plan.clusters_on(name).flat_map(|plan| &plan.overlay.relays);
            wanted.extend(relays.map(|own| (own, access.dial_addresses.get(&own.inner).copied())));
        }
        self.relays.follow(wanted.into_iter());
        if self.relays.report_to(&mut self.watches.probes.observations()) {
            self.watches.changed.now();
        }
    }

    /// A cluster's CoreDNS is told of kindlb only once a kernel leads to the server.
    fn follow_coredns(&self, applied: &MachineState) {
        let names = self.environment.options.settings.names.as_ref().filter(|names| names.dns);
        for (name, connection) in &self.watches.connections {
            let cluster = self.watches.inventory.clusters.get(name);
            let network = cluster.and_then(|cluster| applied.networks.get(&cluster.network));
            match (names, network.and_then(|network| network.dns_fronts.clone())) {
                (None, _) => connection.set_dns(ClusterDns::Absent),
                (Some(names), Some(servers)) => {
                    connection.set_dns(ClusterDns::Served { domains: names.all_domains(), servers })
                }
                (Some(_), None) => {}
            }
        }
    }

    /// Returns the sender that answers the request.
    fn accept(&mut self, request: ReplanRequest) -> oneshot::Sender<()> {
        self.networks.set_forwarding(&request.network, request.forwarding);
        self.planner.adopt(request.adopted);
        request.done
    }

    /// Returns whether any job has run.
    fn update_plan(&mut self, inventory: &Inventory) -> bool {
        let (forwarding, settings) =
            (self.networks.forwarding(inventory), &self.environment.options.settings);
        let mut has_run = false;
        self.watches.probes.observations().faults =
            self.environment.snapshots.faults.lock().clone();
        self.relays.report_to(&mut self.watches.probes.observations());
        // A plan that lacks a socket would load rules only for the next one to replace them, which is slow.
        loop {
            self.watches.probes.observations().proxy = self.proxy.state();
            let work = self.watches.plan(&mut self.planner, settings, &forwarding);
            self.environment.measures.planned_owners.inc_by(work.objects as u64);
            has_run |= work.has_run;
            if !work.has_run || !self.proxy.listen(&self.planner.plan().proxy_sockets()) {
                return has_run;
            }
        }
    }

    /// Tells whether balancers of an earlier process exist, or may. It plans nothing more, but gives
    /// the networks that are still opening a moment to say what they have found.
    pub async fn has_found_balancers(&mut self) -> bool {
        while self.networks.is_any_opening() {
            let Ok(Some(request)) = timeout(OPENING_DEADLINE, self.requests.recv()).await else {
                return true;
            };
            // Left without an answer, the network's task waits to be retired and programs nothing.
            drop(self.accept(request));
        }
        self.planner.plan().has_adopted
    }

    fn note_readiness(&self) {
        let Some(machine) = self.environment.snapshots.machine.borrow().clone() else { return };
        // A script goes on from `start` to apply its Gateways.
        let is_installing =
            self.watches.connections.values().any(|connection| connection.reader.is_installing());
        let is_ready = self.networks.have_settled(&machine) && !is_installing;
        if is_ready && !std::mem::replace(&mut *self.environment.snapshots.is_ready.lock(), true) {
            tracing::info!("serving");
        }
    }

    fn log_clusters(&mut self) {
        let inventory = &*self.watches.inventory;
        let Inventory { clusters, filter, ignored, .. } = inventory;
        if self.logged_clusters.as_ref().is_some_and(|logged| logged.iter().eq(clusters.keys())) {
            return;
        }
        let before =
            self.logged_clusters.replace(clusters.keys().cloned().collect()).unwrap_or_default();
        for name in before.iter().filter(|name| !clusters.contains_key(*name)) {
            let exists = ignored.contains(name);
            tracing::info!("cluster {name}: {}", if exists { "released" } else { "deleted" });
        }
        for cluster in clusters.values().filter(|cluster| !before.contains(&cluster.name)) {
            tracing::info!("cluster {}: found on the network {}", cluster.name, cluster.network);
        }
        if let Some(mismatch) = filter.mismatch(inventory) {
            tracing::warn!("waiting for a kind cluster, because {}", mismatch.explain());
        } else if clusters.is_empty() {
            let wanted = filter.named.first();
            let flag = wanted.map(|name| format!(" --name {name}")).unwrap_or_default();
            tracing::info!(
                "waiting for a kind cluster; create one with `kind create cluster{flag}`"
            );
        }
    }
}
