//! The chain of one frontend, which the first packet of each of its connections passes.
//!
//! It has the source ranges, a counter, affinity and a random choice of backend, in that order. Backends
//! are plain rules, because an anonymous map for each Service makes loading quadratic. Source ranges are a
//! set that is named by its contents, so a Service costs its ports plus its ranges.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};

use ipnet::IpNet;

use super::record::{Record, ranges_name};
use super::{
    BEFORE_CONNTRACK, ChainKind, Element, Hook, HookPoint, Rule, Ruleset, SetKind, Step, chance,
    rule,
};
use crate::forward::{Mark, Name, Role, Site};
use crate::model::{
    Backend, Family, Front, Frontend, Interception, Protocol, Ranges, Sources, Target,
};

/// Rules are tried in sequence, so more backends than this are split into sub-chains. That also keeps each
/// chain short enough to be rewritten in one [piece](super::pieces).
const MAX_BACKENDS_PER_CHAIN: usize = 16;
/// Probes go to at most this many backends, which is enough for one bad pod not to fail them all.
const PROBED_BACKENDS: usize = 8;

pub struct FrontendRules<'a> {
    site: &'a Site,
    /// Each node's passthrough mark.
    marks: &'a BTreeMap<IpAddr, Mark>,
    front: &'a Front,
    frontend: &'a Frontend,
    name: Name,
}

/// A backend that packets can be sent to.
struct Choice {
    backend: Backend,
    weight: usize,
    /// Also the name of the backend's counter.
    name: Name,
    send: Vec<Step>,
}

impl Choice {
    fn count_and_send(&self) -> impl Iterator<Item = Step> {
        [Step::Count(self.name.clone())].into_iter().chain(self.send.iter().cloned())
    }
}

/// A group of a frontend's backends. It gets its own chains, unless it is the only group.
struct Part<'a> {
    number: usize,
    choices: &'a [Choice],
    /// Matches this group's share of the packets that earlier groups did not take.
    chance: Option<Step>,
}

fn weight_of(choices: &[Choice]) -> usize {
    choices.iter().map(|choice| choice.weight).sum()
}

fn parts(choices: &[Choice]) -> impl Iterator<Item = Part<'_>> {
    let size = MAX_BACKENDS_PER_CHAIN.max(choices.len().isqrt());
    choices.chunks(size).enumerate().map(move |(number, part)| Part {
        number,
        choices: part,
        chance: chance(weight_of(part), weight_of(&choices[number * size..])),
    })
}

impl<'a> FrontendRules<'a> {
    pub fn new(
        site: &'a Site,
        marks: &'a BTreeMap<IpAddr, Mark>,
        front: &'a Front,
        frontend: &'a Frontend,
    ) -> Self {
        Self { site, marks, front, frontend, name: Name::of_frontend(&frontend.owner, front) }
    }

    pub fn add_to(&self, rules: &mut Ruleset) {
        let Self { front, frontend, name, .. } = self;
        let family = front.family();
        let map = rules.declare(&frontend_map(family), family, SetKind::Frontends);
        map.elements.insert(Element::Frontend(**front, name.clone()));

        // A node that does not know the address masquerades the packet and sends it back, so it
        // would go round until its TTL ends. A node that knows the address never sends it here.
        for backend in frontend.backends() {
            if let Backend::Routed { node } = backend {
                rules.append(name, rule(family, [Step::From((*node).into()), Step::Drop]));
            }
        }
        if let Sources::Only(ranges) = &frontend.sources {
            self.check_sources(rules, ranges);
        }

        let is_held = matches!(frontend.target, Target::Held(_));
        if is_held && front.port.protocol == Protocol::Tcp {
            // The client sends its SYN again, and only the one that gets through is counted.
            rules.append(name, rule(None, [Step::Drop]));
        }
        let mut choices = self.choices();
        let is_closed = is_held || choices.is_empty();
        // Declare every counter, so that its value survives while no rule refers to it.
        rules.counters.extend([name.clone(), name.served(), name.refused()]);
        rules.counters.extend(choices.iter().map(|choice| choice.name.clone()));
        let closed = || Step::Goto(site_object("closed", self.site));
        let refused = frontend.weights.refused as usize;
        if refused > 0 && !is_closed {
            let share = chance(refused, refused + weight_of(&choices));
            let refuse = [Step::Count(name.clone()), Step::Count(name.refused()), closed()];
            rules.append(name, self.unless_probe(share.into_iter().chain(refuse)));
        }
        let outcome = if is_closed { name.refused() } else { name.served() };
        let count = [Step::Count(name.clone()), Step::Count(outcome)];
        let record = Record::frontend(front, frontend);
        rules.append(name, self.unless_probe(count).recording(record));
        if is_closed {
            rules.append(name, rule(None, [closed()]));
        }

        if let Some(interception) = &frontend.interception {
            self.intercept(rules, interception, &mut choices);
        }
        if let ([only], Some(socket)) = (&choices[..], frontend.process_socket(front.port.protocol))
            && only.backend == Backend::Dnat(socket)
        {
            for steps in self.steps_to_namespace(socket) {
                let count = Step::Count(only.name.clone());
                let (last, matches) = steps.split_last().expect("it translates");
                let steps = matches.iter().cloned().chain([count, last.clone()]);
                rules.append(name, rule(family, steps));
            }
        }
        if let Some(seconds) = frontend.affinity {
            self.add_affinity(rules, &choices, seconds);
        }
        // Under affinity these rules serve the clients that a full set has no room for. Under a
        // hold no packet reaches them, and they only record the backends.
        self.add_random_pick(rules, &choices);
        self.add_pick_for_probes(rules, &choices);
    }

    /// Only neighbours go to the namespace. This machine's own connections go straight to the socket.
    fn steps_to_namespace(&self, socket: SocketAddr) -> Vec<Vec<Step>> {
        let (site, family) = (self.site, self.front.family());
        let namespace = family.pick(&site.proxy_namespace).filter(|_| {
            site.own.contains(&socket.ip()) && self.front.port.protocol == Protocol::Tcp
        });
        let Some(namespace) = namespace else { return Vec::new() };
        let from = |subnet: IpNet| {
            vec![
                Step::From(subnet),
                Step::NotFrom(socket.ip().into()),
                Step::Protocol(Protocol::Tcp.number()),
                Step::Dnat(namespace, Some(socket.port())),
            ]
        };
        site.subnets_of(family).map(|subnet| from(subnet.prefix)).collect()
    }

    /// Puts the interception before all backends or, in a chain of its own, before one.
    fn intercept(&self, rules: &mut Ruleset, interception: &Interception, choices: &mut [Choice]) {
        let Some(only) = interception.only else {
            return self.add_interception(rules, &self.name, interception);
        };
        if let Some(choice) = choices.iter_mut().find(|choice| choice.backend == only) {
            let chain = choice.name.child("fault");
            self.add_interception(rules, &chain, interception);
            let send = std::mem::replace(&mut choice.send, vec![Step::Goto(chain.clone())]);
            rules.append(&chain, rule(self.front.family(), send));
        }
    }

    fn add_interception(&self, rules: &mut Ruleset, chain: &Name, interception: &Interception) {
        let (Front { address, port }, family) = (*self.front, self.front.family());
        let until = |rules: &mut Ruleset, end| {
            Step::ToSet(family, rules.expiring(&self.name, address, end))
        };
        if let Some((share, end)) = interception.reset {
            let ((share, total), closed) = (share.fraction(), site_object("closed", self.site));
            let steps = [until(rules, end)].into_iter().chain(chance(share, total));
            rules.append(chain, self.unless_probe(steps.chain([Step::Goto(closed)])));
        }
        let Some(relay) = interception.relay else {
            if interception.needs_relay {
                rules.append(chain, rule(None, [Step::Drop]));
            }
            return;
        };
        let protocol = Step::Protocol(port.protocol.number());
        let straight = vec![protocol.clone(), Step::Dnat(relay.ip(), Some(relay.port()))];
        let is_due = interception.relay_until.map(|end| until(rules, end));
        for steps in self.steps_to_namespace(relay).into_iter().chain([straight]) {
            let divert = match is_due.clone() {
                Some(is_due) => self.unless_probe([is_due].into_iter().chain(steps)),
                None => rule(family, steps),
            };
            rules.append(chain, divert);
        }
        // A steady UDP flow keeps its conntrack entry for ever, and never meets these rules again. With a
        // zone of the relay's own it has a second entry, which it uses just for as long as it is diverted.
        if let (Some(is_due), Protocol::Udp) = (is_due, port.protocol) {
            let steps = [is_due, protocol, Step::ToPort(port.number), Step::SetZone(relay.port())];
            for point in [HookPoint::Prerouting, HookPoint::Output] {
                let hook = Hook { kind: ChainKind::Filter, point, priority: BEFORE_CONNTRACK };
                let name = self.name.child(format_args!("zone-{point}"));
                rules.hook_as(name.as_str(), hook, rule(family, steps.clone()));
            }
        }
    }

    fn choices(&self) -> Vec<Choice> {
        let backends = self.frontend.backends();
        let choice = |(backend, name): (&Backend, Name)| {
            let weight = self.frontend.weights.of.get(backend).map_or(1, |weight| *weight as usize);
            Some(Choice { backend: *backend, weight, name, send: self.steps_to(*backend)? })
        };
        backends.iter().zip(self.name.of_backends(backends)).filter_map(choice).collect()
    }

    /// Returns `None` for a node that has no mark.
    fn steps_to(&self, backend: Backend) -> Option<Vec<Step>> {
        match backend {
            Backend::Dnat(address) | Backend::Pod { address, .. } => {
                let mut steps = vec![Step::Protocol(self.front.port.protocol.number())];
                if let Some((_, node)) = backend.behind_node() {
                    let mark = *self.site.pod_marks.get(&node)?;
                    steps.extend([Step::SetMark(mark), Step::MarkPacket(mark)]);
                }
                steps.push(Step::Dnat(address.ip(), Some(address.port())));
                Some(steps)
            }
            // Translating to the same address keeps Docker's DNAT away from the connection.
            Backend::Routed { node } => {
                let mark = *self.marks.get(&node)?;
                Some(vec![Step::SetMark(mark), Step::Dnat(self.front.address, None)])
            }
        }
    }

    /// Makes a rule that kindlb's probes skip, so that they are not counted and get no affinity.
    fn unless_probe(&self, steps: impl IntoIterator<Item = Step>) -> Rule {
        let family = self.front.family();
        // A shell cannot set a TTL, but the forwarder container makes no connections other than probes.
        let own = family.pick(&self.site.own).filter(|_| self.site.role == Role::Container);
        let not_own = own.map(|own| Step::NotFrom(own.into()));
        rule(family, [Step::NotProbe(family)].into_iter().chain(not_own).chain(steps))
    }

    fn check_sources(&self, rules: &mut Ruleset, ranges: &Ranges) {
        let (site, family) = (self.site, self.front.family());
        let mut steps = vec![Step::NotFromSet(family, add_ranges(rules, family, ranges))];
        let admits_gateway =
            || site.subnets.iter().any(|subnet| self.frontend.sources.admit(subnet.gateway));
        let machine = site.machine.iter().filter(|_| admits_gateway());
        let trusted = site.relays.iter().chain(machine).filter(|address| family.holds(**address));
        steps.extend(trusted.map(|address| Step::NotFrom((*address).into())));
        steps.extend([Step::Count(self.name.denied()), Step::Goto(site_object("denied", site))]);
        rules.counters.insert(self.name.denied());
        rules.append(&self.name, rule(family, steps));
    }

    /// Each backend has a set of its clients, because a hash would move clients whenever any backend
    /// comes or goes.
    fn add_affinity(&self, rules: &mut Ruleset, choices: &[Choice], seconds: u32) {
        let family = self.front.family();
        let set_of = |choice: &Choice| choice.name.child(format_args!("{seconds}s"));
        let stay = |first: Option<Step>, choice: &Choice| {
            let remember = Step::Remember(family, set_of(choice));
            self.unless_probe(first.into_iter().chain([remember]).chain(choice.count_and_send()))
        };
        let mut for_new_clients = Vec::new();
        for part in parts(choices) {
            let is_whole = part.choices.len() == choices.len();
            let [known, new] = ["known", "new"].map(|kind| self.name.part(part.number).child(kind));
            for (index, choice) in part.choices.iter().enumerate() {
                rules.declare(&set_of(choice), family, SetKind::Clients(seconds));
                let returning = stay(Some(Step::FromSet(family, set_of(choice))), choice);
                let picked = stay(chance(choice.weight, weight_of(&part.choices[index..])), choice);
                if is_whole {
                    rules.append(&self.name, returning);
                    for_new_clients.push(picked);
                } else {
                    rules.append(&known, returning);
                    rules.append(&new, picked);
                }
            }
            if !is_whole {
                rules.append(&self.name, rule(None, [Step::Jump(known)]));
                for_new_clients.push(rule(None, part.chance.into_iter().chain([Step::Jump(new)])));
            }
        }
        for rule in for_new_clients {
            rules.append(&self.name, rule);
        }
    }

    fn add_random_pick(&self, rules: &mut Ruleset, choices: &[Choice]) {
        if choices.len() <= MAX_BACKENDS_PER_CHAIN {
            return self.add_backend_rules(rules, &self.name, choices);
        }
        for part in parts(choices) {
            let chain = self.name.part(part.number);
            self.add_backend_rules(rules, &chain, part.choices);
            let steps = part.chance.into_iter().chain([Step::Goto(chain)]);
            rules.append(&self.name, self.unless_probe(steps));
        }
    }

    fn add_backend_rules(&self, rules: &mut Ruleset, chain: &Name, choices: &[Choice]) {
        for (index, choice) in choices.iter().enumerate() {
            let share = chance(choice.weight, weight_of(&choices[index..]));
            let steps = share.into_iter().chain(choice.count_and_send());
            let record = Record::backend(choice.backend, self.front, self.frontend);
            rules.append(chain, self.unless_probe(steps).recording(record));
        }
    }

    fn add_pick_for_probes(&self, rules: &mut Ruleset, choices: &[Choice]) {
        let Some(first) = choices.first() else { return };
        let probed: Vec<&Choice> = match first.backend {
            // Each NodePort has its own probe, so one backend is enough to test the rules.
            Backend::Dnat(_) => vec![first],
            // Each node must show that it knows the address.
            Backend::Routed { .. } => choices.iter().collect(),
            Backend::Pod { .. } => {
                choices.iter().step_by(choices.len().div_ceil(PROBED_BACKENDS)).collect()
            }
        };
        for (index, choice) in probed.iter().enumerate() {
            let steps = chance(1, probed.len() - index).into_iter().chain(choice.send.clone());
            rules.append(&self.name, rule(self.front.family(), steps));
        }
    }
}

/// Returns the set that has these ranges. All frontends with the same ranges share it.
pub fn add_ranges(rules: &mut Ruleset, family: Family, ranges: &Ranges) -> Name {
    let name = ranges_name(family, ranges.digest());
    if !rules.sets.contains_key(&name) {
        let merged = IpNet::aggregate(&ranges.list().to_vec());
        rules.declare(&name, family, SetKind::Ranges).elements =
            merged.into_iter().map(Element::Range).collect();
        // No packet goes to this chain. It records the ranges as they were written.
        for range in ranges.list() {
            rules.append(&name, rule(None, [Step::Return]).recording(Record::source(*range)));
        }
    }
    name
}

pub fn frontend_map(family: Family) -> Name {
    Name::new(family.either("frontends4", "frontends6"))
}

pub fn site_object(kind: &str, site: &Site) -> Name {
    Name::new(kind).child(&site.interface)
}
