//! How the proxy in this process is joined to a network.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::{Family, Front, OrdMap, Owner};

/// How packets get from a network to the proxy, and from the proxy to the network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ProxyConnectivity {
    /// There is at most one for each family.
    pub listen_addresses: Vec<ListenAddress>,
    /// The addresses at which a container reaches the machine that the user sits at.
    pub machine: Vec<IpAddr>,
    /// This machine's own connections to an address go through the forwarder.
    pub is_direct: bool,
    /// The proxy has no route to the network, so it reaches each pod through a slot.
    pub uses_slots: bool,
    /// The engine is rootless, and by default keeps its containers from this machine's loopback.
    pub is_rootless: bool,
}

/// An address on which the proxy listens for a forwarder's connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ListenAddress {
    /// The forwarder sends to this address.
    pub target: IpAddr,
    /// The connection arrives at this address of ours.
    pub listen: IpAddr,
}

impl ProxyConnectivity {
    /// Describes a process that has these addresses on the network itself.
    pub fn on_link(own: impl IntoIterator<Item = IpAddr>) -> Self {
        let machine = Vec::from_iter(own);
        let listen_addresses =
            machine.iter().map(|&own| ListenAddress { target: own, listen: own }).collect();
        Self { listen_addresses, machine, is_direct: true, ..Self::default() }
    }

    pub fn listen_address(&self, family: Family) -> Option<&ListenAddress> {
        self.listen_addresses.iter().find(|listen_address| family.holds(listen_address.target))
    }

    /// Says why the forwarder cannot lead a connection of this family to this process, if that is known.
    pub fn why_unreachable(&self, family: Family) -> Option<String> {
        if self.is_rootless {
            return Some(
                "a rootless engine keeps them from this machine's loopback, where kindlb listens; \
                 run kindlb with sudo and no --access, which links it to the engine"
                    .to_owned(),
            );
        }
        let lacks_address = self.listen_address(family).is_none();
        lacks_address.then(|| format!("the forwarder has no {family} address for this machine"))
    }

    /// Tells whether nobody at all could reach the proxy in this family, though they can in the other.
    pub fn rules_out(&self, family: Family) -> bool {
        self.is_direct && !self.listen_addresses.is_empty() && self.listen_address(family).is_none()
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
