//! Everything that is particular to Ingress. A cluster's Ingresses share one balancer and its route tables.

mod backends;
mod class;
mod guards;
mod nginx;
mod passthrough;
mod policies;
mod rules;
mod status;
mod tls;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::class::{IngressSettings, Server};
use self::nginx::Behaviour;
pub use self::status::withdrawn;
use super::address::{AddressRequest, AddressSpace, Assignment};
use super::proxied::{self, Proxied, ProxyPlanner};
use super::service::annotations::{HOST_PORTS, parse_addresses};
use super::{ClusterPlan, Settings};
use crate::http::{Handling, HostMap, Hostname, ListenerTable, PortTable, Upstream};
use crate::model::{
    Balancer, Family, HostPort, Ingress, ObjectName, Objects, Owner, Port, Problem, ProxiedPort,
    ProxyLegs, Reason, ServicePort, is_user_annotation,
};

const HTTP: u16 = 80;
const HTTPS: u16 = 443;

/// What is planned for all of one cluster's Ingresses, beside their balancer.
#[derive(Debug)]
pub struct IngressesPlan {
    pub owner: Owner,
    pub proxied: Proxied,
    pub ingresses: BTreeMap<ObjectName, IngressPlan>,
    /// Each Secret that it needs has been read.
    pub is_current: bool,
}

#[derive(Debug)]
pub struct IngressPlan {
    pub object: Arc<Ingress>,
    /// This is its place in the order of age.
    rank: usize,
    pub problems: Vec<Problem>,
    /// Each is written `HOST/PATH`.
    pub routes: Vec<String>,
    pub upstreams: Vec<Arc<Upstream>>,
    pub host_ports: Vec<HostPort>,
    /// Another Ingress has one of its paths, or its default backend.
    has_lost_a_rule: bool,
}

impl IngressPlan {
    /// Tells whether other Ingresses have all its rules. It then gets no address, so that whoever
    /// waits for one does not go on to test another's pods.
    pub fn is_displaced(&self) -> bool {
        self.has_lost_a_rule && self.routes.is_empty()
    }

    fn warn(&mut self, problem: Problem) {
        if !self.problems.contains(&problem) {
            self.problems.push(problem);
        }
    }
}

/// The Ingresses that are kindlb's in one cluster.
pub(super) struct IngressInput<'a> {
    owner: Owner,
    /// The oldest is first, and wins every conflict.
    ingresses: Vec<(&'a ObjectName, &'a Arc<Ingress>)>,
    families: Vec<Family>,
    previous: Option<&'a Balancer>,
}

/// One Ingress while the tables are being made.
struct Member<'a> {
    name: &'a ObjectName,
    object: &'a Ingress,
    behaviour: Behaviour,
}

/// Returns `None` while it is not known which Ingresses there are, or whose they are.
pub(super) fn admit<'a>(
    cluster: &str,
    objects: &'a Objects,
    legs: Option<&ProxyLegs>,
    settings: &Settings,
    before: Option<&'a ClusterPlan>,
) -> Option<IngressInput<'a>> {
    let classes = objects.ingress.classes.as_ref()?;
    let mut ingresses: Vec<_> = objects.ingress.ingresses.as_ref()?.iter().collect();
    ingresses.retain(|(_, ingress)| settings.ingress.server_of(ingress, classes) == Server::Kindlb);
    // Times of creation are in whole seconds. Among equals, one that is being served keeps what it has.
    let ranks = before.and_then(|before| before.ingress.as_ref()).map(|plan| &plan.ingresses);
    let rank = |name, ingress: &Ingress| {
        let earlier =
            ranks.and_then(|ranks| ranks.get(name)).filter(|it| it.object.uid == ingress.uid);
        earlier.map_or(usize::MAX, |it| it.rank)
    };
    // The pods of one that is being deleted go first, and its successor may be there already.
    ingresses.sort_by_cached_key(|(name, ingress)| {
        (objects.ingress.is_leaving(name), ingress.created, rank(*name, ingress))
    });
    let owner = Owner::of_all_ingresses(cluster);
    let previous = before.and_then(|it| it.balancers.get(&owner.as_stored())).map(Arc::as_ref);
    Some(IngressInput { owner, ingresses, families: proxied::families(objects, legs), previous })
}

impl<'a> IngressInput<'a> {
    pub fn is_empty(&self) -> bool {
        self.ingresses.is_empty()
    }

    pub fn address_request(&'a self, space: &'a AddressSpace<'a>) -> AddressRequest<'a> {
        let all = || self.ingresses.iter().map(|(_, ingress)| ingress);
        let published = all().find(|ingress| ingress.has_our_status());
        let recorded = all().find_map(|it| parse_addresses(it.published.assigned.as_ref()?).ok());
        AddressRequest {
            owner: &self.owner,
            space,
            // A Service that was served before kindlb had Ingress must not lose an address to it.
            created: i64::MAX,
            families: &self.families,
            named: Some(Vec::new()),
            problems: Vec::new(),
            serving: self.previous,
            published: published.iter().flat_map(|it| it.published.addresses()).collect(),
            recorded: recorded.unwrap_or_default(),
            ports: Vec::new(),
            sharing: None,
        }
    }

    pub fn plan(
        &self,
        assignment: Assignment,
        proxy: &mut ProxyPlanner<'a, '_>,
        planned: &mut ClusterPlan,
    ) {
        let (balancer, plan) = self.compile(assignment, proxy);
        planned.balancers.insert(self.owner.as_stored(), Arc::new(balancer));
        planned.ingress = Some(Arc::new(plan));
    }

    fn compile(
        &self,
        assignment: Assignment,
        proxy: &mut ProxyPlanner<'a, '_>,
    ) -> (Balancer, IngressesPlan) {
        let Assignment { addresses, problems } = assignment;
        let mut balancer = Balancer { addresses, problems, ..Balancer::new(self.owner.clone()) };
        let mut proxied = Proxied { ports: ports(), ..Proxied::default() };
        let (members, mut plans): (Vec<Member<'a>>, Vec<IngressPlan>) =
            (self.ingresses.iter().enumerate())
                .map(|(rank, (name, object))| read(name, object, rank, &proxied.ports, proxy))
                .unzip();
        for wanted in plans.iter().flat_map(|plan| &plan.host_ports) {
            if !balancer.host_ports.contains(wanted) {
                balancer.host_ports.push(*wanted);
            }
        }

        let certificates = tls::certificates(&members, &mut plans, proxy);
        let served =
            rules::compile(&members, &mut plans, &certificates, &balancer.host_ports, proxy);
        let mut plain = HostMap::default();
        plain.get_or_insert(&Hostname::default(), || ListenerTable {
            name: "http".to_owned(),
            handling: Handling::Http(served.requests.clone()),
        });
        let secure = tls::listeners(certificates, &served);
        for (number, listeners) in [(HTTP, plain), (HTTPS, secure)] {
            let port = ProxiedPort { owner: self.owner.clone(), number };
            let routes = members.iter().map(Member::route).collect();
            let awaits_secrets = proxy.lacks_material();
            let table =
                PortTable { port, is_tls: number == HTTPS, listeners, routes, awaits_secrets };
            if !balancer.addresses.is_empty() {
                proxy.serve(table, &mut balancer, &mut proxied);
            }
        }
        proxied.upstreams = served.upstreams;
        let plan = IngressesPlan {
            owner: self.owner.clone(),
            proxied,
            ingresses: members.iter().map(|member| member.name.clone()).zip(plans).collect(),
            is_current: !proxy.take_lack_of_material(),
        };
        (balancer, plan)
    }
}

pub fn ports() -> Vec<ServicePort> {
    let port = |(name, number): (&str, u16)| ServicePort {
        name: name.to_owned(),
        port: Port::tcp(number),
        node_port: None,
        app_protocol: None,
    };
    [("http", HTTP), ("https", HTTPS)].map(port).into()
}

/// Reads an Ingress's annotations.
fn read<'a>(
    name: &'a ObjectName,
    object: &'a Arc<Ingress>,
    rank: usize,
    ports: &[ServicePort],
    proxy: &mut ProxyPlanner<'a, '_>,
) -> (Member<'a>, IngressPlan) {
    let (behaviour, problems) = Behaviour::of(object, proxy);
    let mut plan = IngressPlan {
        object: object.clone(),
        rank,
        problems,
        routes: Vec::new(),
        upstreams: Vec::new(),
        host_ports: Vec::new(),
        has_lost_a_rule: false,
    };
    if let Some(cause) = &behaviour.closure {
        plan.warn(
            Reason::IngressClosed.because(format!(
                "{cause}; the Ingress is closed until that is changed or removed"
            )),
        );
    }
    for (key, value) in object.annotations.iter().filter(|(key, _)| is_user_annotation(key)) {
        if key != HOST_PORTS {
            plan.warn(
                Reason::UnsupportedAnnotation
                    .because(format!("{key}: on an Ingress kindlb reads only {HOST_PORTS}")),
            );
            continue;
        }
        // A typo leaves in force what was working.
        plan.host_ports = proxied::host_ports(value, ports).unwrap_or_else(|fault| {
            plan.warn(Reason::InvalidAnnotation.because(format!("{HOST_PORTS}: {fault}")));
            let earlier =
                proxy.before.and_then(|before| before.ingress.as_ref()?.ingresses.get(name));
            earlier.map(|it| it.host_ports.clone()).unwrap_or_default()
        });
    }
    (Member { name, object, behaviour }, plan)
}

impl<'a> Member<'a> {
    /// Returns its name as its rules and the metrics have it.
    fn route(&self) -> Arc<str> {
        format!("Ingress {}", self.name).into()
    }

    /// Yields the host of each rule, which is empty for any host.
    fn hosts(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.object.rules.iter().map(|rule| rule.host.as_str())
    }

    fn lost_to(&self, what: &str) -> Problem {
        Reason::RuleConflict
            .because(format!("{what} goes to the older Ingress {}; change one of them", self.name))
    }
}

/// Returns the same host with or without `www.` in front.
fn other_spelling(host: &str) -> Option<String> {
    let other = host.strip_prefix("www.").map_or_else(|| format!("www.{host}"), str::to_owned);
    (!host.is_empty() && !host.starts_with('*')).then_some(other)
}

/// Returns a host as people would write it, where it may be any.
fn shown(host: &str) -> &str {
    if host.is_empty() { "*" } else { host }
}

/// Returns the wildcard that would cover a host.
fn wildcard_over(host: &str) -> Option<String> {
    host.split_once('.').map(|(_, parent)| format!("*.{parent}"))
}
