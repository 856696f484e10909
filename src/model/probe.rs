//! The questions that a plan asks about the network, and their answers.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{OrdMap, ProxyState};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Probe {
    /// Does `GET /healthz` answer 200?
    Health(SocketAddr),
    /// Does the port accept TCP connections? It starts to count as up once it has accepted so many in a row.
    Accepts(SocketAddr, u8),
}

/// How often a probe is repeated, for as long as the plan asks for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cadence {
    EverySecond,
    /// It shares a budget with the probes of all other balancers.
    Paced {
        /// This changes with anything that may change the answer, which is then checked again soon.
        revision: u64,
        /// While all is well, two attempts are at least this far apart.
        shortest_pause: Duration,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProbeResult {
    Up,
    Down,
    /// The node is there, and nothing listens on the port.
    Refused,
}

impl ProbeResult {
    /// Says what was observed, as the end of a sentence about a TCP port.
    pub fn words(self) -> &'static str {
        match self {
            Self::Up => "accepts connections",
            Self::Down => "does not answer",
            Self::Refused => "refuses connections",
        }
    }
}

/// A name's addresses, or why it has none.
pub type DnsAnswer = Result<Vec<IpAddr>, String>;

/// What probes, DNS and the proxy have said so far. Whatever is missing has not been answered yet.
#[derive(Clone, Debug, Default)]
pub struct Observations {
    pub probes: OrdMap<Probe, ProbeResult>,
    pub names: OrdMap<String, DnsAnswer>,
    pub proxy: ProxyState,
    /// The addresses of this machine. They are listed only while some cluster has a Gateway.
    pub machine: Vec<IpAddr>,
}
