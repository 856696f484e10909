//! Publishes the applied plan to the clusters and the log, and starts its probes.
//!
//! Both use the pass that has reached the kernels, not the latest one, so no address is
//! published ahead of its rules.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::daemon::state::{ClusterName, MachineState, Pass, Snapshots};
use crate::daemon::watches::Watches;
use crate::model::{Front, Health, OrdMap, Owner, RequestFault};
use crate::plan::access::NetworkOutcome;
use crate::plan::proxied::Proxied;
use crate::plan::{ClusterPlan, Notice, Publication, Publisher};
use crate::proxy::{Proxy, Tables};

/// Nothing signals that a full proxy has room again.
const OVERLOAD_RECHECK: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Publishers {
    by_cluster: BTreeMap<ClusterName, Publisher>,
    /// What the proxy's present tables were made from.
    served: TableSources,
    overload: Option<Health>,
}

impl Publishers {
    /// Returns when to publish again even if nothing happens.
    pub fn publish(
        &mut self,
        snapshots: &Snapshots,
        watches: &mut Watches,
        proxy: &Proxy,
    ) -> Option<Instant> {
        let latest = snapshots.latest_pass()?;
        let machine = snapshots.machine_state();
        let sources = TableSources::of(&latest, &machine);
        if !sources.is_same(&self.served) {
            proxy.serve(sources.tables());
        }
        if !sources.has_same_routes(&self.served) {
            proxy.forget_unused();
        }
        self.served = sources;
        watches.probes.retain_clusters(|name| applied_plan(name, &latest, &machine).is_some());
        self.by_cluster.retain(|name, _| latest.plan.clusters.contains_key(name));
        snapshots.standings.lock().retain(|name, _| latest.plan.clusters.contains_key(name));
        watches.follow_slots(&machine);
        self.overload = proxy.overload();
        let recheck = self.overload.is_some().then(|| Instant::now() + OVERLOAD_RECHECK);
        let names = latest.plan.clusters.keys();
        names
            .filter_map(|name| self.publish_cluster(name, &latest, &machine, snapshots, watches))
            .chain(recheck)
            .min()
    }

    fn publish_cluster(
        &mut self,
        name: &str,
        latest: &Pass,
        machine: &MachineState,
        snapshots: &Snapshots,
        watches: &mut Watches,
    ) -> Option<Instant> {
        let plan = applied_plan(name, latest, machine);
        if let Some(plan) = plan {
            watches.ask(name, plan, machine.networks[&plan.network].prober.as_ref());
        }
        let connection = watches.connections.get(name)?;
        let publisher = self.by_cluster.entry(name.to_owned()).or_default();
        let (now, mut publication) = (crate::task::now(), Publication::default());
        for update in connection.writer.take_written() {
            publisher.wrote(name, &update, now, &mut publication);
        }
        let plan = plan.filter(|plan| plan.listed.services);
        if let Some(plan) = plan {
            let overload = self.overload.clone();
            let outcome = NetworkOutcome { overload, ..machine.outcome_on(&plan.network) };
            publisher.publish(name, plan, &outcome, now, &mut publication);
            snapshots.standings.lock().insert(name.to_owned(), publisher.standings());
            connection.writer.replace(publisher.updates());
        }
        connection.record(publication.events);
        for notice in publication.notices {
            match notice {
                Notice::Debug(line) => tracing::debug!("{line}"),
                Notice::Info(line) => tracing::info!("{line}"),
                Notice::Warning(line) => tracing::warn!("{line}"),
            }
        }
        plan.and(publisher.next_deadline()).map(Into::into)
    }

    /// Tells whether some status carries an address that this process has announced.
    pub fn has_announced(&self) -> bool {
        self.by_cluster.values().any(Publisher::has_announced)
    }
}

/// The persistent maps that make up the proxy's tables. Comparing them costs only what differs.
#[derive(Clone, Default)]
struct TableSources {
    proxied: Vec<OrdMap<Owner, Arc<Proxied>>>,
    dial_addresses: Vec<OrdMap<Front, SocketAddr>>,
    faults: Vec<RequestFault>,
}

impl TableSources {
    /// No table names a private frontend before the kernel has it.
    fn of(latest: &Pass, machine: &MachineState) -> Self {
        let plans =
            latest.plan.clusters.keys().filter_map(|name| applied_plan(name, latest, machine));
        let applied = machine.networks.values().filter_map(|network| network.applied.as_ref());
        Self {
            faults: plans.clone().flat_map(|plan| plan.overlay.request_faults.clone()).collect(),
            proxied: plans.map(|plan| plan.proxied.clone()).collect(),
            dial_addresses: applied.map(|applied| applied.access.dial_addresses.clone()).collect(),
        }
    }

    fn is_same(&self, other: &Self) -> bool {
        self.dial_addresses == other.dial_addresses
            && self.faults == other.faults
            && self.has_same_routes(other)
    }

    fn has_same_routes(&self, other: &Self) -> bool {
        self.proxied.len() == other.proxied.len()
            && self.proxied.iter().zip(&other.proxied).all(|(ours, theirs)| ours.ptr_eq(theirs))
    }

    fn tables(&self) -> Tables {
        let ports =
            self.proxied.iter().flat_map(OrdMap::values).flat_map(|proxied| &proxied.tables);
        Tables {
            ports: ports.map(|table| (table.port.clone(), table.clone())).collect(),
            dial_addresses: OrdMap::unions(self.dial_addresses.iter().cloned()),
            faults: self.faults.clone(),
        }
    }
}

/// Returns the cluster's plan as the kernels hold it, unless that is for an earlier cluster of its name,
/// or for a network that the cluster has left.
fn applied_plan<'a>(
    cluster: &str,
    latest: &Pass,
    machine: &'a MachineState,
) -> Option<&'a ClusterPlan> {
    let newest = latest.plan.clusters.get(cluster)?;
    let applied = machine.pass_of(&newest.network)?.plan.clusters.get(cluster)?;
    (applied.id == newest.id && applied.network == newest.network).then_some(applied)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Port;

    #[test]
    fn the_tables_are_made_anew_only_if_a_balancer_a_dial_address_or_a_cluster_has_changed() {
        let owner = Owner::of_all_ingresses("main");
        let front = Front { address: [172, 18, 255, 1].into(), port: Port::tcp(1024) };
        let served = TableSources {
            proxied: vec![OrdMap::unit(owner.clone(), Arc::default())],
            dial_addresses: vec![OrdMap::unit(front, front.socket())],
            faults: Vec::new(),
        };
        let is_same_after = |edit: &dyn Fn(&mut TableSources)| {
            let mut sources = served.clone();
            edit(&mut sources);
            sources.is_same(&served)
        };

        assert!(is_same_after(&|_| {}));
        // With portmaps, each pass lists the dial addresses anew.
        assert!(is_same_after(&|new| new.dial_addresses[0] = OrdMap::unit(front, front.socket())));
        assert!(!is_same_after(&|new| _ = new.proxied[0].insert(owner.clone(), Arc::default())));
        assert!(!is_same_after(&|new| new.dial_addresses[0].clear()));
        assert!(!is_same_after(&|new| new.proxied.clear()));
    }
}
