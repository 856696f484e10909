//! The bridge table, which lets a neighbour on the network keep its own address.
//!
//! A node sends its replies to such a client straight over the bridge, past the connection tracking
//! that must translate them back. So the bridge remembers each client with the backend that it was
//! sent to, and hands the packets between the two to this machine, which routes them on.
//!
//! `bridge-nf-call-iptables` would do that too. But Docker no longer loads its module, and it would
//! put all traffic between the nodes through this machine's firewall.
//!
//! It keeps up to 65,535 pairs, for five days. Meanwhile a client with a route of its own to that pod and
//! port gets its replies by way of this machine, where a strict `rp_filter` drops them.

use super::record::Record;
use super::{
    ChainKind, Detail, Direction, HookPoint, Listing, PeerKey, Ruleset, SetKind, Step, rule,
};
use crate::forward::{Mark, Name, Site};
use crate::model::{Family, Subnet};

/// `br_netfilter`, at 0, must see a diverted frame as one for this machine.
const BEFORE_BRIDGE_NETFILTER: i32 = -300;
const DETAILS: [Detail; 2] = [Detail::Addresses, Detail::AddressesAndPort];

/// Returns the table for these sites, each of which comes with its bridge's MAC address.
pub fn ruleset(sites: &[(&Site, [u8; 6])]) -> Ruleset {
    let mut rules = Ruleset::default();
    for (site, mac) in sites {
        for subnet in &site.subnets {
            add_subnet(&mut rules, site, subnet, *mac);
        }
    }
    rules
}

/// Tells whether the table has clients of this site, whose connections may still be open.
pub fn has_served(found: &Listing, site: &Site) -> bool {
    Family::BOTH.iter().any(|family| found.sets.contains(&peers(site, *family, Detail::Addresses)))
}

fn peers(site: &Site, family: Family, detail: Detail) -> Name {
    let kind = match detail {
        Detail::Addresses => family.either("peers4", "peers6"),
        Detail::AddressesAndPort => family.either("ports4", "ports6"),
    };
    Name::new(kind).child(&site.interface)
}

fn add_subnet(rules: &mut Ruleset, site: &Site, subnet: &Subnet, mac: [u8; 6]) {
    let family = subnet.family();
    let key = |direction, detail| PeerKey { family, direction, detail };
    let known =
        |direction, detail| Step::InPeers(key(direction, detail), peers(site, family, detail));
    let remember = |direction| {
        DETAILS
            .map(|detail| Step::RememberPeers(key(direction, detail), peers(site, family, detail)))
    };
    let of_family = |steps: Vec<Step>| rule(None, [vec![Step::EtherType(family)], steps].concat());

    let kept = [Step::PacketMarked(Mark::KEPT), Step::From(subnet.prefix)];
    let learn = of_family([kept, remember(Direction::ToBackend)].concat());
    rules.hook(ChainKind::Filter, HookPoint::Output, BEFORE_BRIDGE_NETFILTER, learn);

    // A client may also connect to the same NodePort by itself. Its requests are then diverted as
    // well, so that this machine's firewall sees a whole connection.
    for (direction, kind) in [(Direction::ToClient, "replies"), (Direction::ToBackend, "requests")]
    {
        let chain = Name::new(kind).child(family.either("v4", "v6")).child(&site.interface);
        let enter = of_family(vec![
            Step::To(subnet.prefix),
            Step::NotTo(subnet.gateway.into()),
            known(direction, Detail::Addresses),
            Step::Goto(chain.clone()),
        ]);
        rules.hook(ChainKind::Filter, HookPoint::Prerouting, BEFORE_BRIDGE_NETFILTER, enter);
        if rules.chains.contains_key(&chain) {
            continue;
        }
        let take = |matches: Vec<Step>| {
            let taken = [Step::TakeOffBridge(mac), Step::Return];
            of_family([&matches[..], &taken].concat()).recording(Record::bridge(mac))
        };
        // Other ports stay on the bridge, and so does neighbour discovery, which must not be routed.
        let by_port = vec![known(direction, Detail::AddressesAndPort)];
        rules.append(&chain, take([by_port, remember(direction).into()].concat()));
        rules.append(&chain, take(vec![Step::Unreachable(family)]));
        // A later fragment has no port to go by, and all fragments of a datagram must go one way.
        rules.append(&chain, take(vec![Step::Fragment(family)]));
    }
    for detail in DETAILS {
        rules.declare(&peers(site, family, detail), family, SetKind::Peers(detail));
    }
}
