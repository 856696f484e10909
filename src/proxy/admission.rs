//! Who may connect to a socket of the proxy.
//!
//! The engine's firewall isolates Services from other networks in the `forward` chain. Packets to the
//! proxy are delivered locally and bypass that chain, so the proxy checks for itself.

use std::io;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::os;

/// Admits this machine, and the network that the socket's address is on.
pub struct Admission {
    network: IpNet,
}

impl Admission {
    pub fn for_socket(address: IpAddr) -> io::Result<Self> {
        // No network lies behind loopback, so the interfaces need not be listed.
        let all = if address.is_loopback() { Vec::new() } else { os::local_addresses()? };
        let own = all.into_iter().find(|own| own.address == address);
        Ok(Self { network: own.map_or(address.into(), |own| own.network) })
    }

    pub fn admits(&self, client: IpAddr) -> bool {
        self.network.contains(&client) || client.is_loopback() || os::is_own_address(client)
    }
}
