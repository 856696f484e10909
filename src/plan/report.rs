//! A balancer as `kindlb status` and the metrics show it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use itertools::Itertools;

use super::access::parse_portmaps;
use super::locations::locations;
use super::output::ClusterPlan;
use super::publish::{Standing, Standings};
use super::served::Served;
use super::url::web_scheme;
use crate::model::{
    ANSWERS, BackendReport, Balancer, BalancerReport, Container, EndpointReport, EndpointState,
    Front, Frontend, NodeReport, NodeRole, ObjectKind, Objects, PodsReport, Port, PortReport,
    Problem, Protocol, ProxiedReport, RouteReport, Slice, Traffic, UnavailableReport,
    WarningReport,
};

/// What is known of a served object beside its plan.
pub struct Facts<'a> {
    pub plan: &'a ClusterPlan,
    /// The containers of its cluster.
    pub containers: &'a [Container],
    pub standing: &'a Standing,
    /// The value that `kindlb.dev/portmaps` should have. Another writer may have removed it.
    pub portmaps: Option<&'a str>,
    /// The host ports that are really open for it.
    pub host_ports: &'a [Front],
    pub traffic: &'a dyn Fn(&Front, &Frontend) -> Traffic,
}

pub fn describe(served: &Served, facts: &Facts<'_>) -> BalancerReport {
    let (owner, balancer, published) = (&served.owner, &*served.balancer, served.published());
    let ports = ports(served, facts.portmaps.or(published.portmaps.as_deref()), facts);
    let backends = || ports.iter().flat_map(|port| &port.per_backend);
    // The proxy picks among pods, so a Gateway or an Ingress has no nodes to report on.
    let is_proxied = owner.kind.uses_proxy();
    let nodes = if is_proxied { &[] } else { facts.containers };
    let nodes = nodes.iter().filter(|node| node.role != NodeRole::ApiBalancer);
    let nodes = nodes.map(|node| {
        let healthy = backends().any(|backend| backend.node.as_ref() == Some(&node.name));
        let reason = (!healthy).then(|| why_unused(node, balancer, facts));
        NodeReport { name: node.name.clone(), healthy, reason }
    });
    let (health, problem) = (&facts.standing.health, facts.standing.health.problem());
    let reachable = health.state.answers();
    let condition = published.condition.filter(|condition| reachable && condition.reachable);
    let warning = |problem: &Problem| WarningReport {
        reason: problem.reason.to_string(),
        message: problem.message.clone(),
    };
    BalancerReport {
        cluster: owner.cluster.to_string(),
        namespace: owner.object.namespace.to_string(),
        name: owner.object.name.to_string(),
        addresses: balancer.addresses.clone(),
        mode: served.mode().to_owned(),
        state: health.state,
        reachable,
        reason: problem.as_ref().map(|problem| problem.reason.to_string()),
        message: problem.map(|problem| problem.message),
        nodes: nodes.collect(),
        note: condition.map(|condition| condition.message).filter(|message| message != ANSWERS),
        warnings: facts.standing.warnings.iter().map(warning).collect(),
        names: facts.plan.namings.get(owner).map(|naming| naming.names.clone()).unwrap_or_default(),
        pods: None,
        url: None,
        ports,
    }
}

/// A pod of a dual-stack Service is in a slice of each family, and counts once.
pub fn describe_pods<'a>(slices: impl Iterator<Item = &'a Slice>) -> PodsReport {
    let (mut ready, mut unready) = (BTreeSet::new(), BTreeSet::new());
    for slice in slices {
        for endpoint in &slice.endpoints {
            if endpoint.state == EndpointState::Ready {
                ready.insert(endpoint.pod.as_ref().map_or(&endpoint.address, |pod| &pod.name));
            }
        }
        unready.extend(&slice.unready);
    }
    let unready = unready.difference(&ready).copied().cloned().collect();
    PodsReport { ready: ready.len(), unready }
}

/// `private` has what was counted at the private frontends.
pub fn describe_proxied(
    served: &Served,
    private: &BTreeMap<Front, Traffic>,
    facts: &Facts<'_>,
) -> ProxiedReport {
    let upstreams = served.upstreams();
    let (mut endpoints, mut unavailable) = (Vec::new(), Vec::new());
    for upstream in &upstreams {
        let failing = &upstream.observed.failing;
        let all = upstream.endpoints.iter().flatten().chain(failing.iter().map(|(pod, _)| pod));
        for endpoint in all.unique_by(|endpoint| endpoint.id) {
            let failure = failing.iter().find(|(pod, _)| pod.id == endpoint.id);
            let traffic = private.get(&endpoint.front);
            endpoints.push(EndpointReport {
                backend: upstream.name.clone(),
                endpoint: endpoint.label.clone(),
                frontend: endpoint.front.socket(),
                problem: failure.map(|(_, observed)| observed.clone()),
                connections: traffic.map_or(0, |traffic| traffic.served),
                open: traffic.map_or(0, |traffic| traffic.open),
                // Only the proxy knows this count, so the daemon fills it in.
                requests: 0,
            });
        }
        if let Err(refusal) = &upstream.endpoints {
            let reason = refusal.cause.to_string();
            unavailable.push(UnavailableReport { backend: upstream.name.clone(), reason });
        }
    }
    ProxiedReport {
        balancer: describe(served, facts),
        routes: served.routes(),
        programmed: served.as_gateway().map(|_| served.published().is_reachable()),
        endpoints,
        unavailable,
        locations: locations(served, facts.plan, &upstreams),
    }
}

pub fn describe_routes(
    cluster: &str,
    plan: &ClusterPlan,
    standings: &Standings,
    objects: Option<&Objects>,
) -> Vec<RouteReport> {
    let mut reports = Vec::new();
    for (key, route) in &plan.routes {
        let health = standings.routes.get(key).cloned().unwrap_or_default();
        let hosts = objects.map(|all| all.declared_hosts(ObjectKind::Route(key.kind), &key.name));
        reports.push(RouteReport {
            cluster: cluster.to_owned(),
            namespace: key.name.namespace.to_string(),
            name: key.name.name.to_string(),
            kind: key.kind.to_string(),
            state: health.state,
            message: health.problem().map(|problem| problem.message),
            gateways: route.parts.iter().flat_map(|(on, _)| on).map(ToString::to_string).collect(),
            hosts: hosts.unwrap_or_default(),
            url: None,
        });
    }
    reports
}

fn why_unused(node: &Container, balancer: &Balancer, facts: &Facts<'_>) -> String {
    let own = node.addresses.iter().find_map(|address| balancer.left_out.get(address)).cloned();
    let common = || facts.plan.absent_nodes.get(&node.name).map(|why| format!("it {why}"));
    own.or_else(common).unwrap_or_else(|| {
        "it leads to no ready endpoint, or has not passed this Service's checks".to_owned()
    })
}

/// A port's report covers both families.
fn ports(served: &Served, portmaps: Option<&str>, facts: &Facts<'_>) -> Vec<PortReport> {
    let balancer = &*served.balancer;
    let portmaps = parse_portmaps(portmaps.unwrap_or_default()).unwrap_or_default();
    let mut ports: BTreeMap<Port, PortReport> = BTreeMap::new();
    for (front, frontend) in &balancer.frontends {
        let declared = served.ports().iter().find(|port| port.port == front.port);
        let port = ports.entry(front.port).or_insert_with(|| PortReport {
            port: front.port.number,
            protocol: front.port.protocol,
            scheme: declared.and_then(web_scheme).map(str::to_owned),
            portmap: portmaps.get(&front.port).copied(),
            host_ports: host_ports_of(front.port, balancer, facts.host_ports),
            ..PortReport::default()
        });
        port.problem = port.problem.take().or_else(|| balancer.closed.get(front).cloned());
        let traffic = (facts.traffic)(front, frontend);
        port.connections += traffic.admitted;
        port.served += traffic.served;
        port.refused += traffic.refused;
        port.denied += traffic.denied;
        port.open += traffic.open;
        // A hold refuses datagrams, while a TCP connection only waits for the same backends.
        let backends = match front.port.protocol {
            Protocol::Tcp => frontend.backends(),
            Protocol::Udp | Protocol::Sctp => frontend.target.open_backends(),
        };
        for (backend, counted) in backends.iter().zip(traffic.backends) {
            let (address, hop) = (backend.shown_as(front), backend.next_hop());
            let node = facts.containers.iter().find(|node| node.addresses.contains(&hop));
            port.backends.push(address);
            port.per_backend.push(BackendReport {
                address,
                node: node.map(|node| node.name.clone()),
                pod: balancer.pod_name(backend).map(str::to_owned),
                connections: counted.connections,
                open: counted.open,
            });
        }
    }
    ports.into_values().collect()
}

fn host_ports_of(port: Port, balancer: &Balancer, open: &[Front]) -> Vec<SocketAddr> {
    let leads_to_it = |open: &&Front| {
        let mut wanted = balancer.host_ports.iter().filter(|wanted| wanted.port == port);
        wanted.any(|wanted| open.port == Port { number: wanted.host, ..port })
    };
    open.iter().filter(leads_to_it).map(Front::socket).collect()
}
