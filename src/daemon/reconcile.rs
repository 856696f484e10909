//! One pass: look, plan, program, publish. Events are only hints that a pass is due.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::delivery::Deliveries;
use super::mode::{self, Fatal};
use super::network::Served;
use super::scene::Scene;
use super::{Daemon, Options};
use crate::access::Access;
use crate::engine::{EngineAway, Inventory, Network, Placement};
use crate::error::explain;
use crate::plan::{Delivered, Reason, ServicePlan};
use crate::task::Wake;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// For a port or an address that something else holds.
const LISTEN_RETRY: Duration = Duration::from_secs(2);

/// When a network that failed is tried again. Starting a container is too dear for every pass.
pub struct Retry {
    at: Instant,
    delay: Duration,
}

impl Daemon {
    /// Returns when the next pass is due at the latest. Only an error that is fatal is returned.
    pub(super) async fn reconcile(&mut self) -> Result<Option<Instant>> {
        let before = self.world.inventory.clone();
        self.world.refresh();
        let (engine, inventory) = (self.world.engine.clone(), self.world.inventory.clone());
        self.exclusion.maintain(&engine, &inventory, &self.wake).await?;
        if before.clusters != inventory.clusters {
            self.retries.clear();
        }
        self.report_clusters();
        self.follow_networks().await;

        let (options, wake): (Options, Wake) = (self.options.clone(), self.wake.clone());
        let scene = |name: &str| {
            let network: &Network = &inventory.networks[name];
            Scene {
                options: &options,
                engine: &engine,
                inventory: &inventory,
                network,
                wake: &wake,
            }
        };
        let now = Instant::now();
        let due = self
            .networks
            .keys()
            .filter(|name| self.retries.get(*name).is_none_or(|retry| retry.at <= now));
        let mut outcomes: BTreeMap<String, Result<()>> =
            due.map(|name| (name.clone(), Ok(()))).collect();
        for (name, served) in &mut self.networks {
            let Some(outcome) = outcomes.get_mut(name) else { continue };
            *outcome = served.prepare(&scene(name), &self.machine, &mut self.world.plan).await;
        }

        let forwarding = self
            .networks
            .iter()
            .map(|(name, served)| (name.clone(), served.forwarding()))
            .collect();
        self.world.replan(&options.settings, &forwarding);
        let (plan, mut deliveries, mut segments) =
            (&self.world.plan, Deliveries::default(), Vec::new());
        for (name, served) in &mut self.networks {
            if let Some(outcome @ Ok(())) = outcomes.get_mut(name) {
                *outcome = served.apply(&scene(name), plan).await;
            }
            deliveries.add_network(&scene(name), served, plan);
            segments.extend(served.host_segment(&scene(name), plan));
        }
        self.conclude(outcomes)?;

        let bridges = own_interfaces(&inventory, engine.about.placement);
        let refused =
            self.machine.listeners.apply(std::mem::take(&mut deliveries.exposures), &bridges).await;
        let listen_retry = (!refused.is_empty()).then_some(LISTEN_RETRY);
        for (owner, problem) in refused.into_iter().chain(self.machine.listeners.overflows()) {
            deliveries.add_problem(owner, problem);
        }
        let host_retry = self
            .host_fault
            .track(self.machine.apply(segments).await)
            .is_none()
            .then_some(Duration::from_secs(1));

        if listen_retry.or(host_retry).is_some() || !self.retries.is_empty() {
            self.measures.errors.inc();
        }
        self.world.ask(|network| self.networks.get(network)?.vantage.as_ref());
        self.publish(&deliveries);
        let mut tidied = Ok(());
        for (name, served) in &mut self.networks {
            tidied = tidied.and(served.tidy(&scene(name)).await);
        }
        let tidy_retry = self.tidy_fault.track(tidied).is_none().then_some(LISTEN_RETRY);

        let delays = self
            .networks
            .values()
            .filter_map(Served::impatience)
            .chain(listen_retry)
            .chain(host_retry)
            .chain(tidy_retry);
        let retries = self.retries.values().map(|retry| retry.at).chain(self.orphans_due);
        Ok(delays
            .map(|delay| Instant::now() + delay)
            .chain(retries)
            .chain(self.world.plan.expires())
            .min())
    }

    /// A network is served while one of its nodes has not stopped.
    async fn follow_networks(&mut self) {
        let inventory = &self.world.inventory;
        let active = || {
            inventory
                .networks
                .values()
                .filter(|network| inventory.node_image(&network.name).is_some())
        };
        let count = self.networks.len();
        self.networks.retain(|name, served| {
            active().any(|network| network.name == *name && network.id == served.id)
        });
        self.retries.retain(|name, _| self.networks.contains_key(name));
        if self.networks.len() < count {
            self.orphans_due = Some(Instant::now());
        }
        for network in active() {
            self.networks.entry(network.name.clone()).or_insert_with(|| Served::new(network));
        }
        if self.orphans_due.is_some_and(|due| due <= Instant::now()) {
            let removed = self
                .world
                .engine
                .remove_helpers(|helper| !self.networks.contains_key(&helper.network));
            let failed = removed.await.inspect_err(|error| tracing::debug!("{error:#}")).is_err();
            self.orphans_due = failed.then(|| Instant::now() + LONGEST_RETRY);
        }
    }

    fn conclude(&mut self, outcomes: BTreeMap<String, Result<()>>) -> Result<()> {
        for (name, outcome) in outcomes {
            let Some(served) = self.networks.get_mut(&name) else { continue };
            match outcome {
                Err(error) if error.is::<Fatal>() => return Err(mode::fatal(&error)),
                Err(error) => {
                    let delay = self
                        .retries
                        .get(&name)
                        .map_or(FIRST_RETRY, |retry| (retry.delay * 2).min(LONGEST_RETRY));
                    // A single failure is usually a container or a network that is just going.
                    if delay > FIRST_RETRY && !error.is::<EngineAway>() {
                        served.fault.raise(format!("network {name}: {}", explain(&error)));
                    }
                    tracing::debug!("network {name}: {error:#}");
                    self.retries.insert(name, Retry { at: Instant::now() + delay, delay });
                }
                Ok(()) => {
                    if served.fault.clear() {
                        tracing::info!("network {name}: working again");
                    }
                    self.retries.remove(&name);
                }
            }
        }
        Ok(())
    }

    /// Why a network's addresses do not answer.
    pub(super) fn failure_of<'a>(&'a self, served: &'a Served) -> Option<&'a str> {
        let uses_host = served.bridge().is_some() || served.access == Some(Access::Tunnel);
        served.failure().or(self.host_fault.text().filter(|_| uses_host))
    }

    fn publish(&mut self, deliveries: &Deliveries) {
        self.publishers.retain(|name, _| self.world.links.contains_key(name));
        for (name, plan) in &self.world.plan.clusters {
            let Some((link, served)) =
                self.world.links.get(name).zip(self.networks.get(&plan.network))
            else {
                continue;
            };
            let failure =
                self.failure_of(served).map(|text| Reason::SyncLoadBalancerFailed.because(text));
            let is_retrying = self.retries.contains_key(&plan.network);
            let delivered = |service: &ServicePlan| {
                let outcome = deliveries.of(service);
                let refusal = service
                    .addresses
                    .iter()
                    .find_map(|address| served.refusal(&self.machine, *address));
                let refusal = refusal.map(|text| Reason::SyncLoadBalancerFailed.because(text));
                Delivered {
                    failure: failure.clone().or(refusal).or(outcome.failure),
                    pending: outcome.pending || is_retrying,
                    ..outcome
                }
            };
            self.publishers.entry(name.clone()).or_default().publish(
                name,
                link,
                plan,
                &self.options.settings,
                delivered,
            );
        }
    }

    fn report_clusters(&mut self) {
        let clusters = &self.world.inventory.clusters;
        if self.reported.as_ref().is_some_and(|reported| reported.iter().eq(clusters.keys())) {
            return;
        }
        let before = self
            .reported
            .replace(clusters.keys().cloned().collect::<BTreeSet<_>>())
            .unwrap_or_default();
        for name in before.iter().filter(|name| !clusters.contains_key(*name)) {
            tracing::info!("cluster {name}: deleted");
        }
        for cluster in clusters.values().filter(|cluster| !before.contains(&cluster.name)) {
            tracing::info!("cluster {}: found on the network {}", cluster.name, cluster.network);
        }
        if clusters.is_empty() {
            let name = self
                .options
                .clusters
                .0
                .first()
                .map_or(String::new(), |name| format!(" --name {name}"));
            tracing::info!(
                "waiting for a kind cluster; create one with `kind create cluster{name}`"
            );
        }
    }
}

/// The interfaces that are the kind networks themselves, and so clash with no alias.
fn own_interfaces(inventory: &Inventory, placement: Placement) -> Vec<String> {
    let networks = inventory.networks.values();
    // OrbStack puts the Mac on each container network.
    let local = if placement == Placement::RoutedVm {
        crate::os::local_addresses().unwrap_or_default()
    } else {
        Vec::new()
    };
    let is_kind = |prefix| {
        networks.clone().flat_map(|network| &network.subnets).any(|subnet| subnet.prefix == prefix)
    };
    let joined =
        local.into_iter().filter(|entry| is_kind(entry.network)).map(|entry| entry.interface);
    networks.clone().map(|network| network.bridge.clone()).chain(joined).collect()
}
