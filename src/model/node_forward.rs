//! Ports of a node that lead on to the Ingresses.

use std::net::IpAddr;

use ipnet::IpNet;

/// The ports that the engine publishes for a node, in one family.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeForward {
    /// The ID and the name of the node's container.
    pub container: String,
    pub node: String,
    pub address: IpAddr,
    pub ports: Vec<u16>,
    /// Connections go to the same port of this address.
    pub target: IpAddr,
    /// Only these clients are forwarded.
    pub clients: IpNet,
}
