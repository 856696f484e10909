//! Finds how a forwarder container and the proxy reach each other.

use std::sync::Arc;

use super::context::{local_bridge, takes_link};
use crate::forward::container::Shell;
use crate::model::{
    Access, EngineInfo, Family, LinkEnd, ListenAddress, Network, ProxyConnectivity, Subnet,
};
use crate::os;

/// The proxy listens only on the network itself, or on loopback for the runtime to relay to, and so never on the LAN.
pub async fn find(
    shell: Shell,
    network: Network,
    access: Access,
    engine: Arc<EngineInfo>,
) -> ProxyConnectivity {
    // Otherwise an address of ours in the subnet is on another network, such as another engine's.
    let may_be_on_link = access == Access::Direct
        || engine.own_container.is_some()
        || local_bridge(&network, &engine).is_some();
    let subnets = network.subnets.iter().filter(|_| may_be_on_link);
    let mut connectivity = ProxyConnectivity::on_link(subnets.filter_map(|subnet| {
        os::source_towards(subnet.gateway).filter(|own| subnet.contains(*own))
    }));
    connectivity.is_direct = access == Access::Direct;
    if connectivity.listen_addresses.is_empty() {
        connectivity.uses_slots = !connectivity.is_direct;
        connectivity.is_rootless = takes_link(&engine);
        connectivity.machine = shell.host_addresses().await.unwrap_or_default();
        connectivity.listen_addresses = (connectivity.machine.iter())
            .map(|&target| ListenAddress { target, listen: Family::of(target).loopback() })
            .collect();
    } else if engine.own_container.is_some() {
        let named = shell.host_addresses().await.ok().filter(|named| !named.is_empty());
        connectivity.machine = named.unwrap_or_else(|| network.gateways().collect());
    }
    connectivity
}

/// The link has listeners in the container, which hand their connections to the proxy.
pub async fn over_link(shell: Shell, network: Network) -> ProxyConnectivity {
    let listen_addresses = network.subnets.iter().map(Subnet::family).map(|family| ListenAddress {
        target: LinkEnd::Forwarder.address(family),
        listen: family.loopback(),
    });
    ProxyConnectivity {
        listen_addresses: listen_addresses.collect(),
        machine: shell.host_addresses().await.unwrap_or_default(),
        is_direct: true,
        ..ProxyConnectivity::default()
    }
}
