//! One port of a Service on one address, while it is being planned.

use std::net::{IpAddr, SocketAddr};

use crate::model::{
    Backend, Cadence, Endpoint, Front, Frontend, Policy, ProbeResult, Protocol, Routing,
    ServicePort, Sources,
};

pub struct PortPlan<'a> {
    pub front: Front,
    pub spec: &'a ServicePort,
    pub policy: Policy,
    pub cadence: Cadence,
    /// The source ranges of its family.
    pub sources: Sources,
    pub endpoints: Vec<&'a Endpoint>,
    /// Its frontend in the last plan, even if the address has changed since.
    pub earlier: Option<&'a Frontend>,
    /// The backends of `earlier`, unless they are warming up and so have served nothing yet.
    pub serving: &'a [Backend],

    // The Service's mode decides the rest.
    pub routing: Routing,
    pub backends: Vec<Backend>,
    pub state: PortState,
    /// This is `None` where a first endpoint is not waited for: for datagrams, which cannot wait, in
    /// pod mode, and while the Service's slices are on their way.
    pub warmup: Option<Warmup>,
    /// Under passthrough, the address has answered through every node.
    pub is_proven: bool,
}

/// What decides whether a TCP port waits for kube-proxy to learn of its first endpoint.
pub enum Warmup {
    NoEndpoint,
    Ready {
        /// The NodePorts of the endpoints' nodes.
        node_ports: Vec<Backend>,
        /// The port was added to an address that is already published, so no status could wait for it.
        is_added: bool,
    },
}

impl<'a> PortPlan<'a> {
    pub fn is_tcp(&self) -> bool {
        self.front.port.protocol == Protocol::Tcp
    }

    /// Something that answers on the NodePort without an endpoint counts as one.
    pub fn has_ready_endpoint(&self) -> bool {
        self.state != PortState::NoEndpoint
    }

    pub fn earlier_backends(&self) -> &'a [Backend] {
        self.earlier.map_or(&[], Frontend::backends)
    }

    pub fn node_ports(&self, nodes: impl IntoIterator<Item = IpAddr>) -> Vec<Backend> {
        let Some(node_port) = self.spec.node_port else { return Vec::new() };
        nodes.into_iter().map(|node| Backend::Dnat(SocketAddr::new(node, node_port))).collect()
    }

    /// A node whose probe has not answered yet counts only if it serves already, so that a restart
    /// drops no backend and a new node gets no traffic too early.
    pub fn is_up(&self, outcome: Option<ProbeResult>, node: IpAddr) -> bool {
        match outcome {
            Some(outcome) => outcome == ProbeResult::Up,
            None => self.serving.iter().any(|backend| backend.next_hop() == node),
        }
    }
}

/// The health of one front. Each string says what was observed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PortState {
    /// A backend accepts connections.
    Open,
    /// It has backends, and no probe can tell more, as for UDP.
    Unchecked,
    /// No backend has accepted a connection, and not all have failed yet.
    Pending(String),
    Failing(String),
    NoEndpoint,
}

impl PortState {
    /// `target` stands for all of the port's backends.
    pub fn of_probe(target: SocketAddr, outcome: Option<ProbeResult>) -> Self {
        match outcome {
            Some(ProbeResult::Up) => Self::Open,
            Some(failure) => Self::Failing(format!("{target} {}", failure.words())),
            None => Self::Pending(format!("{target} has not accepted a connection yet")),
        }
    }

    pub fn why_closed(&self) -> Option<&str> {
        match self {
            Self::Open | Self::Unchecked => None,
            Self::Pending(observed) | Self::Failing(observed) => Some(observed),
            Self::NoEndpoint => Some("no ready endpoint has this port"),
        }
    }
}
