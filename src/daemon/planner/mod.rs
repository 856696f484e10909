//! The planner's task. It plans anew after any change, and publishes what has been carried out.
//!
//! Events are only hints that a pass is due. No pass waits for the engine or for a kernel.

mod networks;
mod pace;
mod publishing;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use self::networks::NetworkTasks;
use self::pace::Pace;
use super::Environment;
use super::lock::{EngineLock, Progress};
use super::names::Names;
use super::network::ReplanRequest;
use super::state::{Pass, Snapshots};
use super::watches::Watches;
use crate::control::Identity;
use crate::engine::Engine;
use crate::model::Frontends;
use crate::os;
use crate::plan::{Plan, Publisher};
use crate::proxy::Proxy;
use crate::task::{Shared, now, sleep_until};

/// Starting a forwarder container takes about a second.
const OPENING_DEADLINE: Duration = Duration::from_secs(5);
/// After this long without work, a burst of changes counts as over.
const REST: Duration = Duration::from_secs(1);

pub struct Planner {
    environment: Arc<Environment>,
    snapshots: Snapshots,
    identity: Shared<Identity>,
    pub watches: Watches,
    pub lock: EngineLock<Engine>,
    pub networks: NetworkTasks,
    proxy: Proxy,
    /// This is `None` without `--names`.
    pub names: Option<Names>,
    requests: mpsc::UnboundedReceiver<ReplanRequest>,
    /// What has been read back from kernels, and has not gone into a plan yet.
    to_adopt: Vec<Frontends>,
    /// The key is the cluster.
    publishers: BTreeMap<String, Publisher>,
    /// The clusters that the log has named.
    logged_clusters: Option<BTreeSet<String>>,
}

impl Planner {
    /// `inherited` is what this machine's kernel serves for an earlier process.
    pub fn new(
        environment: &Arc<Environment>,
        watches: Watches,
        snapshots: Snapshots,
        inherited: Frontends,
        identity: Shared<Identity>,
        proxy: Proxy,
        names: Option<Names>,
    ) -> Self {
        let (sender, requests) = mpsc::unbounded_channel();
        Self {
            environment: environment.clone(),
            identity,
            lock: EngineLock::new(environment.engine.clone(), watches.changed.clone()),
            networks: NetworkTasks::new(environment, &snapshots, sender, inherited.clone()),
            snapshots,
            watches,
            proxy,
            names,
            requests,
            to_adopt: vec![inherited],
            publishers: BTreeMap::new(),
            logged_clusters: None,
        }
    }

    /// Returns only with an error after which kindlb can be of no use as it was started.
    pub async fn run(&mut self) -> Result<Infallible> {
        let mut machine = self.snapshots.machine.subscribe();
        let mut plan_due = Some(now());
        let (mut publish_due, mut rest_due) = (None, None);
        let mut pace = Pace::new(now());
        loop {
            let mut request = None;
            let must_plan = tokio::select! {
                () = self.watches.changed.wait() => true,
                () = sleep_until(plan_due.map(Into::into)) => true,
                Some(received) = self.requests.recv() => {
                    request = Some(received);
                    true
                }
                change = self.networks.next_change() => change.map(|()| true)?,
                _ = machine.changed() => false,
                () = self.watches.written.wait() => false,
                () = sleep_until(publish_due) => false,
                () = sleep_until(rest_due) => {
                    rest_due = None;
                    os::return_free_memory();
                    continue;
                }
                never = Names::repair(self.names.as_mut()) => match never {},
            };
            let started = now();
            if must_plan {
                plan_due = self.replan(request)?;
            } else {
                publish_due = self.publish().map(Into::into);
            }
            self.note_readiness();
            rest_due = Some((now() + REST).into());
            let pause = pace.pause_after(started, now());
            if !pause.is_zero() {
                sleep(pause).await;
            }
        }
    }

    /// Returns when the next plan is due even if nothing happens.
    fn replan(&mut self, request: Option<ReplanRequest>) -> Result<Option<Instant>> {
        let started = now();
        self.watches.refresh();
        let inventory = self.watches.inventory.clone();
        let mut nodes = inventory.clusters.values().flat_map(|cluster| &cluster.nodes);
        let image = nodes.find(|node| node.is_live_node()).map(|node| &*node.image);
        if self.lock.maintain(image)? == Progress::Wait {
            return Ok(None);
        }
        self.log_clusters();
        self.networks.follow(&inventory);
        let done = request.map(|request| {
            self.networks.set_forwarding(&request.network, request.forwarding);
            self.to_adopt.push(request.adopted);
            request.done
        });

        let last = self.snapshots.latest_pass();
        let first =
            || Plan::with_hosts(self.names.as_ref().map(|it| it.hosts.clone()).unwrap_or_default());
        let mut previous =
            last.as_ref().map_or_else(|| Cow::Owned(first()), |pass| Cow::Borrowed(&pass.plan));
        for frontends in self.to_adopt.drain(..).filter(|frontends| !frontends.is_empty()) {
            previous.to_mut().adopt(frontends);
        }
        let forwarding = self.networks.forwarding(&inventory);
        let settings = &self.environment.options.settings;
        self.watches.probes.observations().proxy = self.proxy.state();
        let mut plan = self.watches.plan(settings, &forwarding, &previous);
        // A plan that lacks a socket would load rules only for the next one to replace them, which is slow.
        if self.proxy.listen(&plan.proxy_sockets()) {
            self.watches.probes.observations().proxy = self.proxy.state();
            plan = self.watches.plan(settings, &forwarding, &previous);
            if self.proxy.listen(&plan.proxy_sockets()) {
                self.watches.changed.now();
            }
        }
        if let Some(names) = &mut self.names {
            names.follow(&plan.hosts);
        }
        let expires = plan.expires();
        let pass = Pass { started, inventory, plan, readers: self.watches.readers() };
        self.snapshots.pass.send_replace(Some(Arc::new(pass)));
        if let Some(done) = done {
            done.send(()).ok();
        }
        Ok(expires)
    }

    /// Tells whether balancers of an earlier process exist, or may. It plans nothing more, but gives
    /// the networks that are still opening a moment to say what they have found.
    pub async fn has_found_balancers(&mut self) -> bool {
        while self.networks.is_any_opening() {
            let Ok(Some(request)) = timeout(OPENING_DEADLINE, self.requests.recv()).await else {
                return true;
            };
            self.networks.set_forwarding(&request.network, request.forwarding);
            self.to_adopt.push(request.adopted);
        }
        self.to_adopt.iter().any(|frontends| !frontends.is_empty())
            || self.snapshots.latest_pass().is_some_and(|pass| pass.plan.has_adopted)
    }

    fn note_readiness(&self) {
        let Some(machine) = self.snapshots.machine.borrow().clone() else { return };
        let is_settled =
            |name: &String| machine.networks.get(name).is_some_and(|state| state.is_settled);
        // A script goes on from `start` to apply its Gateways.
        let is_installing = self.watches.connections.values().any(|it| it.reader.is_installing());
        let is_ready =
            self.networks.names().all(is_settled) && self.networks.has_swept() && !is_installing;
        if is_ready && !std::mem::replace(&mut self.identity.lock().ready, true) {
            tracing::info!("serving");
        }
    }

    fn log_clusters(&mut self) {
        let clusters = &self.watches.inventory.clusters;
        if self.logged_clusters.as_ref().is_some_and(|logged| logged.iter().eq(clusters.keys())) {
            return;
        }
        let before =
            self.logged_clusters.replace(clusters.keys().cloned().collect()).unwrap_or_default();
        for name in before.iter().filter(|name| !clusters.contains_key(*name)) {
            let exists = self.watches.inventory.ignored.contains(name);
            tracing::info!("cluster {name}: {}", if exists { "released" } else { "deleted" });
        }
        for cluster in clusters.values().filter(|cluster| !before.contains(&cluster.name)) {
            tracing::info!("cluster {}: found on the network {}", cluster.name, cluster.network);
        }
        let filter = &self.watches.inventory.filter;
        if let Some(mismatch) = filter.mismatch(&self.watches.inventory) {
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
