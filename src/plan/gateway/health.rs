//! The health of a route on one Gateway, and of all of a Gateway's routes.

use std::collections::{BTreeMap, BTreeSet};

use super::backends::service_port;
use super::listeners::Listener;
use super::routes::Attachment;
use crate::http::{Hostname, Rule};
use crate::model::gateway::{ApiKind, BackendRef, Meta, Object, RouteSpec};
use crate::model::{Family, Health, Reason, State};
use crate::plan::memo::RouteKey;
use crate::plan::pod_health;
use crate::plan::proxied::{ProxyPlanner, wrong_hosts};

/// A Gateway's message names no more routes than this.
const ROUTES_NAMED: usize = 3;

/// What a route's health takes from a listener, beside the Gateway's spec.
#[derive(Clone, PartialEq)]
pub struct ListenerFacts {
    name: String,
    hostname: Hostname,
    why_broken: Option<String>,
    /// The hosts that its certificates are for.
    certified: Vec<String>,
}

impl ListenerFacts {
    pub fn of(listener: &Listener<'_>) -> Self {
        let pairs = listener.tls.iter().flat_map(|tls| &tls.certificates);
        Self {
            name: listener.entry.name.clone(),
            hostname: listener.hostname.clone(),
            why_broken: listener.report.not_programmed.as_ref().map(|why| why.message.clone()),
            certified: pairs.flat_map(|pair| pair.hosts()).collect(),
        }
    }

    /// Tells whether clients of these hosts get through the listener.
    pub fn health(&self, hosts: &[Hostname]) -> Health {
        let name = &self.name;
        if let Some(cause) = &self.why_broken {
            let message = format!("the listener {name} serves nothing: {cause}");
            return Health::failing(Reason::InvalidListener.because(message));
        }
        let served = hosts.iter().filter(|host| host.intersects(&self.hostname));
        let exact = served.filter_map(|host| host.exact().or(self.hostname.exact()));
        Health::answering(wrong_hosts(&self.certified, exact).map(|cause| {
            Reason::InvalidCertificate.because(format!("the listener {name} has a {cause}"))
        }))
    }
}

/// Sums up the rules that have a backend or are invalid. Returns `None` for a route that only redirects.
pub fn of_rules(
    route: &Object<RouteSpec>,
    attachment: &Attachment,
    proxy: &mut ProxyPlanner<'_>,
) -> Option<Health> {
    let mut parts = Vec::new();
    for (index, rule) in attachment.rules.iter().enumerate() {
        let health = if let Some(fault) = &rule.fault {
            Some(Health::failing(Reason::InvalidRule.because(fault)))
        } else if route.meta.kind.uses_proxy() {
            let weighted = rule.backends.iter().filter(|backend| backend.weight > 0);
            Health::of_parts(weighted.map(|backend| backend.upstream.health()))
        } else {
            let all = route.spec.rules[index].backend_refs.iter();
            let weighted = all.filter(|backend| backend.weight != Some(0));
            Health::of_parts(weighted.map(|backend| in_kernel(&route.meta, backend, proxy)))
        };
        parts.extend(match attachment.rules.len() {
            1 => health,
            _ => health.map(|health| health.of(format_args!("rule {}", rule.name))),
        });
    }
    let redirects = |rule: &Rule| rule.policies.iter().any(|policy| policy.always_redirects());
    if parts.is_empty() && !attachment.rules.iter().any(|rule| redirects(rule)) {
        parts.push(Health::failing(Reason::InvalidRule.because("no rule has a backend")));
    }
    Health::of_parts(parts)
}

/// Observes a backend of a TCPRoute or a UDPRoute. Datagrams cannot be probed.
fn in_kernel(route: &Meta, backend: &BackendRef, proxy: &mut ProxyPlanner<'_>) -> Health {
    let port = match service_port(proxy, route, &backend.reference()) {
        Ok(port) => port,
        Err(invalid) => return Health::failing(Reason::InvalidBackend.because(invalid.message)),
    };
    let [first, second] = Family::BOTH.map(|family| proxy.pods(&port, family));
    let choice = if first.chosen.is_empty() && !second.chosen.is_empty() { second } else { first };
    let health = if choice.chosen.is_empty() {
        Health::failing(choice.problem().unwrap_or_else(|| proxy.why_no_endpoint(&port)))
    } else if route.kind == ApiKind::TcpRoute {
        pod_health::sum_up(&proxy.lender.probe_all(&choice, proxy.context, &mut proxy.reads))
    } else {
        Health::READY
    };
    health.of(format_args!("the backend {}:{}", port.service, port.port.port.number))
}

/// The attached routes that have a backend, by their state. An edit of one visits no other.
#[derive(Clone, Default)]
pub struct RoutesByState {
    ready: usize,
    others: BTreeMap<State, BTreeSet<RouteKey>>,
}

impl RoutesByState {
    pub fn add(&mut self, key: &RouteKey, route: &Attachment) {
        match route.health.state {
            _ if !route.counts_for_gateway => {}
            State::Ready => self.ready += 1,
            state => drop(self.others.entry(state).or_default().insert(key.clone())),
        }
    }

    pub fn remove(&mut self, key: &RouteKey, route: &Attachment) {
        match route.health.state {
            _ if !route.counts_for_gateway => {}
            State::Ready => self.ready -= 1,
            state => drop(self.others.entry(state).or_default().remove(key)),
        }
    }

    /// A new route that has not been observed yet does not make a working Gateway pending.
    pub fn sum_up<'a>(&self, route: impl Fn(&RouteKey) -> &'a Attachment) -> Health {
        let first = |state| {
            let keys = self.others.get(&state).into_iter().flatten().take(ROUTES_NAMED);
            keys.map(&route).map(|route| route.health.clone().of(&route.name))
        };
        let observed = first(State::Failing).chain(first(State::Degraded));
        let mut health =
            Health::of_parts(observed.chain((self.ready > 0).then_some(Health::READY)));
        if !health.as_ref().is_some_and(|health| health.state.answers()) {
            health = first(State::Pending).next().or(health);
        }
        let mut health = health.unwrap_or(Health::READY);
        health.problems.truncate(ROUTES_NAMED);
        health
    }
}
