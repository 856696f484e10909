//! Which of a port's endpoints get connections that go straight to pods, and through which node.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use itertools::Itertools;

use super::context::ClusterContext;
use super::pod_health::Pod;
use super::reads::Reads;
use crate::model::text::join;
use crate::model::{Backend, Endpoint, Family, Problem, Reason, stable_hash};

#[derive(Default)]
pub struct PodChoice<'a> {
    /// The ready endpoints or, without any, the terminating endpoints that still serve.
    pub chosen: Vec<(Backend, &'a Endpoint)>,
    /// One problem for each endpoint that must not be forwarded to.
    pub refused: Vec<Problem>,
    /// Why none of the endpoints' nodes is of use, if that is so.
    pub node_problem: Option<Problem>,
}

/// An endpoint that can be sent to.
struct Reachable<'a> {
    endpoint: &'a Endpoint,
    backend: Backend,
    is_node_silent: bool,
}

/// Each endpoint comes with its own number for the port.
pub fn choose<'a>(
    endpoints: &[(&'a Endpoint, u16)],
    context: &ClusterContext<'_>,
    reads: &mut Reads<'_>,
) -> PodChoice<'a> {
    let mut choice = PodChoice::default();
    let mut reachable = Vec::new();
    let mut absences = BTreeSet::new();
    for &(endpoint, port) in endpoints {
        let Ok(address) = endpoint.address.parse::<IpAddr>() else { continue };
        if let Some(kind) = context.ours.why_no_backend(address, reads) {
            choice.refused.push(refused(address, kind));
            continue;
        }
        match reach(endpoint, SocketAddr::new(address, port), context, reads) {
            Ok(found) => reachable.push(found),
            Err(absence) => drop(absences.insert(absence)),
        }
    }
    if reachable.is_empty() && !absences.is_empty() {
        let message = format!("no node can take traffic: {}", join(absences, ", "));
        choice.node_problem = Some(Reason::UnAvailableLoadBalancer.because(message));
    }
    let best =
        reachable.iter().min_set_by_key(|found| (found.is_node_silent, found.endpoint.state));
    choice.chosen = best.iter().map(|found| (found.backend, found.endpoint)).collect();
    choice
}

pub fn refused(address: IpAddr, kind: &str) -> Problem {
    Reason::EndpointRefused
        .because(format!("the endpoint {address} is {kind}, so nothing is forwarded to it"))
}

impl PodChoice<'_> {
    /// Says why some endpoint that is ready has not been chosen.
    pub fn problem(&self) -> Option<Problem> {
        self.node_problem.as_ref().or(self.refused.first()).cloned()
    }

    /// Returns the chosen pods, before any is probed.
    pub fn pods(&self) -> Vec<Pod> {
        self.chosen.iter().map(|(backend, endpoint)| Pod::new(*backend, endpoint)).collect()
    }

    /// Yields the ID and the name of each pod that is chosen.
    pub fn names(&self) -> impl Iterator<Item = (u64, String)> {
        self.chosen.iter().filter_map(|(backend, endpoint)| match backend {
            Backend::Pod { id, .. } => Some((*id, endpoint.pod.as_ref()?.name.clone())),
            Backend::Dnat(_) | Backend::Routed { .. } => None,
        })
    }
}

/// The error says why the endpoint's node is of no use.
fn reach<'a>(
    endpoint: &'a Endpoint,
    address: SocketAddr,
    context: &ClusterContext<'_>,
    reads: &mut Reads<'_>,
) -> Result<Reachable<'a>, String> {
    let (nodes, ip) = (context.nodes, address.ip());
    let is_on_network = context.network.subnets.iter().any(|subnet| subnet.contains(ip));
    let host = match nodes.with_address(ip) {
        Some(host) => Some(host),
        // A slice that is written by hand can name any other container, which has no node.
        None if is_on_network && endpoint.node.is_none() => None,
        None => Some(nodes.host_of(endpoint, ip)?),
    };
    let node = match host {
        Some(host) if !is_on_network => (Family::of(ip).pick(&host.addresses))
            .ok_or_else(|| format!("the node of {ip} has no {} address", Family::of(ip)))?,
        // What is on the network itself is its own next hop.
        Some(_) | None => ip,
    };
    let uid = endpoint.pod.as_ref().map_or("", |pod| &pod.uid);
    Ok(Reachable {
        endpoint,
        backend: Backend::Pod { address, node, id: stable_hash(&format!("{uid}/{address}")) },
        is_node_silent: host.is_some_and(|host| host.is_silent(reads)),
    })
}
