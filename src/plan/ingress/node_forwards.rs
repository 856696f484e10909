//! kind's guide had `extraPortMappings` publish a node's ports 80 and 443, for ingress-nginx to listen on.

use ipnet::IpNet;

use super::member::{HTTP, HTTPS};
use crate::model::{Cluster, Family, Network, NodeForward, Owner};
use crate::plan::output::ClusterPlan;

/// Returns the ports of the cluster's nodes that are to lead to its Ingresses.
pub fn node_forwards(cluster: &Cluster, network: &Network, plan: &ClusterPlan) -> Vec<NodeForward> {
    let owner = Owner::of_all_ingresses(&cluster.name);
    let Some((balancer, proxied)) = plan.balancer(&owner).zip(plan.proxied.get(&owner)) else {
        return Vec::new();
    };
    let mut forwards = Vec::new();
    for node in cluster.nodes.iter().filter(|node| node.is_running()) {
        let ports = Vec::from_iter(
            [HTTP, HTTPS].into_iter().filter(|port| node.published_ports.contains(port)),
        );
        for &target in balancer.addresses.iter().filter(|_| !ports.is_empty()) {
            let family = Family::of(target);
            let subnet = network.subnets.iter().find(|subnet| subnet.family() == family);
            let Some((address, subnet)) = family.pick(&node.addresses).zip(subnet) else {
                continue;
            };
            // The proxy sees the node as the client, so a client on the LAN could pass a source range as that.
            let anyone = IpNet::new_assert(family.unspecified(), 0);
            let clients = if proxied.must_see_lan_clients { subnet.prefix } else { anyone };
            let (container, name) = (node.id.clone(), node.name.clone());
            forwards.push(NodeForward {
                container,
                node: name,
                address,
                ports: ports.clone(),
                target,
                clients,
            });
        }
    }
    forwards
}
