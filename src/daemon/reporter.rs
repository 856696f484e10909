//! Answers `status`, the metrics and the health checks from the snapshots.
//!
//! Only the counts are read on demand.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::FutureExt;
use futures::future::{BoxFuture, join_all};

use tokio_util::sync::CancellationToken;

use super::Environment;
use super::readings::Readings;
use super::state::{MachineState, NetworkState, Pass, Snapshots};
use crate::control::{Health, Reporter};
use crate::forward::host::{self, HostMeter};
use crate::forward::{Counts, Name, OpenFlows, passthrough_marks};
use crate::model::{
    BalancerReport, ClusterReport, ConntrackUsage, ForwarderKind, Front, Frontend, NetworkReport,
    ObjectName, Owner, OwnerKind, Published, Report, UnservedReport,
};
use crate::plan::report::{Facts, describe, describe_pods, describe_proxied};
use crate::plan::{Options, Warnings};

/// All networks of the host forwarder share one reading, which is kept under this name.
const THIS_MACHINE: &str = "";

pub struct SnapshotReporter {
    environment: Arc<Environment>,
    snapshots: Snapshots,
    host: Option<HostMeter>,
    counters: Readings<BTreeMap<Name, u64>>,
    open_flows: Readings<OpenFlows>,
    conntrack: Readings<Option<ConntrackUsage>>,
    stopping: CancellationToken,
}

/// What a forwarder has counted.
#[derive(Default)]
struct Reading {
    counts: Counts,
    conntrack: Option<ConntrackUsage>,
}

impl Reporter for SnapshotReporter {
    fn report(&self) -> BoxFuture<'_, Result<Report>> {
        async {
            self.stopping.run_until_cancelled(self.gather()).await.context("kindlb is stopping")?
        }
        .boxed()
    }

    fn health(&self) -> Health {
        if self.stopping.is_cancelled() {
            return Health::Stopping;
        }
        if self.snapshots.latest_pass().is_none() {
            return Health::NotReady("kindlb is starting".to_owned());
        }
        let machine = self.snapshots.machine_state();
        let networks = self.snapshots.networks.borrow().clone();
        for name in networks.keys() {
            let state = machine.networks.get(name);
            if let Some(failure) = state.and_then(|state| machine.failure_of(state)) {
                return Health::NotReady(failure.to_owned());
            }
            if state.is_none_or(|state| state.access.is_none()) {
                return Health::NotReady(format!("network {name}: starting"));
            }
        }
        Health::Ready
    }
}

impl SnapshotReporter {
    pub fn new(
        environment: &Arc<Environment>,
        snapshots: &Snapshots,
        host: Option<HostMeter>,
    ) -> Self {
        Self {
            environment: environment.clone(),
            snapshots: snapshots.clone(),
            host,
            counters: Readings::default(),
            open_flows: Readings::default(),
            conntrack: Readings::default(),
            stopping: CancellationToken::new(),
        }
    }

    pub fn note_stopping(&self) {
        self.stopping.cancel();
    }

    async fn gather(&self) -> Result<Report> {
        self.snapshots.pass.subscribe().wait_for(Option::is_some).await?;
        let latest = self.snapshots.latest_pass().context("there is no plan yet")?;
        let machine = self.snapshots.machine_state();
        // A network that the machine task has not seen yet is shown as it was first posted.
        let mut networks = self.snapshots.networks.borrow().clone();
        for (name, state) in &mut networks {
            *state = machine.networks.get(name).unwrap_or(state).clone();
        }

        let host = Arc::new(self.read_host().await);
        let mut reads = Vec::new();
        for (name, state) in &networks {
            reads.push(self.read_network(name, state, &host));
        }
        let readings: BTreeMap<&String, Arc<Reading>> =
            networks.keys().zip(join_all(reads).await).collect();

        let mut report = Report {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            engine: self.environment.engine.info.address.clone(),
            log: None,
            flags: Vec::new(),
            networks: Vec::new(),
            clusters: Vec::new(),
            services: Vec::new(),
            gateways: Vec::new(),
            ingresses: Vec::new(),
            unserved: unserved(&latest, &self.environment.options),
        };
        for (name, state) in &networks {
            report.networks.push(NetworkReport {
                name: name.clone(),
                forwarder: state.forwarder,
                access: state.access,
                error: machine.failure_of(state).map(str::to_owned),
                conntrack: readings[name].conntrack,
            });
        }
        for (name, reader) in &latest.readers {
            let network = &latest.inventory.clusters[name].network;
            let state = reader.state();
            report.clusters.push(ClusterReport {
                name: name.clone(),
                network: network.clone(),
                connected: state.client.is_some(),
                error: state.fault,
                warnings: Vec::from_iter(reader.installation_failure()),
            });
            // What is shown is what the kernels hold, as far as the network's task has got.
            let pass = machine.pass_of(network).unwrap_or(&latest);
            let reading = readings.get(network).unwrap_or(&host);
            let warnings = self.snapshots.warnings.lock().get(name).cloned().unwrap_or_default();
            add_balancers(&mut report, name, pass, &machine, &warnings, reading);
        }
        Ok(report)
    }

    async fn read_host(&self) -> Reading {
        let Some(meter) = self.host.clone() else { return Reading::default() };
        let (counters, open) = tokio::join!(
            self.counters.get(THIS_MACHINE, async move { meter.counters().await }),
            self.open_flows.get(THIS_MACHINE, host::open_flows()),
        );
        Reading { counts: Counts { counters, open }, conntrack: host::conntrack_usage() }
    }

    async fn read_network(
        &self,
        name: &str,
        state: &NetworkState,
        host: &Arc<Reading>,
    ) -> Arc<Reading> {
        if state.forwarder == Some(ForwarderKind::Host) {
            return host.clone();
        }
        let Some(shell) = state.shell.clone() else { return Arc::default() };
        let (for_counters, for_flows) = (shell.clone(), shell.clone());
        let (counters, open, conntrack) = tokio::join!(
            self.counters.get(name, async move { for_counters.counters().await }),
            self.open_flows.get(name, async move { for_flows.open_flows().await }),
            self.conntrack.get(name, async move { Ok(shell.conntrack_usage().await) }),
        );
        Arc::new(Reading { counts: Counts { counters, open }, conntrack: *conntrack })
    }
}

fn add_balancers(
    report: &mut Report,
    cluster: &str,
    pass: &Pass,
    machine: &MachineState,
    warnings: &Warnings,
    reading: &Reading,
) {
    let (Some(plan), Some(reader)) = (pass.plan.clusters.get(cluster), pass.readers.get(cluster))
    else {
        return;
    };
    let cache = reader.store.lock();
    let marks = passthrough_marks(&pass.inventory.node_addresses(&plan.network));
    let applied = machine.networks.get(&plan.network).and_then(|network| network.applied.as_ref());
    let traffic = |front: &Front, frontend: &Frontend| reading.counts.of(front, frontend, &marks);
    let facts = |owner: &Owner, mode, ports, published: Option<Published>| Facts {
        portmaps: applied.and_then(|applied| {
            applied.provisioning.get(&owner.of_balancer())?.portmaps.as_deref()
        }),
        mode,
        ports,
        published: published.unwrap_or_default(),
        containers: &pass.inventory.clusters[cluster].nodes,
        absent_nodes: &plan.absent_nodes,
        warnings: warnings.get(owner).map_or(&[], Vec::as_slice),
        host_ports: machine.host_ports.get(&owner.of_balancer()).map_or(&[], Vec::as_slice),
        names: plan.namings.get(owner).map_or(&[], |naming| &naming.names),
        traffic: &traffic,
    };
    for planned in plan.planned_services() {
        let owner = &planned.balancer.owner;
        let service = cache.objects().and_then(|objects| objects.services.get(&owner.object));
        let ports = service.map_or(&[][..], |it| &it.ports);
        let published = service.map(|it| it.published.clone());
        let facts = facts(owner, planned.plan.mode.name(), ports, published);
        let has_selector = service.is_some_and(|it| !it.selector.is_empty());
        let pods = cache
            .objects()
            .filter(|_| has_selector)
            .map(|it| describe_pods(it.slices_of(&owner.object)));
        report.services.push(BalancerReport { pods, ..describe(planned.balancer, &facts) });
    }
    let own = plan.balancers.values().filter(|it| it.owner.kind == OwnerKind::System);
    let private = (own.flat_map(|it| &it.frontends))
        .map(|(front, frontend)| (*front, traffic(front, frontend)))
        .collect();
    for (balancer, gateway) in plan.planned_gateways() {
        let facts = facts(
            &gateway.owner,
            "gateway",
            &gateway.proxied.ports,
            Some(gateway.object.published()),
        );
        let routes = gateway.routes.names();
        report.gateways.push(describe_proxied(
            balancer,
            routes,
            &gateway.proxied.upstreams,
            &private,
            &facts,
        ));
    }
    let Some((shared, all)) = plan.ingresses() else { return };
    for (name, own) in &all.ingresses {
        let balancer = all.balancer_for(Owner::new(OwnerKind::Ingress, cluster, name), shared, own);
        let standing = warnings.get(&balancer.owner).map_or(&[][..], Vec::as_slice);
        let facts = facts(
            &balancer.owner,
            "ingress",
            &all.proxied.ports,
            Some(own.published_with_condition(standing)),
        );
        report.ingresses.push(describe_proxied(
            &balancer,
            own.routes.clone(),
            &own.upstreams,
            &private,
            &facts,
        ));
    }
}

fn unserved(pass: &Pass, options: &Options) -> Vec<UnservedReport> {
    let mut reports = Vec::new();
    for cluster in &pass.inventory.ignored {
        let reason = pass.inventory.filter.why_not(cluster);
        reports.push(UnservedReport {
            cluster: cluster.clone(),
            kind: None,
            namespace: None,
            name: None,
            reason,
        });
    }
    for (cluster, reader) in &pass.readers {
        let cache = reader.store.lock();
        let Some(objects) = cache.objects() else { continue };
        let report = |kind: OwnerKind, object: &ObjectName, reason| UnservedReport {
            cluster: cluster.clone(),
            kind: Some(kind.to_string()),
            namespace: Some(object.namespace.to_string()),
            name: Some(object.name.to_string()),
            reason,
        };
        for (object, service) in &objects.services {
            let reason = options.settings.why_unserved(service);
            reports.extend(reason.map(|reason| report(OwnerKind::Service, object, reason)));
        }
        for (object, server) in options.settings.ingress.servers(&objects.ingress) {
            let reason = server.why_unserved();
            reports.extend(reason.map(|reason| report(OwnerKind::Ingress, object, reason)));
        }
    }
    reports
}
