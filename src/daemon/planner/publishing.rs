//! Tells the clusters and the log what has been carried out, and starts the probes that follow from it.
//!
//! Both go by the pass that has reached the kernels, not by the latest one. So no address is
//! published ahead of its rules.

use std::time::Instant;

use super::Planner;
use crate::daemon::state::{MachineState, Pass};
use crate::plan::{ClusterPlan, Notice, Publisher};
use crate::proxy::Tables;

impl Planner {
    /// Returns when to publish again even if nothing happens.
    pub(super) fn publish(&mut self) -> Option<Instant> {
        let latest = self.snapshots.latest_pass()?;
        let machine = self.snapshots.machine_state();
        self.proxy.serve(tables(&latest, &machine));
        self.watches.ask(latest.plan.clusters.keys().filter_map(|name| {
            let plan = applied_plan(name, &latest, &machine)?;
            Some((plan, machine.networks.get(&plan.network)?.prober.as_ref()))
        }));
        self.publishers.retain(|name, _| latest.plan.clusters.contains_key(name));
        self.snapshots.warnings.lock().retain(|name, _| latest.plan.clusters.contains_key(name));
        let names = latest.plan.clusters.keys();
        names.filter_map(|name| self.publish_cluster(name, &latest, &machine)).min()
    }

    fn publish_cluster(
        &mut self,
        name: &str,
        latest: &Pass,
        machine: &MachineState,
    ) -> Option<Instant> {
        let now = crate::task::now();
        let connection = self.watches.connections.get(name)?;
        let publisher = self.publishers.entry(name.to_owned()).or_default();
        for update in connection.take_written() {
            connection.record(publisher.wrote(&update, now));
        }

        for update in connection.gateway_updates.take_written() {
            publisher.wrote_for_gateways(&update, now);
        }

        let plan = applied_plan(name, latest, machine).filter(|plan| plan.current)?;
        let network = machine.networks.get(&plan.network)?;
        let applied = network.applied.as_ref()?;
        let cache = connection.reader.store.lock();
        let objects = cache.objects()?;
        let publication = publisher.publish(
            name,
            objects,
            plan,
            &self.environment.options.settings,
            |balancer| machine.provisioning_of(balancer, network, applied),
            now,
        );

        drop(cache);

        self.snapshots.warnings.lock().insert(name.to_owned(), publication.warnings);
        connection.write(publication.updates);
        connection.gateway_updates.replace(publication.gateway_updates);
        connection.record(publication.events);
        for notice in publication.notices {
            match notice {
                Notice::Debug(line) => tracing::debug!("{line}"),
                Notice::Info(line) => tracing::info!("{line}"),
                Notice::Warning(line) => tracing::warn!("{line}"),
            }
        }
        publication.due
    }

    /// Tells whether some status carries an address that this process has announced.
    pub fn has_announced(&self) -> bool {
        self.publishers.values().any(Publisher::has_announced)
    }
}

/// No table names a private frontend before the kernel has it.
fn tables(latest: &Pass, machine: &MachineState) -> Tables {
    let plans = latest.plan.clusters.keys().filter_map(|name| applied_plan(name, latest, machine));
    let ports = plans.flat_map(ClusterPlan::proxied).flat_map(|proxied| &proxied.tables);
    let applied = machine.networks.values().filter_map(|network| network.applied.as_ref());
    Tables {
        ports: ports.map(|table| (table.port.clone(), table.clone())).collect(),
        ways: applied
            .flat_map(|applied| applied.private_ways.iter().map(|(front, way)| (*front, *way)))
            .collect(),
    }
}

/// Returns the cluster's plan as the kernels hold it, unless that is for an earlier cluster of its name.
fn applied_plan<'a>(
    cluster: &str,
    latest: &Pass,
    machine: &'a MachineState,
) -> Option<&'a ClusterPlan> {
    let newest = latest.plan.clusters.get(cluster)?;
    let applied = machine.pass_of(&newest.network)?.plan.clusters.get(cluster)?;
    (applied.id == newest.id).then_some(applied)
}
