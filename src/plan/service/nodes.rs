//! Chooses the nodes that take a Service's new connections, and says why the others take none.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;

use crate::model::text::join;
use crate::model::{
    Backend, Balancer, Cadence, Cluster, Container, ContainerState, EXCLUSION_LABEL, Endpoint,
    EndpointState, Family, Inventory, Multiset, Node, NodeRole, Objects, OrdMap, Owner, Policy,
    Probe, ProbeResult, Problem, Reason, changes,
};
use crate::plan::reads::Reads;

const KUBE_PROXY_HEALTH_PORT: u16 = 10256;

struct Candidate<'a> {
    name: &'a str,
    addresses: Vec<IpAddr>,
    health: Option<ProbeResult>,
}

/// Why a node cannot be a backend, whatever its probes would say.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Absence {
    Stopped,
    Paused,
    NotRegistered,
    Leaving,
    Excluded,
    OtherAddress,
}

impl fmt::Display for Absence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stopped => f.write_str("is stopped"),
            Self::Paused => f.write_str("is paused"),
            Self::NotRegistered => f.write_str("has no Node object"),
            Self::Leaving => f.write_str("is being deleted"),
            Self::Excluded => write!(f, "has the label {EXCLUSION_LABEL}"),
            Self::OtherAddress => f.write_str("has another address than its Node object says"),
        }
    }
}

/// The nodes of one cluster.
pub struct Nodes<'a> {
    cluster: &'a str,
    candidates: Vec<Candidate<'a>>,
    absent: Vec<(&'a str, Absence)>,
    /// Every node whose pods can be reached, including nodes that take no other traffic.
    hosts: Vec<Host<'a>>,
    /// The addresses of the other clusters' nodes, each with its cluster.
    foreign: BTreeMap<IpAddr, String>,
}

pub struct Host<'a> {
    name: &'a str,
    pub addresses: Vec<IpAddr>,
    pod_ranges: &'a [IpNet],
}

impl Host<'_> {
    /// The health check also fails when only kube-proxy is unwell, so a bare connection must fail too.
    pub fn is_silent(&self, reads: &mut Reads<'_>) -> bool {
        let target = SocketAddr::new(self.addresses[0], KUBE_PROXY_HEALTH_PORT);
        [Probe::Health(target), Probe::Accepts(target, 1)]
            .into_iter()
            .all(|probe| reads.probe(probe, Cadence::EverySecond) == Some(ProbeResult::Down))
    }
}

/// Counts what all of a cluster's balancers do with each next hop.
#[derive(Clone, Default)]
pub struct NodeUsage(Multiset<(IpAddr, Use)>);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    ThroughKubeProxy,
    ToPod,
    LeftOut,
}

impl NodeUsage {
    pub fn follow(
        &mut self,
        old: &OrdMap<Owner, Arc<Balancer>>,
        new: &OrdMap<Owner, Arc<Balancer>>,
    ) {
        for (_, old, new) in changes(old, new) {
            old.into_iter().flat_map(|old| uses(old)).for_each(|used| self.0.remove(&used));
            new.into_iter().flat_map(|new| uses(new)).for_each(|used| self.0.add(used));
        }
    }
}

fn uses(balancer: &Balancer) -> BTreeSet<(IpAddr, Use)> {
    let backends = balancer.frontends.iter().flat_map(|(_, frontend)| frontend.backends());
    let used = backends.map(|backend| match backend {
        Backend::Pod { node, .. } => (*node, Use::ToPod),
        Backend::Dnat(_) | Backend::Routed { .. } => (backend.next_hop(), Use::ThroughKubeProxy),
    });
    used.chain(balancer.left_out.keys().map(|node| (*node, Use::LeftOut))).collect()
}

/// What the choice of nodes for one port depends on.
pub struct Demand<'a> {
    pub policy: Policy,
    pub family: Family,
    /// The backends that the port has in the last plan.
    pub current: &'a [Backend],
    /// The cadence of the Service's own health checks.
    pub cadence: Cadence,
}

impl Demand<'_> {
    /// A node whose probe has not answered yet counts only if it serves already, so that a restart
    /// drops no backend and a new node gets no traffic too early.
    pub fn is_up(&self, outcome: Option<ProbeResult>, node: IpAddr) -> bool {
        match outcome {
            Some(outcome) => outcome == ProbeResult::Up,
            None => self.current.iter().any(|backend| backend.next_hop() == node),
        }
    }

    fn passes(&self, node: IpAddr, health_port: u16, reads: &mut Reads<'_>) -> bool {
        let probe = Probe::Health(SocketAddr::new(node, health_port));
        self.is_up(reads.probe(probe, self.cadence), node)
    }
}

/// Returns the Node, and the addresses on which it may be used with the primary one first.
fn usable_node<'a>(
    container: &Container,
    objects: &'a Objects,
) -> Result<(&'a Node, Vec<IpAddr>), Absence> {
    let node = match container.state {
        ContainerState::Stopped => Err(Absence::Stopped),
        ContainerState::Paused => Err(Absence::Paused),
        ContainerState::Running => objects.nodes.get(&container.name).ok_or(Absence::NotRegistered),
    }?;
    // Where the engine and the Node disagree, one of them is about an earlier life of the node.
    let agreed = |address: &IpAddr| {
        node.addresses.contains(address) || Family::of(*address).pick(&node.addresses).is_none()
    };
    let mut addresses: Vec<IpAddr> = container.addresses.iter().copied().filter(agreed).collect();
    addresses.sort_by_key(|address| {
        node.addresses.iter().position(|a| a == address).unwrap_or(usize::MAX)
    });
    if addresses.is_empty() { Err(Absence::OtherAddress) } else { Ok((node, addresses)) }
}

impl<'a> Nodes<'a> {
    pub fn new(
        cluster: &'a Cluster,
        inventory: &Inventory,
        objects: &'a Objects,
        reads: &mut Reads<'_>,
    ) -> Self {
        let mut foreign = inventory.node_addresses(&cluster.network);
        foreign.retain(|_, of| *of != cluster.name);
        let mut nodes = Self {
            cluster: &cluster.name,
            candidates: Vec::new(),
            absent: Vec::new(),
            hosts: Vec::new(),
            foreign,
        };
        for container in cluster.nodes.iter().filter(|node| node.role != NodeRole::ApiBalancer) {
            let name = &container.name;
            let (node, addresses) = match usable_node(container, objects) {
                Ok(usable) => usable,
                Err(absence) => {
                    nodes.absent.push((name, absence));
                    continue;
                }
            };
            nodes.hosts.push(Host {
                name,
                addresses: addresses.clone(),
                pod_ranges: &node.pod_ranges,
            });
            if node.leaving {
                nodes.absent.push((name, Absence::Leaving));
            } else if node.excluded {
                nodes.absent.push((name, Absence::Excluded));
            } else {
                let probe = Probe::Health(SocketAddr::new(addresses[0], KUBE_PROXY_HEALTH_PORT));
                let health = reads.probe(probe, Cadence::EverySecond);
                nodes.candidates.push(Candidate { name, addresses, health });
            }
        }
        nodes
    }

    /// Returns the node that has this address itself, as it does for a pod with `hostNetwork`.
    pub fn with_address(&self, address: IpAddr) -> Option<&Host<'a>> {
        self.hosts.iter().find(|host| host.addresses.contains(&address))
    }

    pub fn is_of_another_cluster(&self, address: IpAddr) -> bool {
        self.foreign.contains_key(&address)
    }

    /// Returns the node through which an endpoint is reached, or says why that node is of no use.
    pub fn host_of(&self, endpoint: &Endpoint, address: IpAddr) -> Result<&Host<'a>, String> {
        let name = endpoint.node.as_deref();
        // The engine gives a node's address to the next container before the endpoint follows.
        if let (Some(pod), Some(cluster)) = (&endpoint.pod, self.foreign.get(&address)) {
            return Err(format!(
                "{address}, the address of {}, now belongs to the cluster {cluster}",
                pod.name
            ));
        }
        if let Some(host) = self.hosts.iter().find(|host| Some(host.name) == name) {
            return Ok(host);
        }
        if let Some(absent) = self.absent.iter().find(|(absent, _)| Some(*absent) == name) {
            return Err(sentences([*absent]));
        }
        if let (Some(name), Some(_)) = (name, &endpoint.pod) {
            return Err(format!("{name} has no container"));
        }
        // A slice that is written by hand need not name a node, and any node knows the way to any pod.
        let in_range =
            |host: &&Host<'_>| host.pod_ranges.iter().any(|range| range.contains(&address));
        let host = self.hosts.iter().find(in_range).or(self.hosts.first());
        host.ok_or_else(|| sentences(self.absent.iter().copied()))
    }

    fn addresses_where(
        &self,
        family: Family,
        mut test: impl FnMut(&Candidate<'_>, IpAddr) -> bool,
    ) -> Vec<IpAddr> {
        let address = |node: &Candidate<'_>| {
            family.pick(&node.addresses).filter(|address| test(node, *address))
        };
        self.candidates.iter().filter_map(address).collect()
    }

    /// Returns the nodes that one of `endpoints` is on, whatever their health checks say.
    pub fn hosting(&self, endpoints: &[&Endpoint], family: Family) -> Vec<IpAddr> {
        self.addresses_where(family, |node, _| {
            endpoints.iter().any(|endpoint| endpoint.node.as_deref() == Some(node.name))
        })
    }

    fn healthy(&self, demand: &Demand<'_>) -> Vec<IpAddr> {
        self.addresses_where(demand.family, |node, address| match node.health {
            None => demand.is_up(None, address),
            Some(_) => !self.fails(node),
        })
    }

    /// A refusal means "kube-proxy is down" only where some node does run one.
    fn fails(&self, node: &Candidate<'_>) -> bool {
        match node.health {
            None | Some(ProbeResult::Up) => false,
            Some(ProbeResult::Refused) => self.has_kube_proxy(),
            Some(ProbeResult::Down) => true,
        }
    }

    /// Returns the nodes through which kube-proxy leads to `endpoints`.
    pub fn choose(
        &self,
        demand: &Demand<'_>,
        endpoints: &[&Endpoint],
        reads: &mut Reads<'_>,
    ) -> Vec<IpAddr> {
        if endpoints.is_empty() {
            return Vec::new();
        }
        let passing = self.passing(demand, endpoints, reads);
        if !passing.is_empty() {
            return passing;
        }
        self.last_resort(demand, |name| is_wanted(name, demand.policy, endpoints), reads)
    }

    /// Returns the nodes that serve now and are not silent, whatever their health checks say.
    ///
    /// On a saturated machine kube-proxy answers too late while its rules work as before. To remove
    /// the last node for that would refuse every connection.
    fn last_resort(
        &self,
        demand: &Demand<'_>,
        is_wanted: impl Fn(&str) -> bool,
        reads: &mut Reads<'_>,
    ) -> Vec<IpAddr> {
        self.addresses_where(demand.family, |node, address| {
            demand.current.iter().any(|backend| leads_to_kube_proxy(backend, node))
                && is_wanted(node.name)
                && self.with_address(address).is_some_and(|host| !host.is_silent(reads))
        })
    }

    fn passing(
        &self,
        demand: &Demand<'_>,
        endpoints: &[&Endpoint],
        reads: &mut Reads<'_>,
    ) -> Vec<IpAddr> {
        match demand.policy {
            Policy::Cluster => self.healthy(demand),
            Policy::Local { health_port } => {
                let hosts = |node: &Candidate<'_>, state| {
                    endpoints
                        .iter()
                        .any(|e| e.state == state && e.node.as_deref() == Some(node.name))
                };
                // The node's own check runs every second, so it is the first to notice a silent node.
                let is_there = |node: &Candidate<'_>| node.health != Some(ProbeResult::Down);
                let ready = self.addresses_where(demand.family, |node, address| {
                    hosts(node, EndpointState::Ready)
                        && is_there(node)
                        && demand.passes(address, health_port, reads)
                });
                if !ready.is_empty() {
                    return ready;
                }
                self.addresses_where(demand.family, |node, _| {
                    hosts(node, EndpointState::Draining) && is_there(node)
                })
            }
        }
    }

    /// Returns the nodes on which something other than kube-proxy may serve a port that has no
    /// endpoints, as Cilium serves its Ingresses and Gateways.
    pub fn without_endpoints(&self, demand: &Demand<'_>, reads: &mut Reads<'_>) -> Vec<IpAddr> {
        let healthy = self.healthy(demand);
        if healthy.is_empty() {
            return self.last_resort(demand, |_| true, reads);
        }
        let Policy::Local { health_port } = demand.policy else { return healthy };
        let mut passing = healthy.clone();
        passing.retain(|node| demand.passes(*node, health_port, reads));
        // The health port may be kube-proxy's, which knows nothing of the other program.
        if passing.is_empty() { healthy } else { passing }
    }

    /// A cluster in which no kube-proxy answers has a replacement for it, or is still booting.
    pub fn has_kube_proxy(&self) -> bool {
        self.candidates.iter().any(|node| node.health == Some(ProbeResult::Up))
    }

    /// Returns each node that is out for every Service, with the reason.
    fn out(&self) -> BTreeMap<String, String> {
        let failing = self.candidates.iter().filter(|node| self.fails(node)).map(|node| {
            (node.name, format!("fails the health check on port {KUBE_PROXY_HEALTH_PORT}"))
        });
        let absent = self.absent.iter().map(|(name, absence)| (*name, absence.to_string()));
        absent.chain(failing).map(|(name, why)| (name.to_owned(), why)).collect()
    }

    /// Returns each node that takes no traffic from any balancer although it should, with the reason.
    pub fn absent(&self, usage: &NodeUsage) -> BTreeMap<String, String> {
        let mut absent = self.out();
        for node in &self.candidates {
            let has =
                |role| node.addresses.iter().any(|address| usage.0.contains(&(*address, role)));
            if self.fails(node) && has(Use::ThroughKubeProxy) {
                absent.remove(node.name);
            }
            if has(Use::LeftOut) && !has(Use::ThroughKubeProxy) && !has(Use::ToPod) {
                let why = "accepts no connection on NodePorts that work on another node";
                absent.entry(node.name.to_owned()).or_insert_with(|| why.to_owned());
            }
        }
        absent
    }

    /// Says why [`choose`](Self::choose) has found no node for these endpoints.
    pub fn why_none(&self, policy: Policy, endpoints: &[&Endpoint]) -> String {
        let mut out = self.out();
        out.retain(|name, _| is_wanted(name, policy, endpoints));
        match (policy, out.is_empty()) {
            (_, false) => format!("no node is healthy: {}", sentences(out)),
            (Policy::Cluster, true) => "no node has passed its health check yet".to_owned(),
            (Policy::Local { .. }, true)
                if endpoints.iter().all(|endpoint| endpoint.node.is_none()) =>
            {
                "no endpoint has a nodeName, which the policy Local needs".to_owned()
            }
            (Policy::Local { health_port }, true) => {
                format!("no node with an endpoint passes the health check on port {health_port}")
            }
        }
    }

    /// Says why no node can ever be chosen as things stand, if that is so.
    pub fn problem(&self, policy: Policy, endpoints: &[&Endpoint]) -> Option<Problem> {
        if self.candidates.iter().any(|node| is_wanted(node.name, policy, endpoints)) {
            return None;
        }
        let wanted: Vec<(&str, Absence)> = (self.absent.iter().copied())
            .filter(|(name, _)| self.candidates.is_empty() || is_wanted(name, policy, endpoints))
            .collect();
        if wanted.is_empty() && !self.candidates.is_empty() {
            return None;
        }
        let mut message =
            format!("no node can take traffic: {}", sentences(wanted.iter().copied()));
        // The label is the usual state of a control plane, so it is to blame only if nothing else is.
        if wanted.iter().all(|(_, absence)| *absence == Absence::Excluded) {
            let names = join(wanted.iter().map(|(name, _)| name), " ");
            message += &format!(
                "; to use {names}, run: kubectl --context kind-{} label node {names} {EXCLUSION_LABEL}-",
                self.cluster
            );
        }
        Some(Reason::UnAvailableLoadBalancer.because(message))
    }
}

fn leads_to_kube_proxy(backend: &Backend, node: &Candidate<'_>) -> bool {
    !matches!(backend, Backend::Pod { .. }) && node.addresses.contains(&backend.next_hop())
}

fn is_wanted(node: &str, policy: Policy, endpoints: &[&Endpoint]) -> bool {
    policy == Policy::Cluster
        || endpoints.iter().any(|endpoint| endpoint.node.as_deref() == Some(node))
}

fn sentences(nodes: impl IntoIterator<Item = (impl fmt::Display, impl fmt::Display)>) -> String {
    join(nodes.into_iter().map(|(name, why)| format!("{name} {why}")), ", ")
}
