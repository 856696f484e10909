//! How this machine reaches an address: the forwarder, the access, and the local listeners.

use std::net::{IpAddr, SocketAddr};

use clap::ValueEnum;
use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::{Detour, Family, Front, Owner, Port, Sources};

/// Whose kernel holds a network's addresses and rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ForwarderKind {
    /// This machine's kernel: the fastest, and needs Linux and root
    Host,
    /// A small container: works on every engine, and needs no root
    Container,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, ValueEnum)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Access {
    /// Straight to the address, as with Docker Engine on Linux or OrbStack
    Direct,
    /// The same address, relayed by kindlb, as Docker Desktop requires; needs root
    Tunnel,
    /// A port of 127.0.0.1 in place of the address; needs no root
    Portmap,
}

/// A container port, and where the engine publishes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portmap {
    pub inside: Port,
    pub outside: SocketAddr,
}

/// A container port to publish on this family's loopback address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortmapRequest {
    pub inside: Port,
    pub family: Family,
    /// `None` leaves the choice to the engine.
    pub outside: Option<u16>,
}

/// The ports that the engine publishes for a node, in one family. They lead on to the Ingresses.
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

/// A socket that kindlb is to listen on, and relay from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListenerSpec {
    pub owner: Owner,
    pub kind: ListenerKind,
    pub front: Front,
    pub relay: RelayConfig,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListenerKind {
    /// It listens on the balancer's own address, which becomes a loopback alias.
    Alias,
    /// It listens on a fixed port of `--listen-address`.
    HostPort,
}

/// Where a relay leads, and whom it lets in.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RelayConfig {
    /// Without any, a tunnel refuses connections.
    pub upstreams: Vec<SocketAddr>,
    /// Whether clients on this machine are admitted, whichever of its addresses they use.
    pub this_machine: bool,
    pub others: Sources,
    /// This is `None` for a tunnel and a host port, which only pass bytes on.
    pub detour: Option<Detour>,
}
