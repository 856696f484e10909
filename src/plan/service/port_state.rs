//! What the probes have shown of a Service's ports.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use crate::model::ProbeResult;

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

/// What the TCP ports of one address have shown of each node. UDP and SCTP ports follow this.
#[derive(Default)]
pub struct TcpEvidence {
    /// The nodes that answer on a port that has no endpoints.
    pub without_endpoints: BTreeSet<IpAddr>,
    pub answering: BTreeSet<IpAddr>,
    pub silent: BTreeSet<IpAddr>,
}
