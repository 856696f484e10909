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
        let targets = shell.host_addresses().await.unwrap_or_default().into_iter();
        connectivity.listen_addresses = targets
            .map(|target| ListenAddress { target, listen: Family::of(target).loopback() })
            .collect();
    }
    connectivity
}

/// The link has listeners in the container, which hand their connections to the proxy.
pub fn over_link(network: &Network) -> ProxyConnectivity {
    let listen_addresses = network.subnets.iter().map(Subnet::family).map(|family| ListenAddress {
        target: LinkEnd::Forwarder.address(family),
        listen: family.loopback(),
    });
    ProxyConnectivity {
        listen_addresses: listen_addresses.collect(),
        is_direct: true,
        ..ProxyConnectivity::default()
    }
}
