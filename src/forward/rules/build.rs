//! Turns segments into rules. Each priority below gives the reason for its hook.
//!
//! A connection's first packet meets the nat hooks of `prerouting` or `output`. One look-up of address,
//! protocol and port in a verdict map leads it to its frontend's chain, and any other port of our addresses
//! is refused. Clients on the bridge are masqueraded, because their replies would bypass this kernel. The
//! host keeps its address, and so do neighbours where the pod or the proxy could see it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::frontend::{FrontendRules, add_ranges, frontend_map, site_object};
use super::{
    BEFORE_CONNTRACK, ChainKind, Element, Hook, HookPoint, Ruleset, SetKind, Step, faults, link,
    rule,
};
use crate::forward::delta::Delta;
use crate::forward::{Mark, Name, Role, Segment, Site};
use crate::model::{Family, Feature, Front, Protocol, Sources};

/// Docker's DNAT, at -100, takes any local address on a published port.
const BEFORE_DOCKER_DNAT: i32 = -110;
/// Connections are looked up at -200. NixOS checks the reverse path at -150, and firewalld at 10.
const BEFORE_REVERSE_PATH_FILTERS: i32 = -160;
/// Under passthrough every packet gets its connection's mark here, and a policy rule routes it to that node.
const AFTER_DNAT: i32 = -90;
/// On `input`, where the datagrams that were marked and sent to the gateway are rejected or dropped.
const BEFORE_FIREWALLS: i32 = -10;
/// Masquerading comes before Docker's own, and after the source ranges have been checked.
const BEFORE_DOCKER_SNAT: i32 = 90;
/// Only after the masquerading is it known which neighbours have kept their address.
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

    let mut address_sets = Vec::new();
    for own in Family::BOTH.into_iter().filter_map(|family| family.pick(&site.own)) {
        let family = Family::of(own);
        let ours = site_object(family.either("addresses4", "addresses6"), site);
        address_sets.push((family, ours.clone()));
        SiteRules { rules, segment, site, family, own, ours }.add(&closed, &denied);
    }
    faults::add(rules, site);
    if site.takes_link {
        link::guard(rules, site, &address_sets);
    }
}

/// Writes the rules of one site for one family.
struct SiteRules<'a> {
    rules: &'a mut Ruleset,
    segment: &'a Segment,
    site: &'a Site,
    family: Family,
    /// This kernel's address on the link.
    own: IpAddr,
    /// The set of the site's addresses.
    ours: Name,
}

impl SiteRules<'_> {
    fn add(&mut self, closed: &Name, denied: &Name) {
        let Self { segment, site, family, .. } = *self;
        self.declare_addresses(&self.ours.clone(), segment.addresses());
        self.add_refusals(closed, denied);
        if site.role == Role::Bridge {
            self.keep_clients_of_proxy();
        }
        if site.role == Role::Container {
            self.hide_probes();
        }
        if segment.keeps_clients() {
            self.add_kept_clients();
            self.mark_kept_clients();
        }
        self.add_masquerading();

        // A reply that outlives its entry would start one the wrong way round, which the client's
        // next datagrams would follow past our rules.
        if segment.has_passthrough(family) {
            self.add_passthrough();
            self.before_dispatch([self.is_from_ours(), Step::Drop]);
        } else if site.role == Role::Bridge {
            // Here it comes from the forwarder container that this machine takes over from. TCP
            // recovers by itself, and may be that of a container which Docker has given the address.
            for protocol in [Protocol::Udp, Protocol::Sctp].map(Protocol::number) {
                self.before_dispatch([Step::Protocol(protocol), self.is_from_ours(), Step::Drop]);
            }
        }
        if site.pod_marks.keys().any(|node| family.holds(*node)) {
            self.add_pod_marking();
        }
        if site.role == Role::Loopback {
            // Where the bridge is local, this hook also sees what containers send to the forwarder.
            self.before_dispatch([self.is_to_ours(), Step::Return]);
        }
        if site.role == Role::Portmap {
            // The forwarder trusts this container, so its neighbours must not get in through it.
            for subnet in site.subnets_of(family) {
                let not_gateway = Step::NotFrom(subnet.gateway.into());
                self.before_dispatch([Step::From(subnet.prefix), not_gateway, Step::Drop]);
            }
        }
    }

    fn add_refusals(&mut self, closed: &Name, denied: &Name) {
        let family = self.family;
        // A client of a loopback alias has the alias as its source, so our own reset goes there too.
        let unlisted = [self.is_to_ours(), Step::ClientToServer, Step::Goto(closed.clone())];
        self.rules.append(&dispatch(), rule(family, unlisted));

        // A passthrough address cannot be a packet's source, so our own answers in its place.
        let (is_icmp, to_us) = (Step::Protocol(family.either(1, 58)), Step::Dnat(self.own, None));
        self.rules.append(closed, rule(family, [is_icmp, to_us.clone()]));
        // A datagram stopped on output fails the sender's `send` with EPERM, so it dies on input.
        for (chain, mark, end) in
            [(closed, Mark::REFUSED, Step::Reject), (denied, Mark::DENIED, Step::Drop)]
        {
            self.rules.append(chain, rule(family, [Step::SetMark(mark), to_us.clone()]));
            let stop =
                rule(family, [Step::Marked(mark), Step::ClientToServer, self.was_to_ours(), end]);
            self.rules.hook(ChainKind::Filter, HookPoint::Input, BEFORE_FIREWALLS, stop);
        }
    }

    /// Keeps the container's own connections from ending their handshake, which a shell cannot do by
    /// itself. A probe then leaves no trace in a pod. A health check's request still ends it, as it has data.
    fn hide_probes(&mut self) {
        const FIN: u8 = 0x01;
        const ACK: u8 = 0x10;
        const FIN_SYN_RST_PSH_ACK: u8 = 0x1f;
        // Conntrack must not take the handshake for complete.
        let hook =
            Hook { kind: ChainKind::Filter, point: HookPoint::Output, priority: BEFORE_CONNTRACK };
        for (flags, end) in [
            (Step::TcpFlags(FIN_SYN_RST_PSH_ACK, ACK), Step::Drop),
            (Step::TcpFlags(FIN, FIN), Step::Reset),
        ] {
            let steps = [Step::From(self.own.into()), flags, end];
            self.rules.hook_as("probes", hook, rule(self.family, steps));
        }
    }

    /// Returns a jump to a chain that puts a connection's mark on its packet. Each node needs a rule,
    /// because only recent kernels can merge one mark into another.
    fn add_marking(&mut self, kind: &str, marks: &BTreeMap<IpAddr, Mark>) -> Step {
        let name = site_object(kind, self.site);
        let chain = self.rules.chains.entry(name.clone()).or_default();
        for (_, &mark) in marks.iter().filter(|(node, _)| self.family.holds(**node)) {
            chain
                .rules
                .push(rule(None, [Step::Marked(mark), Step::MarkPacket(mark), Step::Return]));
        }
        Step::Jump(name)
    }

    fn add_passthrough(&mut self) {
        let marking = self.add_marking(self.family.either("marks4", "marks6"), &self.site.marks());

        // A node sends back what kube-proxy does not know yet. Each further round would be
        // masqueraded to another port, and spoil that one in the node's conntrack table.
        self.before_dispatch([Step::From(self.own.into()), self.is_to_ours(), Step::Drop]);

        // Only the node's table leads back to the address, so a reverse path filter drops a reply without its mark.
        self.before_nat(HookPoint::Prerouting, [self.is_from_ours(), marking.clone()]);
        let restore = rule(self.family, [self.is_to_ours(), marking]);
        self.rules.hook(ChainKind::Filter, HookPoint::Prerouting, AFTER_DNAT, restore.clone());
        self.rules.hook(ChainKind::Route, HookPoint::Output, AFTER_DNAT, restore);
    }

    /// The kernel routes a packet anew as soon as it has translated it, so the mark must be on it by
    /// then. Replies need it too, or a reverse path filter finds no route to their pod.
    fn add_pod_marking(&mut self) {
        let kind = self.family.either("pod-marks4", "pod-marks6");
        let marking = self.add_marking(kind, &self.site.pod_marks);
        // Passthrough is left out, because its later hook reroutes only a packet whose mark it has changed.
        for point in [HookPoint::Prerouting, HookPoint::Output] {
            self.before_nat(point, [Step::Translated, self.was_to_ours(), marking.clone()]);
        }
    }

    /// Tells the [bridge table](super::divert) of each neighbour that still has its own address. Every
    /// packet does that, so the table learns of open connections again after it has been repaired.
    fn mark_kept_clients(&mut self) {
        for subnet in self.site.subnets_of(self.family) {
            let steps = [
                Step::NotFrom(self.own.into()),
                Step::From(subnet.prefix),
                Step::ClientToServer,
                self.was_to_ours(),
                Step::MarkPacket(Mark::KEPT),
            ];
            let marking = rule(self.family, steps);
            self.rules.hook(ChainKind::Filter, HookPoint::Postrouting, AFTER_SNAT, marking);
        }
    }

    /// Lets the proxy, and whatever else listens on the gateway, see who is asking.
    fn keep_clients_of_proxy(&mut self) {
        let own = self.own;
        // Docker masquerades all from its subnet that leaves by another link than the bridge, also by
        // loopback. A connection is translated only once, so this translation to itself prevents that.
        let (from_here, to_here) = (Step::From(own.into()), Step::To(own.into()));
        self.source_nat([self.was_to_ours(), from_here, to_here, Step::Snat(own)]);
        // The namespace replies through the gateway.
        if let Some(proxy) = self.family.pick(&self.site.proxy_namespace) {
            self.source_nat([self.was_to_ours(), Step::To(proxy.into()), Step::Return]);
        }
    }

    /// Spares neighbours the masquerading.
    ///
    /// The nodes of a balancer's own cluster are not spared. A node would hand the replies to itself or
    /// to its own pods, and never send them over the bridge.
    fn add_kept_clients(&mut self) {
        let Self { segment, site, family, own, .. } = *self;
        for (cluster, _) in segment.frontends.keeping_clients().filter(|(_, of)| *of == family) {
            let nodes =
                site.nodes.iter().filter(|(node, of)| family.holds(**node) && *of == cluster);
            let nodes: Vec<IpAddr> = nodes.map(|(node, _)| *node).collect();
            if nodes.is_empty() {
                continue;
            }
            // Services that share an address can differ in their mode, and masquerading works for all.
            let is_kept = |address: &IpAddr| {
                let mut frontends = segment.frontends.at(*address).map(|(_, frontend)| frontend);
                frontends.all(|port| port.keeps_clients && *port.owner.cluster == *cluster)
            };
            let keeping = Name::new(family.either("keeping4", "keeping6")).child(cluster);
            let own_nodes = Name::new(family.either("nodes4", "nodes6")).child(cluster);
            self.declare_addresses(&keeping, segment.addresses().into_iter().filter(is_kept));
            self.declare_addresses(&own_nodes, nodes);
            for subnet in site.subnets_of(family) {
                self.source_nat([
                    Step::OriginallyToSet(family, keeping.clone()),
                    Step::From(subnet.prefix),
                    Step::NotFrom(own.into()),
                    Step::NotFromSet(family, own_nodes.clone()),
                    Step::Return,
                ]);
            }
        }
    }

    /// Masquerades the connections whose replies would not come back through this kernel by themselves.
    fn add_masquerading(&mut self) {
        let Self { site, family, own, .. } = *self;
        match site.role {
            Role::Container | Role::Portmap => {
                self.source_nat([self.was_to_ours(), Step::Masquerade])
            }
            Role::Loopback => {}
            Role::Bridge => {
                // Nothing beyond this machine has a route back to the gateway's address.
                let not_to_a_node = Step::Marked(Mark(0));
                let mut outward = vec![self.was_to_ours(), Step::From(own.into()), not_to_a_node];
                for subnet in site.subnets_of(family) {
                    let (neighbour, not_own) =
                        (Step::From(subnet.prefix), Step::NotFrom(own.into()));
                    self.source_nat([self.was_to_ours(), neighbour, not_own, Step::Masquerade]);
                    outward.push(Step::NotTo(subnet.prefix));
                }
                self.source_nat(outward.into_iter().chain([Step::Masquerade]));
            }
        }
    }

    fn is_from_ours(&self) -> Step {
        Step::FromSet(self.family, self.ours.clone())
    }

    fn is_to_ours(&self) -> Step {
        Step::ToSet(self.family, self.ours.clone())
    }

    fn was_to_ours(&self) -> Step {
        Step::OriginallyToSet(self.family, self.ours.clone())
    }

    /// Makes a set of those of `addresses` that are of this family.
    fn declare_addresses(&mut self, name: &Name, addresses: impl IntoIterator<Item = IpAddr>) {
        let addresses = addresses.into_iter().filter(|address| self.family.holds(*address));
        self.rules.declare(name, self.family, SetKind::Addresses).elements =
            addresses.map(Element::Address).collect();
    }

    /// Adds a rule for packets that arrive from a link. Call it before the jump to `dispatch` is added.
    fn before_dispatch(&mut self, steps: impl IntoIterator<Item = Step>) {
        let rule = rule(self.family, steps);
        self.rules.hook(ChainKind::Nat, HookPoint::Prerouting, BEFORE_DOCKER_DNAT, rule);
    }

    /// Adds a rule that every packet meets before it is translated or its reverse path is checked.
    fn before_nat(&mut self, point: HookPoint, steps: impl IntoIterator<Item = Step>) {
        let hook = Hook { kind: ChainKind::Filter, point, priority: BEFORE_REVERSE_PATH_FILTERS };
        self.rules.hook_as(&format!("early-{point}"), hook, rule(self.family, steps));
    }

    fn source_nat(&mut self, steps: impl IntoIterator<Item = Step>) {
        let rule = rule(self.family, steps);
        self.rules.hook(ChainKind::Nat, HookPoint::Postrouting, BEFORE_DOCKER_SNAT, rule);
    }
}

fn dispatch() -> Name {
    Name::new("dispatch")
}
