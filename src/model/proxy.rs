//! How the proxy in this process is joined to a network.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Family, Front, OrdMap, Owner};

/// How packets get from a network to the proxy, and from the proxy to the network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProxyLegs {
    /// There is at most one for each family.
    pub ways_back: Vec<WayBack>,
    /// This machine's own connections to an address go through the forwarder.
    pub is_direct: bool,
    /// The proxy has no route to the network, so it reaches each pod through a slot.
    pub uses_slots: bool,
}

/// The way from a forwarder to a socket of the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct WayBack {
    /// The forwarder sends to this address.
    pub target: IpAddr,
    /// The connection arrives at this address of ours.
    pub listen: IpAddr,
}

impl ProxyLegs {
    /// Makes the legs of a process that has these addresses on the network itself.
    pub fn on_link(own: impl IntoIterator<Item = IpAddr>) -> Self {
        let ways_back = own.into_iter().map(|own| WayBack { target: own, listen: own }).collect();
        Self { ways_back, is_direct: true, uses_slots: false }
    }

    pub fn way_back(&self, family: Family) -> Option<&WayBack> {
        self.ways_back.iter().find(|way| family.holds(way.target))
    }

    /// Tells whether nobody at all could reach the proxy in this family, though they can in the other.
    pub fn rules_out(&self, family: Family) -> bool {
        self.is_direct && !self.ways_back.is_empty() && self.way_back(family).is_none()
    }
}

/// One of a balancer's ports that the proxy serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProxiedPort {
    pub owner: Owner,
    pub number: u16,
}

/// A socket on which the proxy takes such a port's connections. The system picks its port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProxySocket {
    pub port: ProxiedPort,
    pub address: IpAddr,
}

/// What the proxy has to tell a plan.
#[derive(Clone, Debug, Default)]
pub struct ProxyState {
    /// The port that each socket has got, or why it has none.
    pub sockets: OrdMap<ProxySocket, Result<u16, String>>,
    /// The private frontends to which it has a connection.
    pub connected: BTreeSet<Front>,
}
