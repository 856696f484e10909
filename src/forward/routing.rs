//! The routes, policy rules and proxy neighbours that make a kernel hold its addresses.
//!
//! An address is a `local` route on the kind bridge, and in IPv6 also a proxy neighbour entry. The
//! protocol, the tables and the priorities below are a stored format. A policy rule has priority 107 with a
//! mark and 108 without, or lower ones beside a VPN.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;

use super::{MARK_MASK, Mark, Role, Segment};
use crate::model::Family;

/// Stamped on every route, rule and neighbour of ours, to know them after a crash. ASCII `k`.
pub const PROTOCOL: u8 = 107;
pub const LOCAL_TABLE: u32 = 255;
/// Holds the passthrough addresses. The table for a node's mark is this plus the mark.
const PASSTHROUGH_TABLE: u32 = 107_000;
/// Ahead of Tailscale's rules, which start at 5210, and of the main table.
const MARK_PRIORITY: u32 = 107;
/// `ip rule add` without a priority takes the one below the lowest. If ours went further down, all
/// such rules would come to share priority 0, where they stand in the opposite order.
const LOWEST_TO_OVERTAKE: u32 = 10;

/// The order is the one in which they must be added.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// Takes a range of pod addresses, or a single passthrough address, to the node that has this mark.
    Via { range: IpNet, mark: Mark, node: IpAddr, interface: String },
    /// Sends packets with the mark to its table, or all others to the passthrough table.
    Policy { family: Family, mark: Option<Mark> },
    /// Holds an address. Unlike `ip address add` it makes `source`, not the address itself, the
    /// source of this machine's connections, and for IPv4 it answers ARP as well.
    Local { address: IpAddr, table: u32, interface: String, source: Option<IpAddr> },
    /// Answers neighbour solicitations for an IPv6 address.
    Neighbour { address: IpAddr, interface: String },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Add,
    Remove,
}

pub fn table_of(mark: Option<Mark>) -> u32 {
    PASSTHROUGH_TABLE + mark.map_or(0, |mark| u32::from(mark.0))
}

pub fn mark_of(table: u32) -> Option<Mark> {
    let mark = u8::try_from(table.checked_sub(PASSTHROUGH_TABLE)?).ok()?;
    (mark != 0).then_some(Mark(mark))
}

/// Returns the priority of one of our policy rules, beside `others` that are not ours.
///
/// A VPN's rules take all traffic, so ours must come first. They take only our own addresses.
pub fn priority_of(mark: Option<Mark>, others: &[u32]) -> u32 {
    let rivals = others.iter().filter(|priority| **priority >= LOWEST_TO_OVERTAKE);
    let first = rivals.map(|priority| priority - 2).fold(MARK_PRIORITY, u32::min);
    first + u32::from(mark.is_none())
}

pub fn routes(segments: &[Segment]) -> BTreeSet<Route> {
    let mut routes = BTreeSet::new();
    for segment in segments.iter().filter(|s| matches!(s.site.role, Role::Bridge | Role::Container))
    {
        let site = &segment.site;
        let (interface, marks) = (|| site.interface.clone(), site.marks());
        let marks_of = |family: Family| marks.iter().filter(move |(node, _)| family.holds(**node));
        for family in Family::BOTH.into_iter().filter(|family| segment.has_passthrough(*family)) {
            routes.insert(Route::Policy { family, mark: None });
            let to_node = |(_, mark): (_, &Mark)| Route::Policy { family, mark: Some(*mark) };
            routes.extend(marks_of(family).map(to_node));
        }
        for address in segment.addresses() {
            let family = Family::of(address);
            let is_routed = segment.frontends.at(address).any(|(_, port)| port.routing.to_nodes);
            // No policy rule can come before the local table, so a passthrough address stays out.
            let table = if is_routed { PASSTHROUGH_TABLE } else { LOCAL_TABLE };
            let source = family.pick(&site.own);
            routes.insert(Route::Local { address, table, interface: interface(), source });
            if family == Family::V6 {
                routes.insert(Route::Neighbour { address, interface: interface() });
            }
            // Every node, because connections outlive their node's removal as a backend.
            for (&node, &mark) in marks_of(family).filter(|_| is_routed) {
                let range = IpNet::from(address);
                routes.insert(Route::Via { range, mark, node, interface: interface() });
            }
        }
    }
    routes
}

/// The way from one set of routes to another. The rules change between `superseded` and `added`.
///
/// An address is only ever held while its rules are in place, or whatever listens on this machine
/// would answer for it. And no rule marks a packet unless a route takes that mark to its node.
pub struct Transition<'a> {
    /// The routes of addresses that are no longer wanted.
    pub released: Vec<&'a Route>,
    /// The routes to pods, and those that start passthrough for an address which is held already.
    pub prepared: Vec<&'a Route>,
    /// The entries of those addresses in the local table, which would win over the new routes.
    pub superseded: Vec<&'a Route>,
    pub added: Vec<&'a Route>,
    pub obsolete: Vec<&'a Route>,
}

impl<'a> Transition<'a> {
    pub fn new(held: &'a BTreeSet<Route>, wanted: &'a BTreeSet<Route>) -> Self {
        let (before, after) = (tables(held), tables(wanted));
        let is_passed_through = |address| after.get(&address) == Some(&PASSTHROUGH_TABLE);
        let (prepared, added) = wanted.difference(held).partition(|route| {
            route.address().is_none_or(|at| before.contains_key(&at) && is_passed_through(at))
        });
        let (mut released, mut superseded, mut obsolete) = (Vec::new(), Vec::new(), Vec::new());
        for route in held.iter().rev().filter(|route| !wanted.contains(route)) {
            match route {
                Route::Local { address, table: LOCAL_TABLE, .. } if is_passed_through(*address) => {
                    superseded.push(route);
                }
                _ if route.address().is_some_and(|at| !after.contains_key(&at)) => {
                    released.push(route);
                }
                _ => obsolete.push(route),
            }
        }
        Self { released, prepared, superseded, added, obsolete }
    }
}

/// Returns the table that holds each address.
fn tables(routes: &BTreeSet<Route>) -> BTreeMap<IpAddr, u32> {
    let table = |route: &Route| match route {
        Route::Local { address, table, .. } => Some((*address, *table)),
        _ => None,
    };
    routes.iter().filter_map(table).collect()
}

/// A route is written as `ip` spells it, without the verb that goes after the first word.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Via { range, mark, node, interface } => {
                let to = self.address().map_or(range.to_string(), |address| address.to_string());
                let table = table_of(Some(*mark));
                write!(f, "route {to} via {node} dev {interface} table {table} proto {PROTOCOL}")
            }
            Self::Policy { mark, .. } => {
                let (priority, table) = (priority_of(*mark, &[]), table_of(*mark));
                write!(f, "rule priority {priority} table {table} protocol {PROTOCOL}")?;
                mark.map_or(Ok(()), |mark| write!(f, " fwmark {:#x}/{MARK_MASK:#x}", mark.bits()))
            }
            Self::Local { address, table, interface, source } => {
                write!(f, "route local {address} dev {interface} table {table} proto {PROTOCOL}")?;
                source.map_or(Ok(()), |source| write!(f, " src {source}"))
            }
            Self::Neighbour { address, interface } => {
                write!(f, "neighbour proxy {address} dev {interface}")
            }
        }
    }
}

impl Route {
    /// Returns the load balancer's address that this route is for. A route to pods has none.
    pub fn address(&self) -> Option<IpAddr> {
        match self {
            Self::Via { range, .. } if range.prefix_len() == range.max_prefix_len() => {
                Some(range.addr())
            }
            Self::Via { .. } | Self::Policy { .. } => None,
            Self::Local { address, .. } | Self::Neighbour { address, .. } => Some(*address),
        }
    }

    /// Returns the addresses that do not work without this route.
    pub fn needed_by(&self, segments: &[Segment]) -> Vec<IpAddr> {
        let (Self::Via { node, .. }, None) = (self, self.address()) else {
            return Vec::from_iter(self.address());
        };
        let frontends = segments.iter().flat_map(|segment| segment.frontends.iter());
        let users = frontends.filter(|(_, frontend)| {
            frontend.routing.to_pods
                && frontend.backends().iter().any(|backend| backend.next_hop() == *node)
        });
        users.map(|(front, _)| front.address).collect()
    }

    /// Returns the link and the address, if this route holds one.
    pub fn holding(&self) -> Option<(&str, IpAddr)> {
        match self {
            Self::Local { address, interface, .. } => Some((interface, *address)),
            _ => None,
        }
    }

    pub fn family(&self) -> Family {
        match self {
            Self::Policy { family, .. } => *family,
            Self::Via { node, .. } => Family::of(*node),
            Self::Local { address, .. } | Self::Neighbour { address, .. } => Family::of(*address),
        }
    }
}
