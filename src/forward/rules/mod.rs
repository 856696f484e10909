//! The rule model: the contents of kindlb's tables as plain values.
//!
//! [`build`] makes it from segments and [`diff`] turns two of them into changes, which either back
//! end can send: [`text`] for `nft`, or netlink.
//!
//! Names are sanitised and all else is typed, so no text from a cluster can become part of a rule.
//! `tests/kernel/back_ends.rs` compares the two back ends in a real kernel.

pub mod build;
pub mod diff;
pub mod divert;
mod faults;
mod frontend;
mod link;
mod listing;
pub mod pieces;
pub mod record;
pub mod requirements;
pub mod text;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use ipnet::IpNet;
use strum::Display;

pub use self::listing::Listing;
use super::{Mark, Name};
use crate::model::{Family, Front, fingerprint};

pub const TABLE: &str = "kindlb";
const BEFORE_CONNTRACK: i32 = -300;

/// The family of a `kindlb` table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Table {
    /// Holds the frontends.
    Inet,
    /// [Diverts](divert) replies, and exists only where that is needed.
    Bridge,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Ruleset {
    pub chains: BTreeMap<Name, Chain>,
    pub sets: BTreeMap<Name, Set>,
    pub counters: BTreeSet<Name>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Chain {
    pub hook: Option<Hook>,
    pub rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hook {
    pub kind: ChainKind,
    pub point: HookPoint,
    pub priority: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum ChainKind {
    Nat,
    Filter,
    Route,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum HookPoint {
    Prerouting,
    Input,
    Output,
    Postrouting,
}

/// Every rule is for one family, which its addresses and sets share, or for both.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    pub family: Option<Family>,
    /// Shared, because a ruleset and the changes that load it hold the same rules.
    pub steps: Arc<[Step]>,
    pub record: Option<record::Record>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Matches an IANA protocol number.
    Protocol(u8),
    /// Matches a TCP segment that has, of the flags in the first mask, just those in the second.
    TcpFlags(u8, u8),
    /// Matches the ICMP error that says that a destination is unreachable.
    Unreachable(Family),
    /// Matches the family in a bridge table, where a rule cannot have one of its own.
    EtherType(Family),
    /// Matches every fragment, the first one too.
    Fragment(Family),
    /// Matches a packet that has arrived on the interface of this name.
    ArrivedOn(&'static str),
    From(IpNet),
    To(IpNet),
    NotFrom(IpNet),
    NotTo(IpNet),
    FromSet(Family, Name),
    NotFromSet(Family, Name),
    ToSet(Family, Name),
    /// Matches the destination that the client asked for, before any translation.
    OriginallyToSet(Family, Name),
    /// Matches the port that the client asked for. It must follow a [`Protocol`](Self::Protocol).
    OriginallyToPort(u16),
    ToPort(u16),
    /// Matches a connection that has been translated to this address.
    AnsweredBy(IpAddr),
    ClientToServer,
    /// Matches the packets beyond so many bytes a second, after a burst of as many.
    OverRate(u64),
    /// Matches a connection whose destination has been changed, in either direction.
    Translated,
    /// Matches a packet whose TTL is not that of kindlb's probes.
    NotProbe(Family),
    Marked(Mark),
    PacketMarked(Mark),
    /// Matches the packets whose random number is below this one.
    Random(u32),
    /// Matches a packet between a backend and a client that are in the set.
    InPeers(PeerKey, Name),
    RememberPeers(PeerKey, Name),
    /// Hands a bridged frame to this machine, whose bridge has this MAC address.
    TakeOffBridge([u8; 6]),
    Count(Name),
    Remember(Family, Name),
    SetMark(Mark),
    /// Marks the packet, for policy routing. The other marks are the connection's.
    MarkPacket(Mark),
    /// Has conntrack look a client's packet up in this zone. Replies find the entry from any zone.
    SetZone(u16),
    /// Overwrites the packet's destination, without telling conntrack.
    Readdress(IpAddr),
    /// Goes to the chain that the map has for the packet's address, protocol and port.
    Dispatch(Family, Name),
    Dnat(IpAddr, Option<u16>),
    Snat(IpAddr),
    Masquerade,
    Reset,
    Reject,
    Drop,
    Return,
    Jump(Name),
    Goto(Name),
}

/// How a packet is looked up in a set of [`SetKind::Peers`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerKey {
    pub family: Family,
    pub direction: Direction,
    pub detail: Detail,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    ToBackend,
    ToClient,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    Addresses,
    AddressesAndPort,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Set {
    pub family: Family,
    pub kind: SetKind,
    pub elements: BTreeSet<Element>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetKind {
    Addresses,
    /// Addresses that each expire at a time of their own.
    Expiring,
    /// Address ranges, none of which overlaps another.
    Ranges,
    /// Maps address, protocol and port to a chain.
    Frontends,
    /// Client addresses, which packets add and which expire after so many seconds. The kernel
    /// stops at 65,535; declaring that size would make it allocate a megabyte for each set at once.
    Clients(u32),
    /// A node's MAC address, a backend's address, a client's address and perhaps the backend's port.
    /// Packets add them, and they expire after [`PEER_SECONDS`].
    Peers(Detail),
}

/// The kernel's default conntrack timeout for an established TCP connection.
pub const PEER_SECONDS: u32 = 5 * 24 * 60 * 60;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Element {
    Address(IpAddr),
    Expiring(IpAddr, Instant),
    Range(IpNet),
    Frontend(Front, Name),
}

/// Returns the timeout of an element that is written now. To the kernel, 0 would mean for ever.
pub fn milliseconds_until(end: Instant) -> u64 {
    (end.saturating_duration_since(crate::task::now()).as_millis() as u64).max(1)
}

/// One step of a transaction. Adding what exists already is no error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    AddTable,
    /// Removes the rules of every chain.
    FlushTable,
    DeleteTable,
    AddChain(Name, Option<Hook>),
    FlushChain(Name),
    DeleteChain(Name),
    AddRule(Name, Rule),
    AddSet(Name, Family, SetKind),
    FlushSet(Name, SetKind),
    DeleteSet(Name),
    AddElements(Name, Vec<Element>),
    DeleteElements(Name, Vec<Element>),
    AddCounter(Name),
    DeleteCounter(Name),
}

fn rule(family: impl Into<Option<Family>>, steps: impl IntoIterator<Item = Step>) -> Rule {
    Rule { family: family.into(), steps: steps.into_iter().collect(), record: None }
}

/// Matches `share` out of `total` packets, or returns `None` for all. Uses `meta random`, because the
/// kernels of Docker Desktop for Mac are built without `numgen`.
fn chance(share: usize, total: usize) -> Option<Step> {
    let threshold = u64::from(u32::MAX) * share as u64 / total as u64;
    (share < total).then_some(Step::Random(threshold as u32))
}

impl Rule {
    fn recording(self, record: record::Record) -> Self {
        Self { record: Some(record), ..self }
    }
}

impl Ruleset {
    fn append(&mut self, chain: &Name, rule: Rule) {
        self.chains.entry(chain.clone()).or_default().rules.push(rule);
    }

    /// Adds to the base chain that is named after its kind and its place.
    fn hook(&mut self, kind: ChainKind, point: HookPoint, priority: i32, rule: Rule) {
        self.hook_as(&format!("{kind}-{point}"), Hook { kind, point, priority }, rule);
    }

    fn hook_as(&mut self, name: &str, hook: Hook, rule: Rule) {
        let empty = Chain { hook: Some(hook), rules: Vec::new() };
        self.chains.entry(Name::new(name)).or_insert(empty).rules.push(rule);
    }

    /// Returns a set that holds the address until `end`. A rule that matches it ends then, even if
    /// kindlb is dead. Its name changes with its contents, so no change ever meets an expired element.
    fn expiring(&mut self, parent: &Name, address: IpAddr, end: Instant) -> Name {
        let name = parent.child(format_args!("until/{:016x}", fingerprint((address, end))));
        let set = self.declare(&name, Family::of(address), SetKind::Expiring);
        set.elements.insert(Element::Expiring(address, end));
        name
    }

    fn declare(&mut self, name: &Name, family: Family, kind: SetKind) -> &mut Set {
        self.sets.entry(name.clone()).or_insert(Set { family, kind, elements: BTreeSet::new() })
    }
}
