//! Answers `status`, the metrics and the health checks from the snapshots, so that no reader waits
//! for the daemon's work. Only the counts are read on demand.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use futures::future::join_all;
use tokio_util::sync::CancellationToken;

use super::dns::Dns;
use super::environment::Environment;
use super::readings::Readings;
use super::state::{MachineState, NetworkState, Pass};
use crate::control::DEADLINE;
use crate::forward::host::{self, HostMeter};
use crate::forward::{Counts, Name, OpenFlows, passthrough_marks};
use crate::model::{
    BalancerReport, ClusterReport, ConntrackUsage, ForwarderKind, Front, Frontend, NetworkReport,
    ObjectKind, ObjectName, Owner, OwnerKind, Report, UnservedReport,
};
use crate::plan::ingress::Server;
use crate::plan::report::{Facts, describe, describe_pods, describe_proxied, describe_routes};
use crate::plan::{Options, Source, Standing, Standings};
use crate::proxy::Watchers;
use crate::task::within;

/// All networks of the host forwarder share one reading, which is kept under this name.
const THIS_MACHINE: &str = "";

pub struct Reporter {
    environment: Arc<Environment>,
    host: Option<HostMeter>,
    pub watchers: Arc<Watchers>,
    counters: Readings<BTreeMap<Name, u64>>,
    open_flows: Readings<OpenFlows>,
    conntrack: Readings<Option<ConntrackUsage>>,
    pub stopping: CancellationToken,
}

type OwnerFilter<'a> = &'a (dyn Fn(&Owner) -> bool + Sync);

/// Whether a report counts the open connections, which takes a listing of each conntrack table.
#[derive(Clone, Copy)]
enum Flows {
    Counted,
    Skipped,
}

/// A forwarder's counters.
#[derive(Clone, Default)]
struct Reading {
    counts: Counts,
    conntrack: Option<ConntrackUsage>,
}

impl Reporter {
    pub fn new(
        environment: Arc<Environment>,
        host: Option<HostMeter>,
        watchers: Arc<Watchers>,
    ) -> Self {
        Self {
            environment,
            host,
            watchers,
            counters: Readings::default(),
            open_flows: Readings::default(),
            conntrack: Readings::default(),
            stopping: CancellationToken::new(),
        }
    }

    /// Names the network that is not being served, if there is one.
    pub fn why_not_ready(&self) -> Option<String> {
        let snapshots = &self.environment.snapshots;
        if snapshots.latest_pass().is_none() {
            return Some("kindlb is starting".to_owned());
        }
        let machine = snapshots.machine_state();
        for name in snapshots.networks.borrow().keys() {
            let state = machine.networks.get(name);
            if let Some(failure) = state.and_then(|state| machine.failure_of(state)) {
                return Some(failure.to_owned());
            }
            if state.is_none_or(|state| state.access.is_none()) {
                return Some(format!("network {name}: starting"));
            }
        }
        None
    }

    pub async fn report(&self) -> Result<Report> {
        let gathering = within(DEADLINE, self.gather(Flows::Counted, &|_| true));
        let report = self.stopping.run_until_cancelled(gathering).await;
        let mut report = report.context("kindlb is stopping")??;
        self.environment.measures.proxy.add_requests_to(&mut report);
        Ok(report)
    }

    /// Is cheap enough for every second. It has the wanted owners and their counters, but no `open` and no `requests`.
    pub async fn partial_report(&self, is_wanted: OwnerFilter<'_>) -> Result<Report> {
        let gathering = self.gather(Flows::Skipped, is_wanted);
        self.stopping.run_until_cancelled(gathering).await.context("kindlb is stopping")?
    }

    async fn gather(&self, flows: Flows, is_wanted: OwnerFilter<'_>) -> Result<Report> {
        let Environment { options, engine, dns, snapshots, .. } = &*self.environment;
        snapshots.pass.subscribe().wait_for(Option::is_some).await?;
        let latest = snapshots.latest_pass().context("there is no plan yet")?;
        let machine = snapshots.machine_state();
        // A network that the machine task has not seen yet is shown as it was first posted.
        let mut networks = snapshots.networks.borrow().clone();
        for (name, state) in &mut networks {
            *state = machine.networks.get(name).unwrap_or(state).clone();
        }

        let host = self.read_host(flows).await;
        let reads =
            networks.iter().map(|(name, state)| self.read_network(name, state, &host, flows));
        let readings: BTreeMap<_, _> = networks.keys().zip(join_all(reads).await).collect();

        let mut report = Report {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            pid: std::process::id(),
            engine: engine.info.address.clone(),
            dns: dns.as_ref().map(|dns| dns.server.address),
            dns_problem: dns.as_ref().and_then(Dns::warning),
            unserved: unserved(&latest, options),
            ..Report::default()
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
                error: state.error,
                warnings: reader.warnings(),
            });
            // Report the pass that has reached the kernels, if there is one.
            let pass = machine.pass_of(network).unwrap_or(&latest);
            let reading = readings.get(network).unwrap_or(&host);
            let standings = snapshots.standings.lock().get(name).cloned().unwrap_or_default();
            add_balancers(&mut report, name, pass, &machine, &standings, reading, is_wanted);
        }
        Ok(report)
    }

    async fn read_flows(
        &self,
        forwarder: &str,
        flows: Flows,
        read: impl Future<Output = Result<OpenFlows>> + Send + 'static,
    ) -> Arc<OpenFlows> {
        match flows {
            Flows::Counted => self.open_flows.get(forwarder, read).await,
            Flows::Skipped => Arc::default(),
        }
    }

    async fn read_host(&self, flows: Flows) -> Reading {
        let Some(meter) = self.host.clone() else { return Reading::default() };
        let (counters, open) = tokio::join!(
            self.counters.get(THIS_MACHINE, async move { meter.counters().await }),
            self.read_flows(THIS_MACHINE, flows, host::open_flows()),
        );
        Reading { counts: Counts { counters, open }, conntrack: host::conntrack_usage() }
    }

    async fn read_network(
        &self,
        name: &str,
        state: &NetworkState,
        host: &Reading,
        flows: Flows,
    ) -> Reading {
        if state.forwarder == Some(ForwarderKind::Host) {
            return host.clone();
        }
        let Some(shell) = state.shell.clone() else { return Reading::default() };
        let (for_counters, for_flows) = (shell.clone(), shell.clone());
        let (counters, open, conntrack) = tokio::join!(
            self.counters.get(name, async move { for_counters.counters().await }),
            self.read_flows(name, flows, async move { for_flows.open_flows().await }),
            self.conntrack.get(name, async move { Ok(shell.conntrack_usage().await) }),
        );
        Reading { counts: Counts { counters, open }, conntrack: *conntrack }
    }
}

fn add_balancers(
    report: &mut Report,
    cluster: &str,
    pass: &Pass,
    machine: &MachineState,
    standings: &Standings,
    reading: &Reading,
    is_wanted: OwnerFilter<'_>,
) {
    let (Some(plan), Some(reader)) = (pass.plan.clusters.get(cluster), pass.readers.get(cluster))
    else {
        return;
    };
    let objects = reader.store.objects();
    let marks = passthrough_marks(&pass.inventory.node_addresses(&plan.network));
    let applied = machine.networks.get(&plan.network).and_then(|network| network.applied.as_ref());
    let traffic = |front: &Front, frontend: &Frontend| reading.counts.of(front, frontend, &marks);
    let own = plan.balancers.values().filter(|balancer| balancer.owner.kind == OwnerKind::System);
    let private = (own.flat_map(|balancer| &balancer.frontends))
        .map(|(front, frontend)| (*front, traffic(front, frontend)))
        .collect();
    report.routes.extend(describe_routes(cluster, plan, standings, objects.as_ref()));
    let unobserved = Standing::default();
    for (owner, served) in plan.served.iter().filter(|(owner, _)| is_wanted(owner)) {
        let provisioning =
            applied.and_then(|applied| applied.access.provisioning.get(&served.balancer.owner));
        let facts = Facts {
            plan,
            containers: &pass.inventory.clusters[cluster].nodes,
            standing: standings.owners.get(owner).unwrap_or(&unobserved),
            portmaps: provisioning.and_then(|provisioning| provisioning.portmaps.as_deref()),
            host_ports: machine.host_ports.get(&served.balancer.owner).map_or(&[], Vec::as_slice),
            traffic: &traffic,
        };
        match &served.source {
            Source::Service(plan) => {
                let has_selector = plan.object.as_ref().is_some_and(|own| !own.selector.is_empty());
                let objects = objects.as_ref().filter(|_| has_selector);
                let pods = objects.map(|objects| describe_pods(objects.slices_of(&owner.object)));
                report.services.push(BalancerReport { pods, ..describe(served, &facts) });
            }
            Source::Gateway(_) => report.gateways.push(describe_proxied(served, &private, &facts)),
            Source::Ingress(_) => report.ingresses.push(describe_proxied(served, &private, &facts)),
        }
    }
}

fn unserved(pass: &Pass, options: &Options) -> Vec<UnservedReport> {
    let mut reports = Vec::new();
    for cluster in &pass.inventory.ignored {
        let reason = pass.inventory.filter.why_not(cluster);
        reports.push(UnservedReport { cluster: cluster.clone(), reason, ..Default::default() });
    }
    for (cluster, reader) in &pass.readers {
        let Some(objects) = reader.store.objects() else { continue };
        let report = |kind: OwnerKind, object: &ObjectName, orphaned, reason| UnservedReport {
            cluster: cluster.clone(),
            kind: Some(kind.to_string()),
            namespace: Some(object.namespace.to_string()),
            name: Some(object.name.to_string()),
            reason,
            orphaned,
            hosts: objects.declared_hosts(ObjectKind::Owner(kind), object),
        };
        // Only an address shows that another controller serves a Service or an Ingress.
        for (object, service) in &objects.services {
            let Some(reason) = options.settings.why_unserved(service) else { continue };
            let orphaned = service.published.ingress.is_empty();
            reports.push(report(OwnerKind::Service, object, orphaned, reason));
        }
        for (object, server) in options.settings.ingress.servers(&objects.ingress) {
            let orphaned = matches!(server, Server::Nobody(_))
                || objects.ingress.get(object).is_some_and(|own| !own.has_foreign_address());
            let Some(reason) = server.why_unserved() else { continue };
            reports.push(report(OwnerKind::Ingress, object, orphaned, reason));
        }
        let all = pass.plan.clusters.get(cluster).into_iter().flat_map(|plan| &plan.unserved);
        for (owner, gateway) in all.filter(|(owner, _)| owner.kind == OwnerKind::Gateway) {
            let reason = gateway.orphaned.clone();
            reports.extend(reason.map(|reason| report(owner.kind, &owner.object, true, reason)));
        }
    }
    reports
}
