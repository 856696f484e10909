//! What the container engine has: kind clusters, their nodes and networks, and the engine itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;
use itertools::Itertools;

use super::text::join;
use super::{ClusterFilter, Failure, Subnet};

/// The port on which a control plane node runs the API server.
pub const API_PORT: u16 = 6443;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub clusters: BTreeMap<String, Cluster>,
    pub networks: BTreeMap<String, Network>,
    /// The choice of clusters that it was made with.
    pub filter: ClusterFilter,
    /// The clusters that the filter leaves out.
    pub ignored: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cluster {
    pub name: String,
    /// This is the ID of one of its containers, because names are reused.
    pub id: String,
    pub network: String,
    /// The nodes are sorted by name.
    pub nodes: Vec<Container>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Container {
    pub name: String,
    pub id: String,
    pub image: String,
    pub role: NodeRole,
    pub state: ContainerState,
    /// The container's addresses on the cluster's network.
    pub addresses: Vec<IpAddr>,
    /// The addresses that it had when it was last seen running, if it is stopped now.
    pub former_addresses: Vec<IpAddr>,
    /// Where the engine publishes its API server port.
    pub published_api: Option<SocketAddr>,
    /// Its TCP ports that the engine publishes, as for kind's `extraPortMappings`.
    pub published_ports: BTreeSet<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeRole {
    ControlPlane,
    #[default]
    Worker,
    /// This is the proxy in front of several control planes, which is no Kubernetes node.
    ApiBalancer,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ContainerState {
    #[default]
    Running,
    Paused,
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    pub name: String,
    pub id: String,
    pub subnets: Vec<Subnet>,
    /// The container that holds each address.
    pub occupants: BTreeMap<IpAddr, String>,
    /// The addresses that `--aux-address` has set aside.
    pub auxiliary: BTreeSet<IpAddr>,
    /// This machine's own networks that lie inside a subnet, each with its interface. An alias there
    /// would hide a real host.
    pub overlaps: BTreeMap<IpNet, String>,
    /// The IPv4 range from which the engine gives containers their addresses.
    pub dynamic_range: Option<IpNet>,
    /// What Docker calls its bridge. Other engines are told by the gateway's address alone.
    pub bridge: String,
}

impl Container {
    pub fn is_running(&self) -> bool {
        self.state == ContainerState::Running
    }

    /// Tells whether it is a Kubernetes node that has not stopped.
    pub fn is_live_node(&self) -> bool {
        self.state != ContainerState::Stopped && self.role != NodeRole::ApiBalancer
    }

    pub fn api_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.iter().map(|address| SocketAddr::new(*address, API_PORT))
    }
}

impl Network {
    pub fn gateways(&self) -> impl Iterator<Item = IpAddr> {
        self.subnets.iter().map(|subnet| subnet.gateway)
    }

    /// Returns the network of this machine that the address lies in, with its interface.
    pub fn overlap_at(&self, address: IpAddr) -> Option<(&IpNet, &String)> {
        self.overlaps.iter().find(|(own, _)| own.contains(&address))
    }

    /// Tells whether the engine has given the address to something, or set it aside.
    pub fn is_taken(&self, address: IpAddr) -> bool {
        self.occupants.contains_key(&address)
            || self.auxiliary.contains(&address)
            || self.gateways().any(|gateway| gateway == address)
    }

    /// Returns how many of the lowest free addresses a new container must leave to the `stopped`
    /// nodes. A node whose address was never seen is assumed to have had one of the lowest.
    pub fn addresses_owed(&self, stopped: &[&Container]) -> usize {
        let Some(range) = self.dynamic_range else { return stopped.len() };
        let mut unknown = stopped.iter().filter(|node| node.former_addresses.is_empty()).count();
        let is_owed = |address: &IpAddr| {
            if stopped.iter().any(|node| node.former_addresses.contains(address)) {
                return true;
            }
            let is_assumed = unknown > 0;
            unknown = unknown.saturating_sub(1);
            is_assumed
        };
        range.hosts().filter(|address| !self.is_taken(*address)).take_while(is_owed).count()
    }
}

impl Cluster {
    pub fn has_running_node(&self) -> bool {
        self.nodes.iter().any(Container::is_running)
    }
}

impl ClusterFilter {
    /// Says why no cluster is served, if there are clusters and the filter leaves them all out.
    pub fn mismatch(&self, inventory: &Inventory) -> Option<Failure> {
        let ignored = &inventory.ignored;
        if self.named.is_empty() || ignored.is_empty() || !inventory.clusters.is_empty() {
            return None;
        }
        let meant = ignored.iter().find(|name| self.names(&format!("kind-{name}")));
        Some(Failure::new(
            format!("no cluster matches {}: this engine has {}", self.flag(), join(ignored, ", ")),
            meant.map_or("name one of them, or create that cluster".to_owned(), |name| {
                self.why_not(name)
            }),
        ))
    }
}

impl Inventory {
    /// A cluster is the same one for as long as any of its containers is, and a stopped node
    /// remembers its addresses.
    pub fn keep_identities(&mut self, earlier: &Self) {
        for (name, cluster) in &mut self.clusters {
            let shares_node = |old: &&Cluster| {
                old.nodes.iter().any(|old| cluster.nodes.iter().any(|node| node.id == old.id))
            };
            let Some(old) = earlier.clusters.get(name).filter(shares_node) else { continue };
            cluster.id.clone_from(&old.id);
            for node in cluster.nodes.iter_mut().filter(|node| node.addresses.is_empty()) {
                if let Some(old) = old.nodes.iter().find(|old| old.id == node.id) {
                    node.former_addresses = [&old.addresses[..], &old.former_addresses].concat();
                }
            }
        }
    }

    pub fn containers_on<'a>(&'a self, network: &'a str) -> impl Iterator<Item = &'a Container> {
        self.clusters
            .values()
            .filter(move |cluster| cluster.network == network)
            .flat_map(|cluster| &cluster.nodes)
    }

    /// Returns the address of each node on the network, with the name of its cluster.
    pub fn node_addresses(&self, network: &str) -> BTreeMap<IpAddr, String> {
        let mut nodes = BTreeMap::new();
        for cluster in self.clusters.values().filter(|cluster| cluster.network == network) {
            let addresses = cluster.nodes.iter().flat_map(|node| &node.addresses);
            nodes.extend(addresses.map(|address| (*address, cluster.name.clone())));
        }
        nodes
    }

    /// Returns the networks that have a node which has not stopped. Only those are served.
    pub fn active_networks(&self) -> impl Iterator<Item = &Network> {
        self.networks.keys().filter_map(|name| self.active_network(name))
    }

    pub fn active_network(&self, name: &str) -> Option<&Network> {
        self.networks.get(name).filter(|_| self.containers_on(name).any(Container::is_live_node))
    }

    /// Returns the image of every node once, starting with those that run on the network.
    pub fn node_images(&self, network: &str) -> Vec<String> {
        let running = self.containers_on(network).filter(|node| node.is_live_node());
        let all = self.clusters.values().flat_map(|cluster| &cluster.nodes);
        let nodes = running.chain(all.filter(|node| node.role != NodeRole::ApiBalancer));
        nodes.map(|node| node.image.clone()).unique().collect()
    }
}

/// What the engine says of itself. It explains and predicts; only probes decide.
#[derive(Debug, Default)]
pub struct EngineInfo {
    /// The address is spelt as `DOCKER_HOST` would spell it.
    pub address: String,
    /// An example is `Docker 28.5.2`.
    pub product: String,
    pub placement: Placement,
    /// The container of this engine that kindlb itself runs in.
    pub own_container: Option<OwnContainer>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Placement {
    #[default]
    Unknown,
    /// The named runtime is in a VM or a user namespace, to which nothing is routed.
    Isolated(&'static str),
    /// The engine is in a VM whose container addresses are usually routed to its host.
    RoutedVm,
}

impl Placement {
    pub const ROOTLESS: Self = Self::Isolated("a rootless engine");
}

#[derive(Debug)]
pub struct OwnContainer {
    pub shares_host_network: bool,
}

impl EngineInfo {
    pub fn is_podman(&self) -> bool {
        self.product.starts_with("Podman")
    }

    /// Returns the host of an engine that is reached over the network.
    pub fn remote_host(&self) -> Option<&str> {
        let (scheme, rest) = self.address.split_once("://")?;
        let host = rest.rsplit_once(':').map_or(rest, |(host, _port)| host);
        let is_local = matches!(scheme, "unix" | "npipe")
            || matches!(host, "localhost" | "127.0.0.1" | "[::1]");
        (!is_local).then_some(host)
    }
}
