//! What a fault comes to in a kernel, in a relay and in the proxy.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::fault::{ErrorShare, Rate, Share};
use super::frontend::Front;
use super::owner::Owner;

/// Drops packets of the connections to some fronts, in both directions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PacketFault {
    pub id: u64,
    /// Each comes with the address of the one pod that is meant, if not all are.
    pub fronts: Vec<(Front, Option<IpAddr>)>,
    pub loss: Option<Share>,
    /// All fronts share this, once for each direction.
    pub rate: Option<Rate>,
    pub until: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delay {
    pub time: Duration,
    /// This is at most `time`.
    pub jitter: Duration,
    pub until: Instant,
}

impl Delay {
    /// Returns the delay for one round trip.
    pub fn draw(&self, now: Instant) -> Duration {
        if now >= self.until {
            return Duration::ZERO;
        }
        self.time.saturating_sub(self.jitter) + self.jitter.mul_f64(2.0 * fastrand::f64())
    }
}

/// What the proxy does to the requests and the TLS streams of a Gateway, a route or an Ingress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestFault {
    pub id: u64,
    /// The balancers that it is for.
    pub owners: Vec<Owner>,
    /// This is written `KIND NAMESPACE/NAME`, and is `None` for every rule.
    pub route: Option<Arc<str>>,
    pub port: Option<u16>,
    /// The private frontends of the one pod that is meant, if not all are.
    pub pod: Option<Vec<Front>>,
    pub delay: Option<Delay>,
    pub status: Option<ErrorShare>,
    /// This and `is_blackhole` are set only where no kernel stands between the client and the proxy.
    pub reset: Option<Share>,
    pub is_blackhole: bool,
    pub until: Instant,
}

/// The version of the PROXY protocol, whose header tells a pod the client's address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyProtocol {
    V1,
    V2,
}

/// What a relay between a front and its backends is there for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Detour {
    pub front: Front,
    pub header: Option<ProxyProtocol>,
    pub delay: Option<Delay>,
}

/// One socket of such a relay. The system picks its port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RelaySocket {
    pub front: Front,
    pub address: IpAddr,
}

impl RelaySocket {
    /// Returns the one to which this machine's tunnels and host ports hand their clients.
    pub fn local(front: Front) -> Self {
        Self { front, address: Ipv4Addr::LOCALHOST.into() }
    }
}
