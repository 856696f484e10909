//! Which addresses a network has to give.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use derive_more::Display;
use ipnet::IpNet;

use crate::model::text::join;
use crate::model::{Family, Frontends, Network, Subnet, is_on_link};

/// A run of addresses of one family, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, Display)]
#[display("{first}-{last}")]
pub struct Range {
    first: IpAddr,
    last: IpAddr,
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn address(family: Family, number: u128) -> IpAddr {
    family.either(Ipv4Addr::from_bits(number as u32).into(), Ipv6Addr::from_bits(number).into())
}

/// Says what is special about an address that no balancer may have, or forward to.
pub fn special_kind(address: IpAddr) -> Option<&'static str> {
    match address.to_canonical() {
        address if address.is_loopback() => Some("a loopback address"),
        address if address.is_multicast() => Some("a multicast address"),
        IpAddr::V4(address) if address.is_link_local() => Some("a link-local address"),
        IpAddr::V6(address) if address.is_unicast_link_local() => Some("a link-local address"),
        IpAddr::V4(address) if address.is_broadcast() => Some("the broadcast address"),
        IpAddr::V4(address) if address.octets()[0] == 0 => Some("an unspecified address"),
        address if is_on_link(address) => Some("an address of kindlb's own link"),
        address if address.is_unspecified() => Some("an unspecified address"),
        _ => None,
    }
}

impl Range {
    /// The default pool is the top of the subnet, because Docker hands out addresses from the bottom.
    pub fn default_for(subnet: &Subnet) -> Self {
        let total = 1u128 << (subnet.prefix.max_prefix_len() - subnet.prefix.prefix_len()).min(64);
        let size = (total / 16).clamp(64, 4096).min(total / 4).max(2);
        // People put MetalLB pools and fixed addresses in the last /24 of a large subnet.
        let spared = if size == 4096 { 256 } else { 1 };
        let top = number(subnet.prefix.broadcast());
        let below_top = |distance| address(subnet.family(), top.saturating_sub(distance));
        Self { first: below_top(size - 1), last: below_top(spared) }
    }

    /// Returns the default pool or, where a network of this machine covers that, the next such range
    /// below it. Hyper-V takes a random /20 of 172.16.0.0/12.
    fn default_in(network: &Network, subnet: &Subnet) -> Self {
        let top = Self::default_for(subnet);
        let step = number(subnet.prefix.broadcast()) - number(top.first) + 1;
        let lowered = |steps: u128| {
            let lower = |end| address(subnet.family(), number(end).saturating_sub(steps * step));
            Self { first: lower(top.first), last: lower(top.last) }
        };
        let is_covered = |range: &Self| {
            network.overlap_at(range.first).is_some_and(|(own, _)| own.contains(&range.last))
        };
        let above_nodes = |range: &Self| range.first > subnet.prefix.network();
        (0..16).map(lowered).take_while(above_nodes).find(|range| !is_covered(range)).unwrap_or(top)
    }

    pub(super) fn contains(&self, address: IpAddr) -> bool {
        (self.first..=self.last).contains(&address)
    }

    fn overlaps(&self, prefix: &IpNet) -> bool {
        self.first <= prefix.broadcast() && prefix.network() <= self.last
    }

    /// The size is capped, so that sums cannot overflow.
    fn size(&self) -> u128 {
        (number(self.last) - number(self.first)).min(u64::MAX.into()) + 1
    }
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ends = match text.split_once('-') {
            Some((first, last)) => first.trim().parse().ok().zip(last.trim().parse().ok()),
            None => text.trim().parse::<IpNet>().ok().map(|net| (net.network(), net.broadcast())),
        };
        let (first, last): (IpAddr, IpAddr) =
            ends.ok_or("expected a CIDR such as 172.18.200.0/24, or FIRST-LAST")?;
        if Family::of(first) != Family::of(last) || first > last {
            return Err("FIRST and LAST must be of one family, and in order".to_owned());
        }
        match special_kind(first).or(special_kind(last)) {
            Some(kind) => Err(format!("it includes {kind}, which nodes and pods could not reach")),
            None => Ok(Self { first, last }),
        }
    }
}

/// Returns the address that no balancer gets and no tunnel aliases, so that probing it tells whether this
/// machine has a route to the forwarder.
pub fn probe_address(network: &Network) -> Option<IpAddr> {
    let subnet = network.subnets.iter().min_by_key(|subnet| subnet.family())?;
    let pool = Range::default_in(network, subnet);
    let from_the_top = (number(pool.first)..=number(pool.last)).rev();
    let is_free =
        |address: &IpAddr| !network.is_taken(*address) && network.overlap_at(*address).is_none();
    from_the_top.map(|n| address(subnet.family(), n)).find(is_free)
}

/// Yields the addresses that may carry kindlb's own frontends, with the best first. No balancer has the
/// one for probes anyway. The other family takes the highest, which lie above the default pool.
pub fn private_addresses(network: &Network, family: Family) -> impl Iterator<Item = IpAddr> {
    let probe = probe_address(network).filter(|probe| family.holds(*probe));
    let subnet = network.subnets.iter().find(|subnet| subnet.family() == family);
    let highest = subnet.into_iter().flat_map(|own| own.prefix.hosts().rev().skip(1).take(254));
    probe.into_iter().chain(highest.filter(|free| !network.is_taken(*free)))
}

/// Returns the first of [`private_addresses`] that is free. The probe address always is.
pub fn private_address(
    network: &Network,
    family: Family,
    mut is_free: impl FnMut(IpAddr) -> bool,
) -> Option<IpAddr> {
    let probe = probe_address(network);
    private_addresses(network, family).find(|address| Some(*address) == probe || is_free(*address))
}

/// Returns the address for the proxy's network namespace: the highest free one below the default
/// pool, which the engine comes to last.
pub fn namespace_address(
    network: &Network,
    subnet: &Subnet,
    frontends: &Frontends,
) -> Option<IpAddr> {
    let below_pool = number(subnet.prefix.network()) + 1..number(Range::default_for(subnet).first);
    let mut candidates = below_pool.rev().map(|number| address(subnet.family(), number));
    candidates
        .find(|address| !network.is_taken(*address) && frontends.at(*address).next().is_none())
}

/// The addresses of each network, by its name.
pub type Spaces<'a> = BTreeMap<&'a str, AddressSpace<'a>>;

/// The addresses of one network.
#[derive(Debug)]
pub struct AddressSpace<'a> {
    pub network: &'a Network,
    pools: Vec<Range>,
    probe: Option<IpAddr>,
}

/// Whether clients reach addresses outside the network's subnets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Reach {
    #[default]
    Anywhere,
    SubnetsOnly,
}

impl<'a> AddressSpace<'a> {
    /// A pool serves the network whose subnet it touches, or else every network.
    pub fn new(
        network: &'a Network,
        all: &BTreeMap<String, Network>,
        pools: &[Range],
        reach: Reach,
    ) -> Self {
        let touches = |pool: &Range, network: &Network| {
            network.subnets.iter().any(|s| pool.overlaps(&s.prefix))
        };
        let unclaimed =
            |pool: &Range| reach == Reach::Anywhere && !all.values().any(|n| touches(pool, n));
        let mut usable = Vec::new();
        for family in Family::BOTH {
            let subnet = network.subnets.iter().find(|subnet| subnet.family() == family);
            let Some(subnet) = subnet else { continue };
            let mut given = pools.to_vec();
            given.retain(|pool| {
                family.holds(pool.first) && (touches(pool, network) || unclaimed(pool))
            });
            usable.extend(if given.is_empty() {
                vec![Range::default_in(network, subnet)]
            } else {
                given
            });
        }
        Self { network, pools: usable, probe: probe_address(network) }
    }

    pub fn pools(&self, family: Family) -> impl Iterator<Item = &Range> + Clone {
        self.pools.iter().filter(move |pool| family.holds(pool.first))
    }

    pub fn in_pool(&self, address: IpAddr) -> bool {
        self.pools.iter().any(|pool| pool.contains(address))
    }

    /// Says why no balancer may have this address, as the end of a sentence about it.
    pub fn why_unusable(&self, address: IpAddr) -> Option<String> {
        let network = self.network;
        let subnet = network.subnets.iter().find(|subnet| subnet.contains(address));
        let edge = |subnet: &Subnet| {
            [subnet.prefix.network(), subnet.prefix.broadcast()].contains(&address)
        };
        if let Some(container) = network.occupants.get(&address) {
            Some(format!("is held by the container {container}"))
        } else if subnet.is_some_and(|subnet| subnet.gateway == address) {
            Some(format!("is held by the gateway of the network {}", network.name))
        } else if network.auxiliary.contains(&address) {
            Some(format!("is an auxiliary address of the network {}", network.name))
        } else if let Some((own, interface)) = network.overlap_at(address) {
            Some(format!("is in the network {own}, which this machine is on through {interface}"))
        } else if subnet.is_some_and(edge) {
            Some("is the first or last address of its subnet".to_owned())
        } else if self.probe == Some(address) {
            Some("is held by kindlb, for its own probes".to_owned())
        } else if subnet.is_none() && !self.in_pool(address) {
            let subnets = join(network.subnets.iter().map(|subnet| subnet.prefix), ", ");
            Some(format!(
                "is outside the network {} ({subnets}) and every usable --pool",
                network.name
            ))
        } else {
            special_kind(address).map(|kind| format!("is {kind}"))
        }
    }

    /// Yields every pool address of the family once, starting at the one that `hash` picks.
    pub fn candidates(&self, family: Family, hash: u64) -> impl Iterator<Item = IpAddr> {
        let pools = self.pools(family);
        let total: u128 = pools.clone().map(Range::size).sum();
        (0..total).filter_map(move |step| {
            let mut index = (u128::from(hash) + step) % total;
            pools.clone().find_map(|pool| {
                let inside =
                    (index < pool.size()).then(|| address(family, number(pool.first) + index));
                index = index.saturating_sub(pool.size());
                inside
            })
        })
    }
}
