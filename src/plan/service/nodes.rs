//! Chooses the nodes that take a Service's new connections, and says why the others take none.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::port::PortPlan;
use crate::model::text::join;
use crate::model::{
    Backend, Balancer, Cadence, Cluster, Container, ContainerState, EXCLUSION_LABEL, Endpoint,
    EndpointState, Family, Inventory, Multiset, Node, NodeRole, Objects, OrdMap, Owner, Policy,
    Probe, ProbeResult, Problem, Reason, changes,
};
use crate::plan::reads::Reads;

const KUBE_PROXY_HEALTH_PORT: u16 = 10256;

/// Why a node cannot be a backend, whatever its probes would say.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Absence {
    #[error("is stopped")]
    Stopped,
    #[error("is paused")]
    Paused,
    #[error("has no Node object")]
    NotRegistered,
    #[error("is being deleted")]
    Leaving,
    #[error("has the label {EXCLUSION_LABEL}")]
    Excluded,
    #[error("has another address than its Node object says")]
    OtherAddress,
}

/// The nodes of one cluster.
pub struct Nodes<'a> {
    cluster: &'a str,
    absent: Vec<(&'a str, Absence)>,
    /// Every node whose pods can be reached, including nodes that take no other traffic.
    hosts: Vec<Host<'a>>,
    /// The addresses of the other clusters' nodes, each with its cluster.
    foreign: BTreeMap<IpAddr, String>,
}

pub struct Host<'a> {
    name: &'a str,
    /// The addresses on which it may be used, with the primary one first.
    pub addresses: Vec<IpAddr>,
    node: &'a Node,
    /// Only a node that takes traffic has its health checked.
    health: Option<ProbeResult>,
}

impl<'a> Host<'a> {
    fn new(container: &'a Container, objects: &'a Objects) -> Result<Self, Absence> {
        let name = &container.name;
        let node = match container.state {
            ContainerState::Stopped => Err(Absence::Stopped),
            ContainerState::Paused => Err(Absence::Paused),
            ContainerState::Running => objects.nodes.get(name).ok_or(Absence::NotRegistered),
        }?;
        // Where the engine and the Node disagree, one of them is about an earlier life of the node.
        let agreed = |address: &IpAddr| {
            node.addresses.contains(address) || Family::of(*address).pick(&node.addresses).is_none()
        };
        let mut addresses = Vec::from_iter(container.addresses.iter().copied().filter(agreed));
        addresses.sort_by_key(|address| {
            node.addresses.iter().position(|a| a == address).unwrap_or(usize::MAX)
        });
        if addresses.is_empty() {
            return Err(Absence::OtherAddress);
        }
        Ok(Self { name, addresses, node, health: None })
    }

    fn health_target(&self) -> SocketAddr {
        SocketAddr::new(self.addresses[0], KUBE_PROXY_HEALTH_PORT)
    }

    /// The health check also fails when only kube-proxy is unwell, so a bare connection must fail too.
    pub fn is_silent(&self, reads: &mut Reads<'_>) -> bool {
        [Probe::Health(self.health_target()), Probe::Accepts(self.health_target())]
            .into_iter()
            .all(|probe| reads.probe(probe, Cadence::EverySecond) == Some(ProbeResult::Down))
    }
}

/// Counts what all of a cluster's balancers do with each next hop.
#[derive(Clone, Default)]
pub struct NodeUsage {
    counted: OrdMap<Owner, Arc<Balancer>>,
    uses: Multiset<(IpAddr, Use)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    ThroughKubeProxy,
    ToPod,
    LeftOut,
}

impl NodeUsage {
    pub fn follow(&mut self, balancers: &OrdMap<Owner, Arc<Balancer>>) {
        let before = std::mem::replace(&mut self.counted, balancers.clone());
        for (_, old, new) in changes(&before, balancers) {
            old.into_iter().flat_map(|old| uses(old)).for_each(|used| self.uses.remove(&used));
            new.into_iter().flat_map(|new| uses(new)).for_each(|used| self.uses.add(used));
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

impl<'a> Nodes<'a> {
    pub fn new(
        cluster: &'a Cluster,
        inventory: &Inventory,
        objects: &'a Objects,
        reads: &mut Reads<'_>,
    ) -> Self {
        let mut foreign = inventory.node_addresses(&cluster.network);
        foreign.retain(|_, of| *of != cluster.name);
        let (mut hosts, mut absent) = (Vec::new(), Vec::new());
        for container in cluster.nodes.iter().filter(|node| node.role != NodeRole::ApiBalancer) {
            let mut host = match Host::new(container, objects) {
                Ok(host) => host,
                Err(absence) => {
                    absent.push((container.name.as_str(), absence));
                    continue;
                }
            };
            if host.node.leaving {
                absent.push((host.name, Absence::Leaving));
            } else if host.node.excluded {
                absent.push((host.name, Absence::Excluded));
            } else {
                host.health =
                    reads.probe(Probe::Health(host.health_target()), Cadence::EverySecond);
            }
            hosts.push(host);
        }
        Self { cluster: &cluster.name, absent, hosts, foreign }
    }

    /// Yields the nodes that may take traffic.
    pub(super) fn candidates(&self) -> impl Iterator<Item = &Host<'a>> {
        self.hosts.iter().filter(|host| !host.node.leaving && !host.node.excluded)
    }

    /// Returns the node that has this address itself, as it does for a pod with `hostNetwork`.
    pub fn with_address(&self, address: IpAddr) -> Option<&Host<'a>> {
        self.hosts.iter().find(|host| host.addresses.contains(&address))
    }

    /// Returns the address of a node that is known to be on the network.
    pub fn one_that_answers(&self, family: Family) -> Option<IpAddr> {
        let answers =
            |host: &&Host<'_>| matches!(host.health, Some(ProbeResult::Up | ProbeResult::Refused));
        self.hosts.iter().filter(answers).find_map(|host| family.pick(&host.addresses))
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
            |host: &&Host<'_>| host.node.pod_ranges.iter().any(|range| range.contains(&address));
        let host = self.hosts.iter().find(in_range).or(self.hosts.first());
        host.ok_or_else(|| sentences(self.absent.iter().copied()))
    }

    fn addresses_where(
        &self,
        port: &PortPlan<'_>,
        mut test: impl FnMut(&Host<'_>, IpAddr) -> bool,
    ) -> Vec<IpAddr> {
        let address = |node: &Host<'_>| {
            port.front.family().pick(&node.addresses).filter(|address| test(node, *address))
        };
        self.candidates().filter_map(address).collect()
    }

    /// Returns the nodes that one of the port's endpoints is on, whatever their health checks say.
    pub(super) fn hosting(&self, port: &PortPlan<'_>) -> Vec<IpAddr> {
        self.addresses_where(port, |node, _| on_node(node.name, &port.endpoints).next().is_some())
    }

    fn healthy(&self, port: &PortPlan<'_>) -> Vec<IpAddr> {
        self.addresses_where(port, |node, address| match node.health {
            None => port.is_up(None, address),
            Some(_) => !self.fails(node),
        })
    }

    /// A refusal means "kube-proxy is down" only where some node does run one.
    fn fails(&self, node: &Host<'_>) -> bool {
        match node.health {
            None | Some(ProbeResult::Up | ProbeResult::Lossy) => false,
            Some(ProbeResult::Refused) => self.has_kube_proxy(),
            Some(ProbeResult::Down) => true,
        }
    }

    /// Returns the nodes through which kube-proxy leads to the port's endpoints.
    pub(super) fn choose(&self, port: &PortPlan<'_>, reads: &mut Reads<'_>) -> Vec<IpAddr> {
        if port.endpoints.is_empty() {
            return Vec::new();
        }
        let passing = match port.policy {
            Policy::Cluster => self.healthy(port),
            Policy::Local { .. } => self.local(port, reads),
        };
        if !passing.is_empty() {
            return passing;
        }
        self.last_resort(port, |name| is_wanted(name, port.policy, &port.endpoints), reads)
    }

    /// Returns the nodes that have a ready endpoint and pass the Service's health check, or else
    /// those that have a terminating one.
    fn local(&self, port: &PortPlan<'_>, reads: &mut Reads<'_>) -> Vec<IpAddr> {
        // The node's own check runs every second, so it is the first to notice a silent node.
        let has = |node: &Host<'_>, state| {
            node.health != Some(ProbeResult::Down)
                && on_node(node.name, &port.endpoints).any(|endpoint| endpoint.state == state)
        };
        let ready = self.addresses_where(port, |node, address| {
            has(node, EndpointState::Ready) && passes_own_check(port, address, reads)
        });
        if !ready.is_empty() {
            return ready;
        }
        self.addresses_where(port, |node, _| has(node, EndpointState::Draining))
    }

    /// Returns the nodes that serve now and are not silent, whatever their health checks say.
    ///
    /// On a saturated machine kube-proxy answers too late while its rules work as before. To remove
    /// the last node for that would refuse every connection.
    fn last_resort(
        &self,
        port: &PortPlan<'_>,
        is_wanted: impl Fn(&str) -> bool,
        reads: &mut Reads<'_>,
    ) -> Vec<IpAddr> {
        self.addresses_where(port, |node, _| {
            let leads_to_its_kube_proxy = |backend: &Backend| {
                !matches!(backend, Backend::Pod { .. })
                    && node.addresses.contains(&backend.next_hop())
            };
            port.serving.iter().any(leads_to_its_kube_proxy)
                && is_wanted(node.name)
                && !node.is_silent(reads)
        })
    }

    /// Returns the nodes on which something other than kube-proxy may serve a port that has no
    /// endpoints, as Cilium serves its Ingresses and Gateways.
    pub(super) fn without_endpoints(
        &self,
        port: &PortPlan<'_>,
        reads: &mut Reads<'_>,
    ) -> Vec<IpAddr> {
        let healthy = self.healthy(port);
        if healthy.is_empty() {
            return self.last_resort(port, |_| true, reads);
        }
        let mut passing = healthy.clone();
        passing.retain(|node| passes_own_check(port, *node, reads));
        // The health port may be kube-proxy's, which knows nothing of the other program.
        if passing.is_empty() { healthy } else { passing }
    }

    /// A cluster in which no kube-proxy answers has a replacement for it, or is still booting.
    pub fn has_kube_proxy(&self) -> bool {
        self.hosts.iter().any(|node| node.health == Some(ProbeResult::Up))
    }

    /// Returns each node that is out for every Service, with the reason.
    fn out(&self) -> BTreeMap<String, String> {
        let failing = self.candidates().filter(|node| self.fails(node)).map(|node| {
            (node.name, format!("fails the health check on port {KUBE_PROXY_HEALTH_PORT}"))
        });
        let absent = self.absent.iter().map(|(name, absence)| (*name, absence.to_string()));
        absent.chain(failing).map(|(name, why)| (name.to_owned(), why)).collect()
    }

    /// Returns each node that takes no traffic from any balancer although it should, with the reason.
    pub fn absent(&self, usage: &NodeUsage) -> BTreeMap<String, String> {
        let mut absent = self.out();
        for node in self.candidates() {
            let has =
                |role| node.addresses.iter().any(|address| usage.uses.contains(&(*address, role)));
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

    /// Says why [`choose`](Self::choose) has found no node.
    pub(super) fn why_none(&self, port: &PortPlan<'_>) -> String {
        let mut out = self.out();
        out.retain(|name, _| is_wanted(name, port.policy, &port.endpoints));
        match port.policy {
            _ if !out.is_empty() => format!("no node is healthy: {}", sentences(out)),
            Policy::Cluster => "no node has passed its health check yet".to_owned(),
            _ if port.endpoints.iter().all(|endpoint| endpoint.node.is_none()) => {
                "no endpoint has a nodeName, which the policy Local needs".to_owned()
            }
            Policy::Local { health_port } => {
                format!("no node with an endpoint passes the health check on port {health_port}")
            }
        }
    }

    /// Says why no node can ever be chosen as things stand, if that is so.
    pub fn problem(&self, policy: Policy, endpoints: &[&Endpoint]) -> Option<Problem> {
        if self.candidates().any(|node| is_wanted(node.name, policy, endpoints)) {
            return None;
        }
        let mut wanted = self.absent.clone();
        if self.candidates().next().is_some() {
            wanted.retain(|(name, _)| is_wanted(name, policy, endpoints));
            if wanted.is_empty() {
                return None;
            }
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

/// Only a Service with the policy Local has a health check of its own.
fn passes_own_check(port: &PortPlan<'_>, node: IpAddr, reads: &mut Reads<'_>) -> bool {
    let Policy::Local { health_port } = port.policy else { return true };
    port.is_up(reads.probe(Probe::Health(SocketAddr::new(node, health_port)), port.cadence), node)
}

fn on_node<'a>(node: &str, endpoints: &[&'a Endpoint]) -> impl Iterator<Item = &'a Endpoint> {
    endpoints.iter().copied().filter(move |endpoint| endpoint.node.as_deref() == Some(node))
}

fn is_wanted(node: &str, policy: Policy, endpoints: &[&Endpoint]) -> bool {
    policy == Policy::Cluster || on_node(node, endpoints).next().is_some()
}

fn sentences(nodes: impl IntoIterator<Item = (impl fmt::Display, impl fmt::Display)>) -> String {
    join(nodes.into_iter().map(|(name, why)| format!("{name} {why}")), ", ")
}
