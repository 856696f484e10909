//! Turns segments into rules. docs/architecture.md gives the reason for each hook.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::frontend::{FrontendRules, add_ranges, frontend_map, site_object};
use super::{ChainKind, Element, Hook, HookPoint, Rule, Ruleset, SetKind, Step, rule};
use crate::forward::delta::Delta;
use crate::forward::{Mark, Name, Role, Segment, Site};
use crate::model::{Family, Feature, Front, Protocol, Sources};

/// Docker's DNAT, at -100, takes any local address on a published port.
const BEFORE_DOCKER_DNAT: i32 = -110;
/// Connections are looked up at -200. NixOS checks the reverse path at -150, and firewalld at 10.
const BEFORE_REVERSE_PATH_FILTERS: i32 = -160;
const AFTER_DNAT: i32 = -90;
const BEFORE_FIREWALLS: i32 = -10;
const BEFORE_DOCKER_SNAT: i32 = 90;
const AFTER_SNAT: i32 = 110;

pub fn ruleset(segments: &[Segment]) -> Ruleset {
    partial_ruleset(segments, |_| true)
}

/// Builds the old and the new ruleset as far as is needed to compare them.
pub fn partial_rulesets(delta: &Delta) -> [Ruleset; 2] {
    [&delta.old, &delta.new].map(|segments| {
        let mut rules = partial_ruleset(segments, |front| delta.includes(front));
        // Frontends share their source ranges, so ranges that an unchanged one has are neither new nor gone.
        let both = delta.old.iter().chain(&delta.new);
        for (front, frontend) in both.flat_map(|segment| segment.frontends.iter()) {
            let Sources::Only(ranges) = &frontend.sources else { continue };
            let feature = Feature::SourceRanges(front.family(), ranges.digest());
            if delta.includes(front) && segments.iter().any(|own| own.frontends.have(&feature)) {
                add_ranges(&mut rules, front.family(), ranges);
            }
        }
        rules
    })
}

/// Builds the sites' objects, and the frontends that `include` picks.
fn partial_ruleset(segments: &[Segment], include: impl Fn(&Front) -> bool) -> Ruleset {
    let mut rules = Ruleset::default();
    if segments.is_empty() {
        return rules;
    }
    for family in Family::BOTH {
        let map = frontend_map(family);
        rules.declare(&map, family, SetKind::Frontends);
        rules.append(&dispatch(), rule(family, [Step::Dispatch(family, map)]));
    }
    for segment in segments {
        add_site(&mut rules, segment);
        let (site, marks) = (&segment.site, &segment.site.marks());
        for (front, frontend) in segment.frontends.iter().filter(|(front, _)| include(front)) {
            FrontendRules::new(site, marks, front, frontend).add_to(&mut rules);
        }
    }
    for point in [HookPoint::Prerouting, HookPoint::Output] {
        rules.hook(ChainKind::Nat, point, BEFORE_DOCKER_DNAT, rule(None, [Step::Jump(dispatch())]));
    }
    rules
}

fn add_site(rules: &mut Ruleset, segment: &Segment) {
    let site = &segment.site;
    let (closed, denied) = (site_object("closed", site), site_object("denied", site));
    rules.append(&closed, rule(None, [Step::Protocol(Protocol::Tcp.number()), Step::Reset]));
    rules.append(&denied, rule(None, [Step::Protocol(Protocol::Tcp.number()), Step::Drop]));

    let addresses = segment.addresses();
    for family in Family::BOTH {
        let Some(own) = family.pick(&site.own) else { continue };
        let ours = site_object(family.either("addresses4", "addresses6"), site);
        let held = addresses.iter().copied().filter(|address| family.holds(*address));
        rules.declare(&ours, family, SetKind::Addresses).elements =
            held.map(Element::Address).collect();
        let to_ours = Step::ToSet(family, ours.clone());
        let was_to_ours = Step::OriginallyToSet(family, ours.clone());
        // A client of a loopback alias has the alias as its source, so our own reset goes there too.
        let unlisted = [to_ours.clone(), Step::ClientToServer, Step::Goto(closed.clone())];
        rules.append(&dispatch(), rule(family, unlisted));

        // A passthrough address cannot be a packet's source, so our own answers in its place.
        let to_us = Step::Dnat(own, None);
        rules.append(&closed, rule(family, [Step::Protocol(family.either(1, 58)), to_us.clone()]));
        // A datagram stopped on output fails the sender's `send` with EPERM, so it dies on input.
        for (chain, mark, end) in
            [(&closed, Mark::REFUSED, Step::Reject), (&denied, Mark::DENIED, Step::Drop)]
        {
            rules.append(chain, rule(family, [Step::SetMark(mark), to_us.clone()]));
            let steps = [Step::Marked(mark), Step::ClientToServer, was_to_ours.clone(), end];
            rules.hook(ChainKind::Filter, HookPoint::Input, BEFORE_FIREWALLS, rule(family, steps));
        }

        if site.role == Role::Bridge {
            keep_clients_of_proxy(rules, site, own, &was_to_ours);
        }
        if segment.keeps_clients() {
            add_kept_clients(rules, segment, own);
            mark_kept_clients(rules, site, own, &ours);
        }
        for matches in masqueraded(site, own) {
            let steps = [vec![was_to_ours.clone()], matches, vec![Step::Masquerade]].concat();
            let point = HookPoint::Postrouting;
            rules.hook(ChainKind::Nat, point, BEFORE_DOCKER_SNAT, rule(family, steps));
        }

        // A reply that outlives its entry would start one the wrong way round, which the client's
        // next datagrams would follow past our rules.
        let late_reply = [Step::FromSet(family, ours.clone()), Step::Drop];
        if segment.has_passthrough(family) {
            add_passthrough(rules, site, own, &ours);
            rules.before_dispatch(rule(family, late_reply));
        } else if site.role == Role::Bridge {
            // Here it comes from the forwarder container that this machine takes over from. TCP
            // recovers by itself, and may be that of a container which Docker has given the address.
            for protocol in [Protocol::Udp, Protocol::Sctp] {
                let steps =
                    [Step::Protocol(protocol.number())].into_iter().chain(late_reply.clone());
                rules.before_dispatch(rule(family, steps));
            }
        }
        if site.pod_marks.keys().any(|node| family.holds(*node)) {
            add_pod_marking(rules, site, family, &ours);
        }

        if site.role == Role::Loopback {
            // Where the bridge is local, this hook also sees what containers send to the forwarder.
            rules.before_dispatch(rule(family, [Step::ToSet(family, ours), Step::Return]));
        }

        if site.role == Role::Portmap {
            // The forwarder trusts this container, so its neighbours must not get in through it.
            for subnet in site.subnets.iter().filter(|subnet| subnet.family() == family) {
                let steps =
                    [Step::From(subnet.prefix), Step::NotFrom(subnet.gateway.into()), Step::Drop];
                rules.before_dispatch(rule(family, steps));
            }
        }
    }
}

/// Returns a chain that puts a connection's mark on its packet. Each node needs a rule, because only
/// recent kernels can merge one mark into another.
fn add_marking(
    rules: &mut Ruleset,
    name: Name,
    family: Family,
    marks: &BTreeMap<IpAddr, Mark>,
) -> Name {
    rules.chains.entry(name.clone()).or_default();
    for (_, &mark) in marks.iter().filter(|(node, _)| family.holds(**node)) {
        rules.append(&name, rule(None, [Step::Marked(mark), Step::MarkPacket(mark), Step::Return]));
    }
    name
}

/// `ours` is the set of the site's addresses that are of the family of `own`.
fn add_passthrough(rules: &mut Ruleset, site: &Site, own: IpAddr, ours: &Name) {
    let family = Family::of(own);
    let name = site_object(family.either("marks4", "marks6"), site);
    let marking = Step::Jump(add_marking(rules, name, family, &site.marks()));
    let (from_ours, to_ours) =
        (Step::FromSet(family, ours.clone()), Step::ToSet(family, ours.clone()));

    // A node sends back what kube-proxy does not know yet. Each further round would be
    // masqueraded to another port, and spoil that one in the node's conntrack table.
    rules.before_dispatch(rule(family, [Step::From(own.into()), to_ours.clone(), Step::Drop]));

    // Only the node's table leads back to the address, so a reverse path filter drops a reply without its mark.
    rules.before_nat(HookPoint::Prerouting, rule(family, [from_ours, marking.clone()]));
    let restore = rule(family, [to_ours, marking]);
    rules.hook(ChainKind::Filter, HookPoint::Prerouting, AFTER_DNAT, restore.clone());
    rules.hook(ChainKind::Route, HookPoint::Output, AFTER_DNAT, restore);
}

/// The kernel routes a packet anew as soon as it has translated it, so the mark must be on it by
/// then. Replies need it too, or a reverse path filter finds no route to their pod.
fn add_pod_marking(rules: &mut Ruleset, site: &Site, family: Family, ours: &Name) {
    let name = site_object(family.either("pod-marks4", "pod-marks6"), site);
    let marking = Step::Jump(add_marking(rules, name, family, &site.pod_marks));
    // Passthrough is left out, because its later hook reroutes only a packet whose mark it has changed.
    let steps = [Step::Translated, Step::OriginallyToSet(family, ours.clone()), marking];
    for point in [HookPoint::Prerouting, HookPoint::Output] {
        rules.before_nat(point, rule(family, steps.clone()));
    }
}

/// Tells the [bridge table](super::divert) of each neighbour that still has its own address. Every
/// packet does that, so the table learns of open connections again after it has been repaired.
fn mark_kept_clients(rules: &mut Ruleset, site: &Site, own: IpAddr, ours: &Name) {
    let family = Family::of(own);
    for subnet in site.subnets.iter().filter(|subnet| subnet.family() == family) {
        let steps = [
            Step::NotFrom(own.into()),
            Step::From(subnet.prefix),
            Step::ClientToServer,
            Step::OriginallyToSet(family, ours.clone()),
            Step::MarkPacket(Mark::KEPT),
        ];
        rules.hook(ChainKind::Filter, HookPoint::Postrouting, AFTER_SNAT, rule(family, steps));
    }
}

/// Lets the proxy, and whatever else listens on the gateway, see who is asking.
fn keep_clients_of_proxy(rules: &mut Ruleset, site: &Site, own: IpAddr, was_to_ours: &Step) {
    let family = Family::of(own);
    // Docker masquerades all from its subnet that leaves by another link than the bridge, also by
    // loopback. A connection is translated only once, so this translation to itself prevents that.
    let from_here = vec![Step::From(own.into()), Step::To(own.into()), Step::Snat(own)];
    // The namespace replies through the gateway.
    let to_namespace =
        family.pick(&site.proxy_namespace).map(|proxy| vec![Step::To(proxy.into()), Step::Return]);
    for steps in [from_here].into_iter().chain(to_namespace) {
        let steps = [was_to_ours.clone()].into_iter().chain(steps);
        rules.hook(ChainKind::Nat, HookPoint::Postrouting, BEFORE_DOCKER_SNAT, rule(family, steps));
    }
}

/// Spares neighbours the masquerading.
///
/// The nodes of a balancer's own cluster are not spared. A node would hand the replies to itself or
/// to its own pods, and never send them over the bridge.
fn add_kept_clients(rules: &mut Ruleset, segment: &Segment, own: IpAddr) {
    let (site, family) = (&segment.site, Family::of(own));
    for (cluster, _) in segment.frontends.keeping_clients().filter(|(_, of)| *of == family) {
        // Services that share an address can differ in their mode, and masquerading works for all.
        let is_kept = |address: &IpAddr| {
            let mut frontends = segment.frontends.at(*address).map(|(_, frontend)| frontend);
            family.holds(*address)
                && frontends.all(|port| port.keeps_clients && *port.owner.cluster == *cluster)
        };
        let addresses =
            segment.addresses().into_iter().filter(is_kept).map(Element::Address).collect();
        let nodes = site.nodes.iter().filter(|(node, of)| family.holds(**node) && *of == cluster);
        let nodes: BTreeSet<Element> = nodes.map(|(node, _)| Element::Address(*node)).collect();
        if nodes.is_empty() {
            continue;
        }
        let keeping = Name::new(family.either("keeping4", "keeping6")).child(cluster);
        let own_nodes = Name::new(family.either("nodes4", "nodes6")).child(cluster);
        rules.declare(&keeping, family, SetKind::Addresses).elements = addresses;
        rules.declare(&own_nodes, family, SetKind::Addresses).elements = nodes;
        for subnet in site.subnets.iter().filter(|subnet| subnet.family() == family) {
            let steps = [
                Step::OriginallyToSet(family, keeping.clone()),
                Step::From(subnet.prefix),
                Step::NotFrom(own.into()),
                Step::NotFromSet(family, own_nodes.clone()),
                Step::Return,
            ];
            rules.hook(
                ChainKind::Nat,
                HookPoint::Postrouting,
                BEFORE_DOCKER_SNAT,
                rule(family, steps),
            );
        }
    }
}

/// Matches the connections whose replies would not come back through this kernel by themselves.
fn masqueraded(site: &Site, own: IpAddr) -> Vec<Vec<Step>> {
    match site.role {
        Role::Container | Role::Portmap => vec![vec![]],
        Role::Loopback => vec![],
        Role::Bridge => {
            let subnets = site.subnets.iter().filter(|subnet| subnet.family().holds(own));
            let neighbours =
                subnets.clone().map(|s| vec![Step::From(s.prefix), Step::NotFrom(own.into())]);
            // Nothing beyond this machine has a route back to the gateway's address.
            let leaving = subnets.map(|subnet| Step::NotTo(subnet.prefix));
            let not_to_a_node = Step::Marked(Mark(0));
            let outward = [Step::From(own.into()), not_to_a_node].into_iter().chain(leaving);
            neighbours.chain([outward.collect()]).collect()
        }
    }
}

fn dispatch() -> Name {
    Name::new("dispatch")
}

impl Ruleset {
    /// Adds a rule for packets that arrive from a link. Call it before the jump to `dispatch` is added.
    fn before_dispatch(&mut self, rule: Rule) {
        self.hook(ChainKind::Nat, HookPoint::Prerouting, BEFORE_DOCKER_DNAT, rule);
    }

    /// Adds a rule that every packet meets before it is translated or its reverse path is checked.
    fn before_nat(&mut self, point: HookPoint, rule: Rule) {
        let hook = Hook { kind: ChainKind::Filter, point, priority: BEFORE_REVERSE_PATH_FILTERS };
        self.hook_as(&format!("early-{point}"), hook, rule);
    }
}
