//! What a forwarder is asked to do: frontends and their backends, with no Kubernetes in them.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use derive_more::Display;

use super::{DNS_PURPOSE, Family, Owner, OwnerKind, Port, Protocol, Share, Sources};

/// The address and port that clients connect to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display)]
#[display("{}/{}", self.socket(), port.protocol)]
pub struct Front {
    pub address: IpAddr,
    pub port: Port,
}

impl Front {
    pub fn family(&self) -> Family {
        Family::of(self.address)
    }

    pub fn socket(&self) -> SocketAddr {
        SocketAddr::new(self.address, self.port.number)
    }
}

/// One place that a connection can be sent to, and how it gets there.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Backend {
    /// The packet's destination is rewritten to this address and port.
    Dnat(SocketAddr),
    /// The packet is routed to this node unchanged.
    Routed { node: IpAddr },
    /// The destination is rewritten to a pod, and the packet is routed through `node`. A pod that is
    /// on the network itself is its own node. `id` tells it from others that have had its address.
    Pod { address: SocketAddr, node: IpAddr, id: u64 },
}

impl Backend {
    /// Returns the address that the kernel sends the packet towards.
    pub fn next_hop(self) -> IpAddr {
        match self {
            Self::Dnat(destination) => destination.ip(),
            Self::Routed { node } | Self::Pod { node, .. } => node,
        }
    }

    /// Returns the pod's address and its node, if only a route through that node leads to it.
    pub fn behind_node(self) -> Option<(IpAddr, IpAddr)> {
        match self {
            Self::Pod { address, node, .. } if address.ip() != node => Some((address.ip(), node)),
            Self::Pod { .. } | Self::Dnat(_) | Self::Routed { .. } => None,
        }
    }

    /// Returns where a probe can find out whether this backend works, given its port's NodePort.
    pub fn probed_at(self, node_port: Option<u16>) -> Option<SocketAddr> {
        match self {
            Self::Dnat(destination) => Some(destination),
            Self::Routed { node } => Some(SocketAddr::new(node, node_port?)),
            Self::Pod { .. } => None,
        }
    }

    /// Returns the backend as `kindlb status` and the comments on the rules show it.
    pub fn shown_as(self, front: &Front) -> SocketAddr {
        match self {
            Self::Dnat(address) | Self::Pod { address, .. } => address,
            Self::Routed { node } => SocketAddr::new(node, front.port.number),
        }
    }
}

/// What becomes of a frontend's new connections. A list of backends is sorted and never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    /// Each connection goes to one of these.
    Backends(Vec<Backend>),
    /// These backends are not ready for it yet. A SYN is dropped, so that its client sends it
    /// again, and a datagram is refused.
    Held(Vec<Backend>),
    Refused,
}

impl Target {
    /// Sends connections to `backends`, or refuses them if there is none.
    pub fn to(backends: impl IntoIterator<Item = Backend>) -> Self {
        let mut backends = Vec::from_iter(backends);
        backends.sort();
        backends.dedup();
        if backends.is_empty() { Self::Refused } else { Self::Backends(backends) }
    }

    /// Returns the backends that have been chosen, whether or not they are held.
    pub fn backends(&self) -> &[Backend] {
        match self {
            Self::Backends(backends) | Self::Held(backends) => backends,
            Self::Refused => &[],
        }
    }

    /// Returns the backends that new connections go to right now.
    pub fn open_backends(&self) -> &[Backend] {
        match self {
            Self::Backends(backends) => backends,
            Self::Held(_) | Self::Refused => &[],
        }
    }

    pub fn hold(&mut self) {
        if let Self::Backends(backends) = self {
            *self = Self::Held(std::mem::take(backends));
        }
    }

    pub fn retain(&mut self, keep: impl FnMut(&Backend) -> bool) {
        if let Self::Backends(backends) | Self::Held(backends) = self {
            backends.retain(keep);
            if backends.is_empty() {
                *self = Self::Refused;
            }
        }
    }
}

/// Which routes a frontend's connections depend on, beyond the kernel's ordinary ones. This is
/// separate from its target, because connections that are open still need their routes when their
/// backend has gone, or the Service has changed its mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Routing {
    /// The address can be routed to each node, which [`Backend::Routed`] requires.
    pub to_nodes: bool,
    /// Pods can be routed to through their nodes, which [`Backend::Pod`] requires.
    pub to_pods: bool,
}

impl Routing {
    pub const ORDINARY: Self = Self { to_nodes: false, to_pods: false };
    pub const TO_NODES: Self = Self { to_nodes: true, to_pods: false };
    pub const TO_PODS: Self = Self { to_nodes: false, to_pods: true };

    pub fn and(self, other: Self) -> Self {
        Self { to_nodes: self.to_nodes || other.to_nodes, to_pods: self.to_pods || other.to_pods }
    }
}

/// How a frontend's connections are shared out. With no weights, its backends share them evenly.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Weights {
    pub of: BTreeMap<Backend, u32>,
    /// This share goes to no backend.
    pub refused: u32,
}

/// What comes between a frontend's new connections and its backends. The kernel ends by its own clock
/// whatever has an end here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interception {
    /// The backends expect a header that only a relay adds, so without one connections are held.
    pub needs_relay: bool,
    /// The socket of the relay in this process.
    pub relay: Option<SocketAddr>,
    pub relay_until: Option<Instant>,
    pub reset: Option<(Share, Instant)>,
    /// Only the connections for which this backend is picked are meant.
    pub only: Option<Backend>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frontend {
    /// The owner [as it is stored](Owner::as_stored). One owner has at most one address per family.
    pub owner: Owner,
    pub target: Target,
    pub weights: Weights,
    pub routing: Routing,
    pub sources: Sources,
    /// A client keeps its backend until it has been idle for this many seconds.
    pub affinity: Option<u32>,
    /// Clients on the network should not be masqueraded, wherever the forwarder can do without that.
    pub keeps_clients: bool,
    pub interception: Option<Box<Interception>>,
}

impl Frontend {
    /// Makes a frontend that is open to all, and rewrites the destination to one of `destinations`.
    pub fn plain(owner: &Owner, destinations: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self {
            owner: owner.as_stored(),
            target: Target::to(destinations.into_iter().map(Backend::Dnat)),
            weights: Weights::default(),
            routing: Routing::ORDINARY,
            sources: Sources::Anyone,
            affinity: None,
            keeps_clients: false,
            interception: None,
        }
    }

    pub fn backends(&self) -> &[Backend] {
        self.target.backends()
    }

    pub fn needs_relay(&self) -> bool {
        self.interception.as_ref().is_some_and(|own| own.needs_relay)
    }

    /// Returns the TCP socket of kindlb's own process to which it leads, if it may be one.
    pub fn process_socket(&self, protocol: Protocol) -> Option<SocketAddr> {
        if protocol != Protocol::Tcp {
            return None;
        }
        if let Some(relay) = self.interception.as_ref().and_then(|own| own.relay) {
            return Some(relay);
        }
        let Owner { kind, object, .. } = &self.owner;
        let is_dns = *kind == OwnerKind::System && &*object.name == DNS_PURPOSE;
        match self.backends() {
            [Backend::Dnat(socket)] if kind.uses_proxy() || is_dns => Some(*socket),
            _ => None,
        }
    }

    /// Tells whether anyone on the network could connect to its backends without it.
    pub fn can_be_bypassed(&self) -> bool {
        self.backends().iter().all(|backend| matches!(backend, Backend::Dnat(_)))
    }
}

impl Interception {
    /// Returns that of a frontend whose backends expect the PROXY protocol, before it has a relay.
    pub fn awaiting_relay() -> Box<Self> {
        Box::new(Self { needs_relay: true, ..Self::default() })
    }
}

/// What a forwarder has counted for one frontend. kindlb's probes are left out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    /// These new connections have passed the source ranges, and were then served or refused.
    pub admitted: u64,
    pub served: u64,
    pub refused: u64,
    /// These attempts have failed the source ranges.
    pub denied: u64,
    /// This includes the connections to backends that have left.
    pub open: u64,
    /// There is one for each of the frontend's backends, in their order.
    pub backends: Vec<BackendTraffic>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BackendTraffic {
    pub connections: u64,
    pub open: u64,
}
