//! The questions that a plan asks about the network, and their answers.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::{ActiveFault, Front, OrdMap, Problem, ProxyState, RelaySocket};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Probe {
    /// Does `GET /healthz` answer 200?
    Health(SocketAddr),
    /// Does the port accept TCP connections?
    Accepts(SocketAddr),
    /// Has the port accepted so many connections in a row yet? Once it has, the probe ends.
    AcceptsInARow(SocketAddr, usize),
    /// Does the port accept connections from the node with this address?
    FromNode(IpAddr, SocketAddr),
    /// Does a front whose backends answer also accept a client's connection from there? Where no
    /// probe can be sent, it is taken to.
    Path(Vantage, SocketAddr),
}

/// Where a client is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Vantage {
    Machine,
    /// This machine, where the front is a tunnel's listener on an alias of its own.
    Tunnel,
    /// The node with this address, which stands for the pods and containers on the kind network.
    Node(IpAddr),
}

/// The probes of one NodePort take turns, because any one of them shows whether the pods answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Turn {
    pub position: u16,
    pub among: u16,
}

impl Turn {
    pub const ALONE: Self = Self { position: 0, among: 1 };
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
        turn: Turn,
        /// The probes of one app share this. When one fails, the others run at once, so that the hop
        /// that is blamed is the one furthest back.
        team: u64,
    },
}

impl Cadence {
    pub fn paced(revision: u64, team: u64) -> Self {
        Self::Paced { revision, shortest_pause: Duration::ZERO, turn: Turn::ALONE, team }
    }

    pub fn in_turn(mut self, position: usize, among: usize) -> Self {
        if let Self::Paced { turn, .. } = &mut self {
            *turn = Turn { position: position as u16, among: among as u16 };
        }
        self
    }

    pub fn team(self) -> Option<u64> {
        if let Self::Paced { team, .. } = self { Some(team) } else { None }
    }

    pub fn shortest_pause(self) -> Duration {
        if let Self::Paced { shortest_pause, .. } = self { shortest_pause } else { Duration::ZERO }
    }

    pub fn turn(self) -> Turn {
        if let Self::Paced { turn, .. } = self { turn } else { Turn::ALONE }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProbeResult {
    Up,
    /// It accepts some connections and not others, as a NodePort does with one bad pod behind it.
    Lossy,
    Down,
    /// The node is there, and nothing listens on the port.
    Refused,
}

impl ProbeResult {
    /// Says what was observed, as the end of a sentence about a TCP port.
    pub fn words(self) -> &'static str {
        match self {
            Self::Up => "accepts connections",
            Self::Lossy => "accepts only some connections",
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
    /// The port of each relay's socket, or why it has none. A relay opens once it can reach the backends.
    pub relays: OrdMap<RelaySocket, Result<u16, String>>,
    /// The fronts whose relay has a connection.
    pub busy_relays: BTreeSet<Front>,
    /// The oldest comes first.
    pub faults: Vec<ActiveFault>,
    /// The private frontends to which the proxy has no way, for want of a slot that works.
    pub slot_problems: OrdMap<Front, Problem>,
    /// The addresses of this machine. They are listed only while some cluster has a Gateway or an Ingress.
    pub machine: Vec<IpAddr>,
}
