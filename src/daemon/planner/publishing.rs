//! Publishes the applied plan to the clusters and the log, and starts its probes.
//!
//! Both use the pass that has reached the kernels, not the latest one, so no address is
//! published ahead of its rules.

use std::collections::BTreeMap;

use tokio::time::Instant;

use crate::daemon::state::{ClusterName, MachineState, Pass, Snapshots};
use crate::daemon::watches::Watches;
use crate::model::OrdMap;
use crate::plan::{ClusterPlan, Notice, Publication, Publisher};
use crate::proxy::{Proxy, Tables};

#[derive(Default)]
pub struct Publishers(BTreeMap<ClusterName, Publisher>);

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
        proxy.serve(tables(&latest, &machine));
        watches.probes.retain_clusters(|name| applied_plan(name, &latest, &machine).is_some());
        self.0.retain(|name, _| latest.plan.clusters.contains_key(name));
        snapshots.warnings.lock().retain(|name, _| latest.plan.clusters.contains_key(name));
        let names = latest.plan.clusters.keys();
        names
            .filter_map(|name| self.publish_cluster(name, &latest, &machine, snapshots, watches))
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
        let publisher = self.0.entry(name.to_owned()).or_default();
        let (now, mut publication) = (crate::task::now(), Publication::default());
        for update in connection.writer.take_written() {
            publisher.wrote(name, &update, now, &mut publication);
        }
        let plan = plan.filter(|plan| plan.listed.services);
        if let Some(plan) = plan {
            publisher.publish(plan, &machine.outcome_on(&plan.network), now, &mut publication);
            snapshots.warnings.lock().insert(name.to_owned(), publisher.warnings().clone());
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
        self.0.values().any(Publisher::has_announced)
    }
}

/// No table names a private frontend before the kernel has it.
fn tables(latest: &Pass, machine: &MachineState) -> Tables {
    let plans = latest.plan.clusters.keys().filter_map(|name| applied_plan(name, latest, machine));
    let ports = plans.flat_map(|plan| plan.proxied.values()).flat_map(|proxied| &proxied.tables);
    let applied = machine.networks.values().filter_map(|network| network.applied.as_ref());
    Tables {
        ports: ports.map(|table| (table.port.clone(), table.clone())).collect(),
        dial_addresses: OrdMap::unions(
            applied.map(|applied| applied.access.dial_addresses.clone()),
        ),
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
