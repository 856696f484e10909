//! The machine's task. It does this machine's part for whatever the networks have applied.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use itertools::Itertools;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::Machine;
use crate::daemon::environment::{AUDIT_INTERVAL, Environment};
use crate::daemon::state::{MachineState, Networks};
use crate::error::WarnOnce;
use crate::model::{Inventory, ListenerKind, Placement};
use crate::os;
use crate::task::{Task, sleep_until, spawn, ticks};

const KERNEL_RETRY: Duration = Duration::from_secs(1);
/// A port or an address that something else holds is tried again this often.
const LISTEN_RETRY: Duration = Duration::from_secs(2);

pub struct MachineTask {
    /// Tells the task to end. It is also cancelled if the task ends by itself.
    stop: CancellationToken,
    task: Task<Machine>,
}

impl MachineTask {
    pub fn start(machine: Machine, environment: Arc<Environment>) -> Self {
        let worker =
            Worker { machine, environment, last_measured: None, kernel_error: WarnOnce::default() };
        let stop = CancellationToken::new();
        Self { task: spawn(worker.run(stop.clone())), stop }
    }

    /// Returns only if the task has panicked.
    pub async fn failure(&self) -> anyhow::Error {
        self.stop.cancelled().await;
        anyhow::anyhow!("the machine's task has failed")
    }

    /// Lets the present pass end, because a kernel request that is dropped halfway can make the
    /// next one fail, and the next one is the removal.
    pub async fn stop(self) -> Result<Machine> {
        self.stop.cancel();
        self.task.await.context("the machine's task has failed")
    }
}

struct Worker {
    machine: Machine,
    environment: Arc<Environment>,
    /// When the last pass that has been measured started.
    last_measured: Option<Instant>,
    kernel_error: WarnOnce,
}

impl Worker {
    async fn run(mut self, stop: CancellationToken) -> Machine {
        let _cancel_on_panic = stop.clone().drop_guard();
        let mut passes = self.environment.snapshots.pass.subscribe();
        let mut networks = self.environment.snapshots.networks.subscribe();
        let mut audits = ticks(AUDIT_INTERVAL);
        loop {
            let pass = passes.borrow_and_update().clone();
            let states = networks.borrow_and_update().clone();
            let has_networks = !states.is_empty();
            // Until some network has opened, all that an earlier process left stays as it is.
            let is_opening = has_networks && states.values().all(|state| state.applied.is_none());
            let has_run = self.environment.snapshots.machine.borrow().is_some();
            let retry = match &pass {
                Some(pass) if has_run || !is_opening => self.apply(states, &pass.inventory).await,
                _ => None,
            };
            tokio::select! {
                biased;
                () = stop.cancelled() => return self.machine,
                _ = audits.tick() => {
                    if let Ok(host) = &mut self.machine.host
                        && let Err(error) = host.audit().await
                    {
                        tracing::debug!("cannot check the rules: {error:#}");
                    }
                }
                _ = networks.changed() => {}
                // A pass comes by way of the networks' tasks, unless there is none.
                _ = passes.changed(), if pass.is_none() || !has_networks => {}
                () = self.machine.changed.wait() => {}
                () = sleep_until(retry.map(|delay| Instant::now() + delay)) => {}
            }
        }
    }

    /// Returns how soon to try again what has failed.
    async fn apply(&mut self, networks: Networks, inventory: &Inventory) -> Option<Duration> {
        let mut listeners = Vec::new();
        let mut segments = Vec::new();
        for network in networks.values() {
            segments.extend(network.host_segment.clone());
            if let Some(applied) = &network.applied {
                listeners.extend(applied.access.listeners.values().flatten().cloned());
            }
        }
        // The kindlb that had the machine at our start may have ended. What it left is taken only if needed.
        if listeners.iter().any(|listener| listener.kind == ListenerKind::Alias)
            && let Err(error) = self.machine.take_over().await
        {
            tracing::debug!("cannot take over this machine's aliases: {error:#}");
        }
        let bridges = own_interfaces(inventory, self.environment.engine.info.placement);
        let refused = self.machine.listeners.apply(listeners, &bridges).await;
        let programmed = self.machine.apply(segments, &bridges).await;
        let retry = match self.kernel_error.track(programmed) {
            None => Some(KERNEL_RETRY),
            Some(()) => (!refused.is_empty()).then_some(LISTEN_RETRY),
        };
        self.measure(&networks, retry.is_some());

        let Machine { host, listeners, .. } = &self.machine;
        let rejected = host.as_ref().map(|host| host.rejected_addresses().clone());
        let state = MachineState {
            networks,
            failure: self.kernel_error.text().map(str::to_owned),
            rejected_addresses: rejected.unwrap_or_default(),
            listener_problems: refused.into_iter().chain(listeners.overflows()).into_group_map(),
            host_ports: listeners.host_ports().into_group_map(),
        };
        self.environment.snapshots.machine.send_replace(Some(Arc::new(state)));
        retry
    }

    /// A pass is measured from its planning to the first time that it reaches this kernel.
    fn measure(&mut self, networks: &Networks, has_failed: bool) {
        let applied = networks.values().filter_map(|network| network.applied.as_ref());
        let newest = applied.map(|applied| applied.pass.started).max();
        if let Some(started) = newest.filter(|_| newest > self.last_measured) {
            self.environment.measures.passes.observe(started.elapsed().as_secs_f64());
            self.last_measured = newest;
        }
        if has_failed || networks.values().any(|network| network.is_retrying) {
            self.environment.measures.errors.inc();
        }
    }
}

/// Returns the interfaces that are the kind networks themselves, and so clash with no alias.
fn own_interfaces(inventory: &Inventory, placement: Placement) -> Vec<String> {
    let networks = inventory.networks.values();
    let mut interfaces: Vec<String> =
        networks.clone().map(|network| network.bridge.clone()).collect();
    // OrbStack puts the Mac on each container network.
    if placement == Placement::RoutedVm {
        let subnets = networks.flat_map(|network| &network.subnets);
        for entry in os::local_addresses().unwrap_or_default() {
            if subnets.clone().any(|subnet| subnet.prefix == entry.network) {
                interfaces.push(entry.interface);
            }
        }
    }
    interfaces
}
