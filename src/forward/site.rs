//! The links of a kernel, and the frontends that each of them serves.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use crate::model::{Family, Feature, Frontends, PacketFault, Routing, Subnet, octets};

/// The interface of a container that is on a single network.
pub const CONTAINER_INTERFACE: &str = "eth0";

/// How a kernel stands to the addresses that it serves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// The forwarder owns the bridge and is the nodes' gateway, so replies pass through it by themselves.
    #[default]
    Bridge,
    /// The forwarder is one more container on the network.
    Container,
    /// A container that passes its published ports on to the forwarder.
    Portmap,
    /// The addresses are loopback aliases, redirected to local relays.
    Loopback,
}

/// One link of a kernel, and what lives on it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Site {
    pub role: Role,
    pub interface: String,
    pub subnets: Vec<Subnet>,
    /// This kernel's own addresses on the link.
    pub own: Vec<IpAddr>,
    /// The address of every node, with the name of its cluster.
    pub nodes: BTreeMap<IpAddr, String>,
    /// The marks that lead to each node's pods. [`PodRoutes`](super::PodRoutes) fills them in.
    pub pod_marks: BTreeMap<IpAddr, Mark>,
    /// The kernel cannot take a neighbour's replies off the bridge, so no neighbour keeps its address.
    pub must_masquerade: bool,
    /// Clients that checked the source ranges themselves.
    pub relays: Vec<IpAddr>,
    /// Further addresses of the user's machine, which source ranges treat as the gateway.
    pub machine: Vec<IpAddr>,
    /// This machine may have a [link](crate::model::LinkEnd) to it, now or later.
    pub takes_link: bool,
    /// Bridges on which this kernel must leave ARP for its aliases to the forwarder container.
    pub hidden_from: Vec<String>,
    /// Where neighbours reach the proxy, if they are sent to its network namespace on the link.
    pub proxy_namespace: Vec<IpAddr>,
    pub faults: Vec<PacketFault>,
    /// The addresses that are reserved for us, each with the ID of its container. That announces the address
    /// as its own when it starts, so we announce it again.
    pub reserved: BTreeMap<IpAddr, String>,
}

/// The top byte of the conntrack and packet marks. kube-proxy and WireGuard use the low 16 bits,
/// Tailscale the third byte and Docker none.
pub const MARK_MASK: u32 = 0xff00_0000;

/// A value of that byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mark(pub u8);

impl Mark {
    const LAST_NODE: u8 = 253;
    pub const REFUSED: Self = Self(254);
    pub const DENIED: Self = Self(255);
    /// Only ever a packet mark. It tells the bridge that the client has kept its source address.
    pub const KEPT: Self = Self(255);
    /// Only ever a packet mark. A fault has picked the packet to be lost.
    pub const LOST: Self = Self(254);

    /// Returns the marks that a node may have.
    pub(super) fn for_nodes() -> BTreeSet<Self> {
        (1..=Self::LAST_NODE).map(Self).collect()
    }

    /// Takes the last byte of the node's address out of `free`, or else the highest mark there.
    pub(super) fn take(free: &mut BTreeSet<Self>, node: IpAddr) -> Option<Self> {
        let own = octets(node).last().and_then(|byte| free.take(&Self(*byte)));
        own.or_else(|| free.pop_last())
    }

    pub(super) fn of_bits(bits: u32) -> Self {
        Self(bits.to_be_bytes()[0])
    }

    pub fn bits(self) -> u32 {
        u32::from(self.0) << 24
    }
}

impl Site {
    pub fn new(role: Role, interface: &str, subnets: Vec<Subnet>, own: Vec<IpAddr>) -> Self {
        Self { role, interface: interface.to_owned(), subnets, own, ..Self::default() }
    }

    pub fn subnets_of(&self, family: Family) -> impl Iterator<Item = &Subnet> {
        self.subnets.iter().filter(move |subnet| subnet.family() == family)
    }

    /// Returns the marks for passthrough. A node's is the last byte of its address wherever that is
    /// free. It therefore outlives a restart and other nodes' coming and going with nothing stored.
    pub fn marks(&self) -> BTreeMap<IpAddr, Mark> {
        passthrough_marks(&self.nodes)
    }
}

pub fn passthrough_marks(nodes: &BTreeMap<IpAddr, String>) -> BTreeMap<IpAddr, Mark> {
    let mut marks = BTreeMap::new();
    for family in Family::BOTH {
        let mut free = Mark::for_nodes();
        for node in nodes.keys().filter(|node| family.holds(**node)) {
            marks.extend(Mark::take(&mut free, *node).map(|mark| (*node, mark)));
        }
    }
    marks
}

/// A site with the frontends that it serves.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Segment {
    pub site: Site,
    pub frontends: Frontends,
}

impl Segment {
    pub fn addresses(&self) -> BTreeSet<IpAddr> {
        self.frontends.keys().map(|front| front.address).collect()
    }

    /// Returns the proxy's sockets on this kernel's own addresses.
    pub fn proxy_sockets(&self) -> BTreeSet<SocketAddr> {
        let sockets = self.frontends.proxy_sockets();
        sockets.filter(|socket| self.site.own.contains(&socket.ip())).collect()
    }

    pub fn has_passthrough(&self, family: Family) -> bool {
        self.frontends.have(&Feature::Passthrough(family))
    }

    /// Returns the routes that any of its frontends depends on.
    pub fn routing(&self) -> Routing {
        Routing {
            to_nodes: Family::BOTH.into_iter().any(|family| self.has_passthrough(family)),
            to_pods: self.frontends.have(&Feature::RoutesToPods),
        }
    }

    /// Tells whether some client on the network is to keep its address. A forwarder container is
    /// not on the way of their replies, and cannot get there.
    pub fn keeps_clients(&self) -> bool {
        self.site.role == Role::Bridge
            && !self.site.must_masquerade
            && self.frontends.keeping_clients().next().is_some()
    }
}

/// What a bridge's settings depend on.
#[derive(Debug, PartialEq, Eq)]
pub enum LinkNeeds {
    Forwarding { ipv6: bool, routing: Routing, keeps_clients: bool },
    HidingAliases,
}

pub fn link_needs(segments: &[Segment]) -> BTreeMap<&str, LinkNeeds> {
    let hiding = segments.iter().flat_map(|segment| &segment.site.hidden_from);
    let mut needs: BTreeMap<_, _> =
        hiding.map(|bridge| (bridge.as_str(), LinkNeeds::HidingAliases)).collect();
    for segment in segments.iter().filter(|segment| segment.site.role == Role::Bridge) {
        let forwarding = LinkNeeds::Forwarding {
            ipv6: segment.frontends.have(&Feature::Family(Family::V6)),
            routing: segment.routing(),
            keeps_clients: segment.keeps_clients(),
        };
        needs.insert(&segment.site.interface, forwarding);
    }
    needs
}
