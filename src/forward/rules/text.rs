//! The text back end: changes as input for `nft -f`, and `nft list` output as a listing.

use std::fmt::{self, Display, Formatter};
use std::net::SocketAddr;

use super::{
    Change, Detail, Direction, Element, Listing, PEER_SECONDS, PeerKey, Rule, SetKind, Step, TABLE,
    Table, milliseconds_until,
};
use crate::forward::{MARK_MASK, Name};
use crate::model::text::{join, mac_address};
use crate::model::{Family, PROBE_TTL};

pub fn script(table: Table, changes: &[Change]) -> String {
    changes.iter().map(|change| format!("{}\n", Command(table, change))).collect()
}

/// A change to one table, as `nft` spells it.
pub struct Command<'a>(pub Table, pub &'a Change);

/// Reads the output of `nft --terse list table` or `nft list counters`.
pub fn parse_listing(output: &str) -> Listing {
    let mut listing = Listing::default();
    let mut object = None;
    for line in output.lines() {
        let words: Vec<&str> = line.split_whitespace().collect();
        match (&object, words.as_slice()) {
            (_, ["}"]) => object = None,
            (None, ["chain", name, "{"]) => {
                listing.chains.insert(Name::new(name), Vec::new());
                object = Some(("chain", Name::new(name)));
            }
            (None, ["set" | "map", name, "{"]) => drop(listing.sets.insert(Name::new(name))),
            (None, ["counter", name, "{"]) => object = Some(("counter", Name::new(name))),
            (Some(("counter", name)), ["packets", packets, ..]) => {
                listing.counters.insert(name.clone(), packets.parse().unwrap_or(0));
            }
            (Some(("chain", name)), [first, ..]) if *first != "type" => {
                let comment =
                    line.rsplit_once(" comment \"").and_then(|(_, rest)| rest.strip_suffix('"'));
                listing.chains.entry(name.clone()).or_default().push(comment.map(str::to_owned));
            }
            _ => {}
        }
    }
    listing
}

impl Display for Command<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let table = format_args!("{} {TABLE}", self.0);
        let noun = |kind: &SetKind| if *kind == SetKind::Frontends { "map" } else { "set" };
        match self.1 {
            Change::AddTable => write!(f, "add table {table}"),
            Change::FlushTable => write!(f, "flush table {table}"),
            Change::DeleteTable => write!(f, "delete table {table}"),
            Change::AddChain(name, None) => write!(f, "add chain {table} {name}"),
            Change::AddChain(name, Some(hook)) => write!(
                f,
                "add chain {table} {name} {{ type {} hook {} priority {}; policy accept; }}",
                hook.kind, hook.point, hook.priority
            ),
            Change::FlushChain(name) => write!(f, "flush chain {table} {name}"),
            Change::DeleteChain(name) => write!(f, "delete chain {table} {name}"),
            Change::AddRule(chain, rule) => write!(f, "add rule {table} {chain} {rule}"),
            Change::AddSet(name, family, kind) => {
                let address = family.either("ipv4_addr", "ipv6_addr");
                let expiring =
                    |seconds: u32| format!("; flags dynamic,timeout; timeout {seconds}s");
                let peers = format!("ether_addr . {address} . {address}");
                let definition = match kind {
                    SetKind::Addresses => address.to_owned(),
                    SetKind::Expiring => format!("{address}; flags timeout"),
                    SetKind::Ranges => format!("{address}; flags interval"),
                    SetKind::Frontends => {
                        format!("{address} . inet_proto . inet_service : verdict")
                    }
                    SetKind::Clients(seconds) => format!("{address}{}", expiring(*seconds)),
                    SetKind::Peers(Detail::Addresses) => peers + &expiring(PEER_SECONDS),
                    SetKind::Peers(Detail::AddressesAndPort) => {
                        peers + " . inet_service" + &expiring(PEER_SECONDS)
                    }
                };
                write!(f, "add {} {table} {name} {{ type {definition}; }}", noun(kind))
            }
            Change::FlushSet(name, kind) => write!(f, "flush {} {table} {name}", noun(kind)),
            Change::DeleteSet(name) => write!(f, "delete set {table} {name}"),
            Change::AddElements(set, elements) => {
                write!(f, "add element {table} {set} {{ {} }}", join(elements, ", "))
            }
            Change::DeleteElements(set, elements) => {
                let keys = join(elements.iter().map(key), ", ");
                write!(f, "delete element {table} {set} {{ {keys} }}")
            }
            Change::AddCounter(name) => write!(f, "add counter {table} {name}"),
            Change::DeleteCounter(name) => write!(f, "delete counter {table} {name}"),
        }
    }
}

fn key(element: &Element) -> String {
    match element {
        Element::Address(address) | Element::Expiring(address, _) => address.to_string(),
        Element::Range(range) => range.to_string(),
        Element::Frontend(front, _) => {
            format!("{} . {} . {}", front.address, front.port.protocol.number(), front.port.number)
        }
    }
}

impl Display for Element {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(_) | Self::Range(_) => f.write_str(&key(self)),
            Self::Expiring(address, end) => {
                // `nft` refuses a number of more than eight digits.
                let left = milliseconds_until(*end);
                write!(f, "{address} timeout {}s{}ms", left / 1000, left % 1000)
            }
            Self::Frontend(_, chain) => write!(f, "{} : goto {chain}", key(self)),
        }
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(family) = self.family {
            write!(f, "meta nfproto {} ", family.either("ipv4", "ipv6"))?;
        }
        f.write_str(&join(self.steps.iter(), " "))?;
        self.record.as_ref().map_or(Ok(()), |record| write!(f, " comment \"{}\"", record.as_str()))
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ip = |family: &Family| family.either("ip", "ip6");
        let ip_of = |address| ip(&Family::of(address));
        match self {
            Self::Protocol(number) => write!(f, "meta l4proto {number}"),
            Self::TcpFlags(mask, set) => write!(f, "tcp flags & {mask:#x} == {set:#x}"),
            Self::Unreachable(family) => {
                write!(f, "{} type destination-unreachable", family.either("icmp", "icmpv6"))
            }
            Self::EtherType(family) => write!(f, "meta protocol {}", ip(family)),
            Self::Fragment(family) => {
                f.write_str(family.either("ip frag-off & 0x3fff != 0", "ip6 nexthdr 44"))
            }
            Self::ArrivedOn(interface) => write!(f, "iifname \"{interface}\""),
            Self::To(range) => write!(f, "{} daddr {range}", ip_of(range.addr())),
            Self::From(range) => write!(f, "{} saddr {range}", ip_of(range.addr())),
            Self::NotFrom(range) => write!(f, "{} saddr != {range}", ip_of(range.addr())),
            Self::NotTo(range) => write!(f, "{} daddr != {range}", ip_of(range.addr())),
            Self::FromSet(family, set) => write!(f, "{} saddr @{set}", ip(family)),
            Self::NotFromSet(family, set) => write!(f, "{} saddr != @{set}", ip(family)),
            Self::ToSet(family, set) => write!(f, "{} daddr @{set}", ip(family)),
            Self::OriginallyToSet(family, set) => {
                write!(f, "ct original {} daddr @{set}", ip(family))
            }
            Self::OriginallyToPort(port) => write!(f, "ct original proto-dst {port}"),
            Self::ToPort(port) => write!(f, "th dport {port}"),
            Self::AnsweredBy(address) => write!(f, "ct reply {} saddr {address}", ip_of(*address)),
            Self::OverRate(bytes) => write!(f, "limit rate over {bytes} bytes/second"),
            Self::SetZone(zone) => write!(f, "ct original zone set {zone}"),
            Self::Readdress(address) => write!(f, "{} daddr set {address}", ip_of(*address)),
            Self::ClientToServer => f.write_str("ct direction original"),
            Self::Marked(mark) => write!(f, "ct mark and {MARK_MASK:#x} == {:#x}", mark.bits()),
            Self::NotProbe(family) => {
                write!(f, "{} != {PROBE_TTL}", family.either("ip ttl", "ip6 hoplimit"))
            }
            Self::Translated => f.write_str("ct status dnat"),
            Self::PacketMarked(mark) => {
                write!(f, "meta mark and {MARK_MASK:#x} == {:#x}", mark.bits())
            }
            Self::Random(threshold) => write!(f, "meta random < {threshold}"),
            Self::InPeers(key, set) => write!(f, "{key} @{set}"),
            Self::RememberPeers(key, set) => write!(f, "update @{set} {{ {key} }}"),
            Self::TakeOffBridge(mac) => {
                write!(f, "ether daddr set {} meta pkttype set host", mac_address(*mac))
            }
            Self::Count(counter) => write!(f, "counter name \"{counter}\""),
            Self::Remember(family, set) => write!(f, "update @{set} {{ {} saddr }}", ip(family)),
            Self::SetMark(mark) => {
                write!(f, "ct mark set ct mark and {:#x} xor {:#x}", !MARK_MASK, mark.bits())
            }
            Self::MarkPacket(mark) => {
                write!(f, "meta mark set meta mark and {:#x} xor {:#x}", !MARK_MASK, mark.bits())
            }
            Self::Dispatch(family, map) => {
                write!(f, "{} daddr . meta l4proto . th dport vmap @{map}", ip(family))
            }
            Self::Dnat(address, None) => write!(f, "dnat {} to {address}", ip_of(*address)),
            Self::Dnat(address, Some(port)) => {
                write!(f, "dnat {} to {}", ip_of(*address), SocketAddr::new(*address, *port))
            }
            Self::Snat(address) => write!(f, "snat {} to {address}", ip_of(*address)),
            Self::Masquerade => f.write_str("masquerade"),
            Self::Reset => f.write_str("reject with tcp reset"),
            Self::Reject => f.write_str("reject with icmpx type port-unreachable"),
            Self::Drop => f.write_str("drop"),
            Self::Return => f.write_str("return"),
            Self::Jump(chain) => write!(f, "jump {chain}"),
            Self::Goto(chain) => write!(f, "goto {chain}"),
        }
    }
}

impl Display for PeerKey {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ip = self.family.either("ip", "ip6");
        let (backend, client, port) = match self.direction {
            Direction::ToBackend => ("daddr", "saddr", "dport"),
            Direction::ToClient => ("saddr", "daddr", "sport"),
        };
        write!(f, "ether {backend} . {ip} {backend} . {ip} {client}")?;
        match self.detail {
            Detail::Addresses => Ok(()),
            Detail::AddressesAndPort => write!(f, " . th {port}"),
        }
    }
}
