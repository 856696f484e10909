//! Everything that has an address is a balancer, so access, `status` and `doctor` are written once.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use super::{
    Backend, Family, Front, Frontend, Owner, Port, Problem, ProxyProtocol, Sources, push_unique,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Balancer {
    pub owner: Owner,
    /// It has at most one for each family, and none while it is pending.
    pub addresses: Vec<IpAddr>,
    pub frontends: Vec<(Front, Frontend)>,
    /// These cover both families, while each frontend has only those of its own.
    pub sources: Sources,
    pub host_ports: Vec<HostPort>,
    /// Its TCP connections go through a relay, which sends this header.
    pub proxy_protocol: Option<ProxyProtocol>,
    /// The ports that the proxy or such a relay serves, each with its socket on loopback.
    pub local: BTreeMap<Port, SocketAddr>,
    /// The fronts that no slot would help: the forwarder cannot reach the proxy, or only probes use them.
    pub without_slot: BTreeSet<Front>,
    /// Each becomes a Warning Event when it first appears.
    pub problems: Vec<Problem>,
    /// The fronts that do not answer, each with what was observed.
    pub closed: BTreeMap<Front, String>,
    /// The next hops that get no traffic because they fail where another works, each with what was observed.
    pub left_out: BTreeMap<IpAddr, String>,
    /// The names of the pods among its backends, by their ID.
    pub pod_names: BTreeMap<u64, String>,
}

impl Balancer {
    /// Makes a balancer that has no address yet.
    pub fn new(owner: Owner) -> Self {
        Self { owner, ..Self::default() }
    }

    /// Tells whether the front is the one that a slot leads to: IPv4 where there is a choice, which every
    /// runtime can publish.
    pub fn is_main(&self, front: Front) -> bool {
        self.addresses.iter().copied().map(Family::of).min() == Some(front.family())
    }

    pub fn pod_name(&self, backend: &Backend) -> Option<&str> {
        let Backend::Pod { id, .. } = backend else { return None };
        self.pod_names.get(id).map(String::as_str)
    }

    pub fn add_problem(&mut self, problem: Problem) {
        push_unique(&mut self.problems, problem);
    }
}

/// A balancer's port that also answers on a fixed port of the listen address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct HostPort {
    pub port: Port,
    pub host: u16,
}
