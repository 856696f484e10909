//! Keeps the plan current for all clusters together, because they share networks, pools and names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use itertools::Itertools;

use super::address::{AddressSpace, Allocator, OwnAddresses, Spaces};
use super::cluster::{ClusterInputs, ClusterPlanner};
use super::inputs::{Forwarding, Inputs};
use super::memo::Key;
use super::names;
use super::output::{ClusterPlan, Listed, Plan};
use super::overlay::OverlayPlanner;
use super::proxied::PrivatePorts;
use crate::model::{
    Balancer, Frontends, Inventory, Observations, OrdMap, Owner, OwnerKind, Zone, assign_all,
    changed_keys, changes, fingerprint,
};

/// A Service settles in three rounds at most. A job that did not would go on in the next update.
const MOST_ROUNDS: usize = 8;

#[derive(Clone, Default)]
pub struct Planner {
    plan: Plan,
    /// The inputs that change seldom, and that any job may depend on. They have no keys.
    /// This is `None` when the next update must plan everything.
    pub(super) environment: Option<(Inventory, BTreeMap<String, Forwarding>)>,
    observations: Observations,
    pub(super) clusters: BTreeMap<String, ClusterPlanner>,
    allocator: Allocator,
    overlay: OverlayPlanner,
    pub(super) private_ports: PrivatePorts,
}

/// What an update has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Unless this is set, the plan is as it was.
    pub has_run: bool,
    /// How many Services, Ingresses, Gateways and routes were planned anew.
    pub objects: usize,
}

impl Planner {
    /// `zone` has the names that an earlier process has left.
    pub fn with_names(zone: Arc<Zone>) -> Self {
        Self { plan: Plan { zone, ..Plan::default() }, ..Self::default() }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Takes in what a kernel serves, for owners that the plan does not know yet.
    pub fn adopt(&mut self, frontends: Frontends) {
        for balancer in super::cluster::balancers_in(frontends) {
            self.clusters.entry(balancer.owner.cluster.to_string()).or_default().adopt(balancer);
            (self.plan.has_adopted, self.environment) = (true, None);
        }
    }

    /// Plans what the inputs have changed since the last update.
    pub fn update(&mut self, inputs: &Inputs<'_>) -> Work {
        let spaces = address_spaces(inputs);
        let is_new_environment = self.follow_environment(inputs, &spaces);
        let observed = self.follow_observations(inputs.observations);

        let mut clusters = Vec::new();
        for (planner, cluster) in self.clusters.values_mut().zip(inputs.inventory.clusters.values())
        {
            let Some(objects) = inputs.objects_of(cluster) else { continue };
            let inputs = ClusterInputs { all: inputs, cluster, objects };
            planner.schedule_changes(inputs, &observed, is_new_environment);
            clusters.push((planner, inputs));
        }

        let mut has_run = is_new_environment;
        for _ in 0..MOST_ROUNDS {
            let mut is_due = false;
            for (planner, inputs) in &mut clusters {
                is_due |= planner.request_addresses(*inputs, &mut self.allocator);
            }
            if !is_due {
                break;
            }
            has_run = true;
            let reallocation = self.allocator.allocate(&spaces);
            let ours = OwnAddresses { spaces: &spaces, allocator: &self.allocator };
            for (planner, inputs) in &mut clusters {
                planner.schedule_reallocation(&inputs.cluster.name, &reallocation);
                planner.run_jobs(*inputs, ours, &mut self.private_ports);
            }
        }
        let objects =
            clusters.iter_mut().map(|(planner, _)| planner.memo.take_planned_count()).sum();
        let deadline =
            clusters.iter().filter_map(|(planner, _)| planner.memo.next_deadline()).min();
        let plans = self.clusters.iter().map(|(name, planner)| (name, &planner.plan));
        has_run |= self.overlay.update(plans, inputs, &self.allocator);
        self.plan.expires = deadline.into_iter().chain(self.overlay.expires).min();
        if has_run {
            self.assemble(inputs, is_new_environment);
        }
        Work { has_run, objects }
    }

    /// Returns whether the environment has changed, in which case every job must run.
    fn follow_environment(&mut self, inputs: &Inputs<'_>, spaces: &Spaces<'_>) -> bool {
        let (inventory, forwarding) = (inputs.inventory, inputs.forwarding);
        if let Some((old_inventory, old_forwarding)) = &self.environment
            && (old_inventory, old_forwarding) == (inventory, forwarding)
            && (self.clusters.values().zip(inventory.clusters.values()))
                .all(|(planner, cluster)| planner.plan.listed == Listed::of(inputs, cluster))
        {
            return false;
        }

        self.environment = Some((inventory.clone(), forwarding.clone()));
        self.clusters.retain(|name, _| inventory.clusters.contains_key(name));
        for (name, cluster) in &inventory.clusters {
            self.clusters.entry(name.clone()).or_default().follow(cluster, inputs, spaces);
        }
        let unlisted = self.clusters.values().flat_map(|ClusterPlanner { plan, .. }| {
            let balancers =
                plan.balancers.values().filter(|kept| kept.owner.kind != OwnerKind::System);
            balancers.filter(|kept| !plan.listed.includes(kept.owner.kind))
        });
        self.allocator = Allocator::reserving(unlisted.map(Arc::as_ref));
        let leases = self.clusters.values().flat_map(|planner| planner.leases.values());
        self.private_ports.keep_only(leases.map(|lease| lease.port));
        true
    }

    /// Returns the keys of the observations that have changed.
    fn follow_observations(&mut self, new: &Observations) -> Vec<Key> {
        let old = std::mem::replace(&mut self.observations, new.clone());
        let probes = changed_keys(&old.probes, &new.probes).map(|probe| Key::Probe(*probe));
        let names =
            changed_keys(&old.names, &new.names).map(|name| Key::DnsName(name.as_str().into()));
        let sockets = changed_keys(&old.proxy.sockets, &new.proxy.sockets)
            .map(|socket| Key::ProxySocket(fingerprint(socket)));
        let ports = changes(&old.proxy.sockets, &new.proxy.sockets)
            .flat_map(|(_, before, now)| before.into_iter().chain(now).flatten())
            .map(|port| Key::ProxyPort(*port));
        let machine = (old.machine != new.machine).then_some(Key::MachineAddresses);
        let slots = changed_keys(&old.slot_problems, &new.slot_problems)
            .map(|front| Key::Slot(front.port.number));
        let relays = changed_keys(&old.relays, &new.relays).map(|socket| Key::Relay(socket.front));
        let of_process = sockets.chain(ports).chain(relays);
        probes.chain(names).chain(of_process).chain(slots).chain(machine).collect()
    }

    /// Gathers the clusters' plans, and what is derived from all of them together.
    fn assemble(&mut self, inputs: &Inputs<'_>, is_new_environment: bool) {
        let clusters =
            self.clusters.iter().map(|(name, planner)| (name.clone(), planner.plan.clone()));
        let before = std::mem::replace(&mut self.plan.clusters, clusters.collect());
        for (name, overlay) in &self.overlay.overlays {
            let Some(plan) = self.plan.clusters.get_mut(name) else { continue };
            plan.balancers.extend(overlay.balancers.clone());
            plan.overlay = Arc::new(overlay.clone());
        }
        self.follow_frontends(&before);

        let Some(settings) = &inputs.settings.names else { return };
        let is_stale = |(name, plan): (&String, &ClusterPlan)| {
            before.get(name).is_none_or(|before| names::claims_differ(before, plan))
        };
        if is_new_environment || self.plan.clusters.iter().any(is_stale) {
            let (zone, mut namings) = names::resolve_plan(settings, &self.plan, inputs);
            if *self.plan.zone != zone {
                self.plan.zone = Arc::new(zone);
            }
            for (planner, (name, plan)) in self.clusters.values_mut().zip(&mut self.plan.clusters) {
                assign_all(&mut plan.namings, &namings.remove(name).unwrap_or_default());
                planner.plan.namings = plan.namings.clone();
            }
        }
    }

    /// Updates each network's frontends from the balancers that have changed.
    fn follow_frontends(&mut self, before: &BTreeMap<String, ClusterPlan>) {
        let Plan { clusters, frontends, .. } = &mut self.plan;
        let (old, new, none) = (balancer_tables(before), balancer_tables(clusters), OrdMap::new());
        for key @ (_, network) in old.keys().merge(new.keys()).dedup() {
            let frontends = frontends.entry((*network).to_owned()).or_default();
            let [old, new] = [&old, &new].map(|tables| tables.get(key).copied().unwrap_or(&none));
            for (_, old, new) in changes(old, new) {
                let [old, new] = [old, new].map(|one| one.map_or(&[][..], |one| &one.frontends));
                let kept = BTreeSet::from_iter(new.iter().map(|(front, _)| front));
                for (front, gone) in old.iter().filter(|(front, _)| !kept.contains(front)) {
                    // The front may have passed to another balancer already.
                    if frontends.get(front).is_some_and(|current| current.owner == gone.owner) {
                        frontends.remove(front);
                    }
                }
                frontends.extend(new.iter().cloned());
            }
        }
        frontends.retain(|_, frontends| !frontends.is_empty());
    }
}

/// Returns the balancers by cluster and network, so a cluster that changes networks counts as a new one.
fn balancer_tables(
    clusters: &BTreeMap<String, ClusterPlan>,
) -> BTreeMap<(&str, &str), &OrdMap<Owner, Arc<Balancer>>> {
    clusters
        .iter()
        .map(|(name, plan)| ((name.as_str(), plan.network.as_str()), &plan.balancers))
        .collect()
}

fn address_spaces<'a>(inputs: &Inputs<'a>) -> Spaces<'a> {
    let (networks, pools) = (&inputs.inventory.networks, &inputs.settings.pools);
    let space = |(name, network): (&'a String, _)| {
        let reach = inputs.forwarding_of(name).reach;
        (name.as_str(), AddressSpace::new(network, networks, pools, reach))
    };
    networks.iter().map(space).collect()
}
