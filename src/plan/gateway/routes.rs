//! One Gateway's routes, indexed by listener and host, so that an edit rebuilds only its own hosts.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::conditions::StatusEntry;
use super::listeners::Listener;
use super::listeners::ListenerProtocol::{self, Http, Https, Tcp, Udp};
use crate::http::{Entry, HostMap, HostRoutes, Hostname, Rule, Upstream};
use crate::model::{Health, ObjectName, OrdMap, OrdSet, State};
use crate::plan::memo::RouteKey;
use crate::plan::names::WantedName;

/// A Gateway's message names no more routes than this.
const ROUTES_NAMED: usize = 3;

/// Creation time, then name. Of two conflicting routes, the lesser wins.
type Seniority = (i64, RouteKey);

/// What one Gateway has made of a route that names it.
#[derive(Debug, Default)]
pub struct Attachment {
    /// It is written `HTTPRoute NAMESPACE/NAME`.
    pub name: Arc<str>,
    pub created: i64,
    pub hostnames: Vec<Hostname>,
    /// The positions of the listeners that take it. Without any, it is not compiled.
    pub listeners: Vec<usize>,
    pub rules: Vec<Arc<Rule>>,
    pub entries: Vec<Arc<Entry>>,
    pub upstreams: Vec<Arc<Upstream>>,
    /// What its status is to say of the Gateway and of its ListenerSets.
    pub parents: Vec<StatusEntry>,
    /// What each BackendTLSPolicy's status is to say of the Gateway.
    pub policies: Vec<(ObjectName, StatusEntry)>,
    pub names: Vec<WantedName>,
    pub awaits_secrets: bool,
    /// For clients that have got as far as the Gateway.
    pub health: Health,
    /// False for a route that only redirects, which does not show that an app works.
    pub counts_for_gateway: bool,
}

impl Attachment {
    pub fn is_accepted(&self) -> bool {
        self.rules.is_empty() || self.rules.iter().any(|rule| rule.fault.is_none())
    }
}

/// An attachment is replaced whenever it is planned anew, so pointer equality tells what has changed.
impl PartialEq for Attachment {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

#[derive(Clone, Default)]
pub struct RouteIndex {
    pub attachments: OrdMap<RouteKey, Arc<Attachment>>,
    /// The routes that some listener takes, each written `HTTPRoute NAMESPACE/NAME`.
    pub names: OrdSet<Arc<str>>,
    /// There is one for each of the Gateway's listeners, in their order.
    pub listeners: Vec<ListenerRoutes>,
    /// The routes that use each BackendTLSPolicy.
    policy_users: BTreeMap<ObjectName, BTreeSet<Seniority>>,
    awaiting_secrets: BTreeSet<RouteKey>,
    by_state: RoutesByState,
}

#[derive(Clone, Default)]
pub struct ListenerRoutes {
    hostname: Hostname,
    protocol: Option<ListenerProtocol>,
    by_host: BTreeMap<Hostname, BTreeMap<Seniority, Arc<Attachment>>>,
    /// The hosts whose routes have changed since the tables were built.
    stale: BTreeSet<Hostname>,
    pub accepted: usize,
    pub requests: HostMap<HostRoutes>,
    pub streams: HostMap<Arc<Rule>>,
}

impl RouteIndex {
    pub fn new(listeners: &[Listener<'_>]) -> Self {
        let empty = |Listener { hostname, protocol, .. }: &Listener<'_>| ListenerRoutes {
            hostname: hostname.clone(),
            protocol: *protocol,
            ..ListenerRoutes::default()
        };
        Self { listeners: listeners.iter().map(empty).collect(), ..Self::default() }
    }

    /// Returns whether the route had an attachment.
    pub fn remove(&mut self, key: &RouteKey) -> bool {
        let Some(old) = self.attachments.remove(key) else { return false };
        let seniority = (old.created, key.clone());
        self.names.remove(&old.name);
        old.listeners.iter().for_each(|at| self.listeners[*at].remove(&seniority, &old));
        for (policy, _) in &old.policies {
            self.policy_users.get_mut(policy).map(|users| users.remove(&seniority));
        }
        self.policy_users.retain(|_, users| !users.is_empty());
        self.awaiting_secrets.remove(key);
        self.by_state.remove(key, &old);
        true
    }

    pub fn add(&mut self, key: &RouteKey, new: Arc<Attachment>) {
        let seniority = (new.created, key.clone());
        for at in &new.listeners {
            self.names.insert(new.name.clone());
            self.listeners[*at].add(&seniority, &new);
        }
        for (policy, _) in &new.policies {
            self.policy_users.entry(policy.clone()).or_default().insert(seniority.clone());
        }
        self.awaiting_secrets.extend(new.awaits_secrets.then(|| key.clone()));
        self.by_state.add(key, &new);
        self.attachments.insert(key.clone(), new);
    }

    pub fn health(&self) -> Health {
        let mut with_traffic = Cow::Borrowed(&self.by_state);
        let displaced = self.competing().filter(|key| self.displacing(key).is_some());
        for key in BTreeSet::from_iter(displaced) {
            with_traffic.to_mut().remove(key, &self.attachments[key]);
        }
        with_traffic.sum_up(|key| &self.attachments[key])
    }

    /// Returns an older route that gets all the connections of a TCPRoute or a UDPRoute.
    pub fn displacing(&self, key: &RouteKey) -> Option<&Attachment> {
        let places = &self.attachments.get(key).filter(|_| !key.kind.uses_proxy())?.listeners;
        let winners = Vec::from_iter(places.iter().filter_map(|at| self.listeners[*at].oldest()));
        let (_, first) = winners.first()?;
        winners.iter().all(|(winner, _)| *winner != key).then_some(first)
    }

    /// Yields the routes on listeners where only the oldest gets traffic.
    pub fn competing(&self) -> impl Iterator<Item = &RouteKey> {
        let in_kernel = self.listeners.iter().filter(|own| matches!(own.protocol, Some(Tcp | Udp)));
        let routes = in_kernel.flat_map(|listener| listener.by_host.values());
        routes.flat_map(BTreeMap::keys).map(|(_, key)| key)
    }

    pub fn awaits_secrets(&self) -> bool {
        !self.awaiting_secrets.is_empty()
    }

    /// Returns what a policy's status is to say of the Gateway, as its oldest route has found.
    pub fn policy_entry(&self, policy: &ObjectName) -> Option<&StatusEntry> {
        let (_, oldest) = self.policy_users.get(policy)?.first()?;
        let mut entries = self.attachments[oldest].policies.iter();
        entries.find(|(name, _)| name == policy).map(|(_, entry)| entry)
    }
}

impl ListenerRoutes {
    /// A route ranks by its own hostnames, however far the listener's narrows them.
    fn add(&mut self, seniority: &Seniority, route: &Arc<Attachment>) {
        self.accepted += usize::from(route.is_accepted());
        for host in route.hostnames.iter().filter(|host| host.intersects(&self.hostname)) {
            self.by_host.entry(host.clone()).or_default().insert(seniority.clone(), route.clone());
            self.stale.insert(host.clone());
        }
    }

    fn remove(&mut self, seniority: &Seniority, route: &Attachment) {
        self.accepted -= usize::from(route.is_accepted());
        for host in &route.hostnames {
            if self.by_host.get_mut(host).and_then(|routes| routes.remove(seniority)).is_some() {
                self.stale.insert(host.clone());
            }
        }
    }

    /// Brings the tables up to date.
    pub fn rebuild(&mut self) {
        for host in std::mem::take(&mut self.stale) {
            let routes = &self.by_host[&host];
            if matches!(self.protocol, Some(Http | Https)) {
                let mut table = HostRoutes::default();
                let entries = routes.values().flat_map(|route| &route.entries);
                entries.for_each(|entry| table.paths.add(entry.clone()));
                self.requests.set(&host, (!routes.is_empty()).then_some(table));
            } else {
                self.streams
                    .set(&host, routes.values().find_map(|route| route.rules.first().cloned()));
            }
            if routes.is_empty() {
                self.by_host.remove(&host);
            }
        }
    }

    pub fn oldest(&self) -> Option<(&RouteKey, &Attachment)> {
        let firsts = self.by_host.values().filter_map(BTreeMap::first_key_value);
        firsts.min_by_key(|(seniority, _)| *seniority).map(|((_, key), route)| (key, &**route))
    }
}

/// The routes that count for a Gateway, by their state. An edit of one visits no other.
#[derive(Clone, Default)]
struct RoutesByState {
    ready: usize,
    others: BTreeMap<State, BTreeSet<RouteKey>>,
}

impl RoutesByState {
    fn add(&mut self, key: &RouteKey, route: &Attachment) {
        match route.health.state {
            _ if !route.counts_for_gateway => {}
            State::Ready => self.ready += 1,
            state => drop(self.others.entry(state).or_default().insert(key.clone())),
        }
    }

    fn remove(&mut self, key: &RouteKey, route: &Attachment) {
        match route.health.state {
            _ if !route.counts_for_gateway => {}
            State::Ready => self.ready -= 1,
            state => drop(self.others.entry(state).or_default().remove(key)),
        }
    }

    /// A new route that has not been observed yet does not make a working Gateway pending.
    fn sum_up<'a>(&self, route: impl Fn(&RouteKey) -> &'a Attachment) -> Health {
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
