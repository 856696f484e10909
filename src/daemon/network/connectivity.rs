//! Finds how a forwarder container and the proxy reach each other.

use crate::forward::container::Shell;
use crate::model::{Access, Family, ListenAddress, Network, ProxyConnectivity};
use crate::os;

/// The proxy listens only on the network itself, or on loopback for the runtime to relay to, and so never on the LAN.
pub async fn find(shell: Shell, network: Network, access: Access) -> ProxyConnectivity {
    let subnets = network.subnets.iter();
    let mut connectivity = ProxyConnectivity::on_link(subnets.filter_map(|subnet| {
        os::source_towards(subnet.gateway).filter(|own| subnet.contains(*own))
    }));
    connectivity.is_direct = access == Access::Direct;
    if connectivity.listen_addresses.is_empty() {
        connectivity.uses_slots = !connectivity.is_direct;
        let targets = shell.host_addresses().await.unwrap_or_default().into_iter();
        connectivity.listen_addresses = targets
            .map(|target| ListenAddress { target, listen: Family::of(target).loopback() })
            .collect();
    }
    connectivity
}
