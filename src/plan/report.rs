//! A balancer as `kindlb status` and the metrics show it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use super::access::parse_portmaps;
use super::url::web_scheme;
use crate::http::Upstream;
use crate::model::{
    ANSWERS, Backend, BackendReport, BackendTraffic, Balancer, BalancerReport, Container,
    EndpointReport, EndpointState, Front, Frontend, NodeReport, NodeRole, PodsReport, Port,
    PortReport, Problem, Protocol, ProxiedReport, Published, ServicePort, Slice, Traffic,
    UnavailableReport, WarningReport,
};

/// What is known of a balancer beside its plan.
pub struct Facts<'a> {
    /// The word for how its packets travel.
    pub mode: &'a str,
    pub published: Published,
    /// Its ports as its object has them.
    pub ports: &'a [ServicePort],
    /// The containers of its cluster.
    pub containers: &'a [Container],
    /// The nodes that take no traffic at all, each with the reason.
    pub absent_nodes: &'a BTreeMap<String, String>,
    pub warnings: &'a [Problem],
    /// Its names in the hosts file.
    pub names: &'a [String],
    /// The value that `kindlb.dev/portmaps` should have. Another writer may have removed it.
    pub portmaps: Option<&'a str>,
    /// The host ports that are really open for it.
    pub host_ports: &'a [Front],
    pub traffic: &'a dyn Fn(&Front, &Frontend) -> Traffic,
}

pub fn describe(balancer: &Balancer, facts: &Facts<'_>) -> BalancerReport {
    let ports = ports(balancer, facts);
    let backends = || ports.iter().flat_map(|port| &port.per_backend);
    let nodes = facts.containers.iter().filter(|node| node.role != NodeRole::ApiBalancer);
    let nodes = nodes.map(|node| {
        let healthy = backends().any(|backend| backend.node.as_ref() == Some(&node.name));
        let reason = (!healthy).then(|| why_unused(node, balancer, facts));
        NodeReport { name: node.name.clone(), healthy, reason }
    });
    let reachable = facts.published.condition.as_ref().filter(|condition| condition.reachable);
    let warning = |problem: &Problem| WarningReport {
        reason: problem.reason.to_string(),
        message: problem.message.clone(),
    };
    let obstacle = facts.published.obstacle();
    BalancerReport {
        cluster: balancer.owner.cluster.to_string(),
        namespace: balancer.owner.object.namespace.to_string(),
        name: balancer.owner.object.name.to_string(),
        addresses: balancer.addresses.clone(),
        mode: facts.mode.to_owned(),
        reachable: facts.published.is_reachable() && backends().next().is_some(),
        reason: obstacle.map(|condition| condition.reason.clone()),
        message: obstacle.map(|condition| condition.message.clone()),
        nodes: nodes.collect(),
        note: reachable
            .map(|condition| condition.message.clone())
            .filter(|message| message != ANSWERS),
        warnings: facts.warnings.iter().map(warning).collect(),
        names: facts.names.to_vec(),
        pods: None,
        ports,
    }
}

/// A pod of a dual-stack Service is in a slice of each family, and counts once.
pub fn describe_pods<'a>(slices: impl Iterator<Item = &'a Slice>) -> PodsReport {
    let (mut ready, mut unready) = (BTreeSet::new(), BTreeSet::new());
    for slice in slices {
        let endpoints = slice.endpoints.iter().filter(|it| it.state == EndpointState::Ready);
        ready.extend(endpoints.map(|it| it.pod.as_ref().map_or(&it.address, |pod| &pod.name)));
        unready.extend(&slice.unready);
    }
    PodsReport {
        ready: ready.len(),
        unready: unready.difference(&ready).copied().cloned().collect(),
    }
}

/// The proxy picks among pods, so a Gateway or an Ingress has no nodes to report on.
/// `private` has what was counted at the private frontends.
pub fn describe_proxied(
    balancer: &Balancer,
    routes: Vec<String>,
    upstreams: &[Arc<Upstream>],
    private: &BTreeMap<Front, Traffic>,
    facts: &Facts<'_>,
) -> ProxiedReport {
    let (mut endpoints, mut unavailable) = (Vec::new(), Vec::new());
    for upstream in upstreams {
        for endpoint in upstream.endpoints.iter().flatten() {
            let traffic = private.get(&endpoint.front);
            endpoints.push(EndpointReport {
                backend: upstream.name.clone(),
                endpoint: endpoint.label.clone(),
                frontend: endpoint.front.socket(),
                connections: traffic.map_or(0, |it| it.served),
                open: traffic.map_or(0, |it| it.open),
            });
        }
        if let Err(refusal) = &upstream.endpoints {
            let reason = refusal.cause.to_string();
            unavailable.push(UnavailableReport { backend: upstream.name.clone(), reason });
        }
    }
    let reachable = facts.published.is_reachable();
    ProxiedReport {
        balancer: BalancerReport { reachable, nodes: Vec::new(), ..describe(balancer, facts) },
        routes,
        endpoints,
        unavailable,
    }
}

fn why_unused(node: &Container, balancer: &Balancer, facts: &Facts<'_>) -> String {
    let own = node.addresses.iter().find_map(|address| balancer.left_out.get(address)).cloned();
    let common = || facts.absent_nodes.get(&node.name).map(|why| format!("it {why}"));
    own.or_else(common).unwrap_or_else(|| {
        "it leads to no ready endpoint, or has not passed this Service's checks".to_owned()
    })
}

/// A port's report covers both families.
fn ports(balancer: &Balancer, facts: &Facts<'_>) -> Vec<PortReport> {
    let annotation = facts.portmaps.or(facts.published.portmaps.as_deref()).unwrap_or_default();
    let portmaps = parse_portmaps(annotation).unwrap_or_default();
    let mut ports: BTreeMap<Port, PortReport> = BTreeMap::new();
    for (front, frontend) in &balancer.frontends {
        let declared = facts.ports.iter().find(|it| it.port == front.port);
        let port = ports.entry(front.port).or_insert_with(|| PortReport {
            port: front.port.number,
            protocol: front.port.protocol,
            scheme: declared.and_then(web_scheme).map(str::to_owned),
            connections: 0,
            served: 0,
            refused: 0,
            denied: 0,
            open: 0,
            per_backend: Vec::new(),
            backends: Vec::new(),
            portmap: portmaps.get(&front.port).copied(),
            host_ports: host_ports_of(front.port, balancer, facts.host_ports),
            problem: None,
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
            port.backends.push(backend.shown_as(front));
            port.per_backend.push(describe_backend(*backend, front, counted, balancer, facts));
        }
    }
    ports.into_values().collect()
}

fn describe_backend(
    backend: Backend,
    front: &Front,
    counted: BackendTraffic,
    balancer: &Balancer,
    facts: &Facts<'_>,
) -> BackendReport {
    let node = facts.containers.iter().find(|node| node.addresses.contains(&backend.next_hop()));
    BackendReport {
        address: backend.shown_as(front),
        node: node.map(|node| node.name.clone()),
        pod: match backend {
            Backend::Pod { id, .. } => balancer.pod_names.get(&id).cloned(),
            Backend::Dnat(_) | Backend::Routed { .. } => None,
        },
        connections: counted.connections,
        open: counted.open,
    }
}

fn host_ports_of(port: Port, balancer: &Balancer, open: &[Front]) -> Vec<SocketAddr> {
    let leads_to_it = |open: &&Front| {
        let mut wanted = balancer.host_ports.iter().filter(|wanted| wanted.port == port);
        wanted.any(|wanted| open.port == Port { number: wanted.host, ..port })
    };
    open.iter().filter(leads_to_it).map(Front::socket).collect()
}
