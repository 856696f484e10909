//! The jobs for Ingresses, and what they keep between runs. Rules conflict only within a host, so an
//! edit compiles only its own hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use itertools::Itertools;

use super::class::Server;
use super::member::{
    Certificate, HTTP, HTTPS, HostShare, Member, Rank, Shares, ports, wildcard_over,
};
use super::passthrough::has_host_in;
use super::rules::{self, CompiledHost};
use super::status::{IngressPlan, withdrawn};
use super::tls;
use crate::http::{Entry, Handling, HostMap, HostRoutes, Hostname, PortTable, Routes, Syntax};
use crate::model::{
    Family, HostPort, Ingress, IngressObjects, ObjectName, Objects, OrdSet, Owner, OwnerKind,
    ProxiedPort, Reason, StatusUpdate, assign, changed_keys,
};
use crate::plan::address::AddressRequest;
use crate::plan::memo::{Job, Key, Memo};
use crate::plan::names;
use crate::plan::options::Settings;
use crate::plan::output::{ClusterPlan, Unserved};
use crate::plan::proxied::{Patterns, Proxied, ProxyPlanner};
use crate::plan::reads::Reads;
use crate::plan::served::{Served, Source};
use crate::plan::service::annotations::{IPS, parse_addresses};
use crate::plan::service::status::Withdrawal;

#[derive(Clone, Default)]
pub struct Ingresses {
    /// Each Ingress that is kindlb's, with its rank.
    pub ranks: BTreeMap<ObjectName, (Arc<Ingress>, Rank)>,
    pub arrivals: u64,
    members: BTreeMap<Rank, Arc<Member>>,
    /// Each host, with each member that affects it.
    by_host: BTreeSet<(Arc<str>, Rank)>,
    with_host_ports: BTreeSet<Rank>,
    with_addresses: BTreeSet<Rank>,
    with_source_ranges: BTreeSet<Rank>,
    awaiting_secrets: BTreeSet<Rank>,
    route_names: OrdSet<Arc<str>>,

    /// What each member has got on each host.
    shares: BTreeMap<(Arc<str>, Rank), Arc<HostShare>>,
    wildcards: BTreeMap<Arc<str>, Certificate>,
    requests: HostMap<HostRoutes>,
    fallback: Option<Arc<Entry>>,
    listeners: HostMap<Handling>,
}

/// Returns the keys of one host in `by_host` and in `shares`.
fn all_on(host: &Arc<str>) -> RangeInclusive<(Arc<str>, Rank)> {
    (host.clone(), Rank::FIRST)..=(host.clone(), Rank::LAST)
}

pub fn schedule_changes(old: &IngressObjects, new: &IngressObjects, memo: &mut Memo) {
    for namespace in changed_keys(&old.deleting_namespaces, &new.deleting_namespaces) {
        memo.invalidate(&Key::Namespace(namespace.as_str().into()));
    }
    let [before, now] = [old, new].map(|objects| objects.ingresses.clone().unwrap_or_default());
    changed_keys(&before, &now).for_each(|name| memo.schedule(Job::Ingress(name.clone())));
    if old.classes != new.classes {
        now.keys().for_each(|name| memo.schedule(Job::Ingress(name.clone())));
    }
}

fn schedule_host(host: &Arc<str>, memo: &mut Memo) {
    if let Some(wildcard) = wildcard_over(host) {
        memo.invalidate(&Key::Subdomains(wildcard));
    }
    memo.invalidate(&Key::HostMembers(host.clone()));
    memo.schedule(Job::IngressHost(host.clone()));
}

/// Returns the host for which this one is a `server-alias`. A host that has rules is no alias.
fn original_of<'m>(host: &'m str, members: &[&'m Member], shares: &mut Shares) -> Option<&'m str> {
    let aliasing = |member: &&'m Member| {
        let original = member.hosts().find(|own| !own.is_empty())?;
        member.behaviour.aliases.iter().any(|alias| alias == host).then_some((*member, original))
    };
    let with_rules =
        members.iter().find(|member| member.has_host(host)).map(|member| (*member, host));
    let (winner, original) = with_rules.or_else(|| members.iter().find_map(aliasing))?;
    let others = members.iter().filter_map(aliasing).filter(|(_, name)| *name != original);
    for (loser, _) in others.filter(|(other, _)| other.rank != winner.rank) {
        let cause = format!(
            "its server-alias {host} goes to the Ingress {}; change one of them",
            winner.name
        );
        shares.warn(loser, Reason::RuleConflict.because(cause));
    }
    with_rules.is_none().then_some(original)
}

impl Ingresses {
    /// Decides whose an Ingress is, reads it, and schedules the hosts that this changes.
    pub fn read(
        &mut self,
        owner: &Owner,
        objects: &Objects,
        settings: &Settings,
        reads: &mut Reads<'_>,
        patterns: &mut Patterns,
        plan: &mut ClusterPlan,
    ) {
        let (name, objects) = (&owner.object, &objects.ingress);
        let Some((object, classes)) = objects.get(name).zip(objects.classes.as_ref()) else {
            reads.retire();
            assign(&mut plan.unserved, owner, None);
            return self.replace_member(name, None, reads.memo);
        };
        let (member, unserved) = match settings.ingress.server_of(object, classes) {
            Server::Kindlb => {
                let is_leaving = object.deleting || reads.is_being_deleted(&name.namespace);
                let arrival = self.arrival_of(name, &object.uid);
                let rank = Rank { is_leaving, created: object.created, arrival };
                let earlier = plan.served.get(owner).and_then(|served| served.as_ingress());
                let host_ports = earlier.map_or(&[][..], |earlier| &earlier.host_ports);
                let ignored = &settings.ingress.ignored_annotations;
                let member =
                    Member::read((name, object), rank, host_ports, ignored, reads, patterns);
                (Some(member), None)
            }
            server => {
                let remainder = withdrawn(object, Withdrawal::Cleanup);
                let withdrawal = StatusUpdate::of_ingress(owner.clone(), object, remainder);
                let orphaned = if let Server::Nobody(why) = server { Some(why) } else { None };
                (None, Some(Arc::new(Unserved { withdrawal, orphaned })))
            }
        };
        assign(&mut plan.unserved, owner, unserved);
        self.replace_member(name, member, reads.memo);
    }

    fn arrival_of(&mut self, name: &ObjectName, uid: &str) -> u64 {
        if let Some((_, rank)) = self.ranks.get(name).filter(|(known, _)| known.uid == uid) {
            return rank.arrival;
        }
        self.arrivals += 1;
        self.arrivals
    }

    fn replace_member(&mut self, name: &ObjectName, new: Option<Member>, memo: &mut Memo) {
        let host_ports = self.host_ports();
        let old = self.ranks.remove(name).and_then(|(_, rank)| self.members.remove(&rank));
        if old.is_none() && new.is_none() {
            return;
        }
        // Each status that kindlb writes comes back as a change, and leaves the hosts as they are.
        let is_alike = old.as_ref().zip(new.as_ref()).is_some_and(|(old, new)| old.is_like(new));
        if let Some(old) = old.filter(|_| !is_alike) {
            for host in old.affected_hosts() {
                schedule_host(&host, memo);
                self.by_host.remove(&(host, old.rank));
            }
            self.with_host_ports.remove(&old.rank);
            self.with_addresses.remove(&old.rank);
            self.with_source_ranges.remove(&old.rank);
            self.awaiting_secrets.remove(&old.rank);
            self.route_names.remove(&old.route);
        }
        if let Some(new) = new.as_ref().filter(|_| !is_alike) {
            for host in new.affected_hosts() {
                schedule_host(&host, memo);
                self.by_host.insert((host, new.rank));
            }
            self.with_host_ports.extend((!new.host_ports.is_empty()).then_some(new.rank));
            self.with_addresses.extend(new.asks_for_addresses().then_some(new.rank));
            self.with_source_ranges.extend(new.behaviour.has_source_ranges().then_some(new.rank));
            self.awaiting_secrets.extend(new.awaits_secrets.then_some(new.rank));
            self.route_names.insert(new.route.clone());
        }
        if let Some(new) = new {
            self.ranks.insert(name.clone(), (new.object.clone(), new.rank));
            self.members.insert(new.rank, Arc::new(new));
        }
        // Any host's redirect to HTTPS may name a host port.
        if host_ports != self.host_ports() {
            self.by_host.iter().for_each(|(host, _)| memo.schedule(Job::IngressHost(host.clone())));
        }
        memo.schedule(Job::IngressBalancer);
        memo.schedule(Job::IngressStatus(name.clone()));
        for rank in &self.with_addresses {
            memo.schedule(Job::IngressStatus(self.members[rank].name.clone()));
        }
    }

    fn host_ports(&self) -> Vec<HostPort> {
        let all = self.with_host_ports.iter().flat_map(|rank| &self.members[rank].host_ports);
        all.copied().unique().collect()
    }

    /// Returns the oldest Ingress that asks for addresses.
    fn choosing_addresses(&self) -> Option<&Member> {
        self.with_addresses.first().map(|rank| &*self.members[rank])
    }

    /// Returns `None` while no Ingress is kindlb's.
    pub fn address_request(
        &self,
        network: &Arc<str>,
        families: &[Family],
    ) -> Option<AddressRequest> {
        let all = || self.members.values().map(|member| &member.object);
        all().next()?;
        let published = all().find(|ingress| ingress.has_our_status());
        let recorded =
            all().find_map(|ingress| parse_addresses(ingress.published.assigned.as_ref()?).ok());
        let named =
            self.choosing_addresses().map_or(Some(Vec::new()), |member| member.addresses.clone());
        let stray =
            named.iter().flatten().find(|address| !families.contains(&Family::of(**address)));
        let stray = stray.map(|address| {
            format!("{IPS} asks for {address}, but the cluster has no {}", Family::of(*address))
        });
        Some(AddressRequest {
            problems: Vec::from_iter(stray.map(|cause| Reason::InvalidAnnotation.because(cause))),
            network: network.clone(),
            // A Service that was served before kindlb had Ingress must not lose an address to it.
            created: i64::MAX,
            families: families.to_vec(),
            named,
            published: published.iter().flat_map(|ingress| ingress.published.addresses()).collect(),
            recorded: recorded.unwrap_or_default(),
            ..AddressRequest::default()
        })
    }

    /// Returns the members that affect the host, with the oldest first.
    fn members_on(&self, host: &Arc<str>, reads: &mut Reads<'_>) -> Vec<&Member> {
        let mut ranks =
            BTreeSet::from_iter(self.by_host.range(all_on(host)).map(|(_, rank)| *rank));
        // Passing a wildcard through takes TLS from every host under it.
        if host.starts_with('*') && ranks.iter().any(|rank| self.members[rank].passes_tls_through())
        {
            reads.depend_on(Key::Subdomains(host.clone()));
            let under = self.members.values().filter(|member| has_host_in(member, host));
            ranks.extend(under.map(|member| member.rank));
        }
        ranks.iter().map(|rank| &*self.members[rank]).collect()
    }

    /// Tells whether some Ingress has rules for exactly this host. A wildcard's app may answer 200 to anything.
    fn is_served(&self, host: &str, reads: &mut Reads<'_>) -> bool {
        let host: Arc<str> = host.into();
        reads.depend_on(Key::HostMembers(host.clone()));
        self.by_host.range(all_on(&host)).any(|(_, rank)| self.members[rank].has_host(&host))
    }

    pub fn plan_host(&mut self, host: &Arc<str>, proxy: &mut ProxyPlanner<'_>) {
        let members = self.members_on(host, &mut proxy.reads);
        let mut shares = Shares::default();
        let tls = Certificate::of(host, &members, &mut shares);
        let wildcard = wildcard_over(host).and_then(|wildcard| {
            proxy.reads.depend_on(Key::Wildcard(wildcard.clone()));
            self.wildcards.get(&wildcard)
        });
        let has_tls = tls.is_some() || wildcard.is_some();
        let is_served = |name: &str, reads: &mut Reads<'_>| self.is_served(name, reads);
        let host_ports = self.host_ports();
        let CompiledHost { mut routes, fallback, passthrough, client_auth } =
            rules::compile(host, &members, &mut shares, has_tls, &host_ports, &is_served, proxy);
        let mut terminating =
            tls::host_listener(host, tls.as_ref(), wildcard, client_auth.as_ref());
        if let Some(original) = original_of(host, &members, &mut shares) {
            proxy.reads.depend_on(Key::HostRules(original.into()));
            routes = self.requests.get_by_label(original).cloned();
            terminating = tls::alias_listener(terminating, self.listeners.get_by_label(original));
        } else {
            proxy.reads.memo.invalidate(&Key::HostRules(host.clone()));
        }
        if members.is_empty() {
            proxy.reads.retire();
        }

        let memo = &mut *proxy.reads.memo;
        self.requests.set_by_label(host, routes);
        if host.is_empty() {
            self.fallback = fallback;
        }
        let passthrough = passthrough.map(|rule| {
            let mut rules = HostMap::default();
            rules.set(&Hostname::default(), Some(rule));
            Handling::Passthrough(rules)
        });
        self.listeners.set_by_label(host, passthrough.or(terminating));
        if host.starts_with('*') {
            if self.wildcards.remove(host) != tls {
                memo.invalidate(&Key::Wildcard(host.clone()));
            }
            self.wildcards.extend(tls.map(|tls| (host.clone(), tls)));
        }
        self.replace_shares(host, shares, memo);
        memo.schedule(Job::IngressBalancer);
    }

    fn replace_shares(&mut self, host: &Arc<str>, Shares(new): Shares, memo: &mut Memo) {
        let old = self.shares.extract_if(all_on(host), |_, _| true).map(|((_, rank), _)| rank);
        for member in old.chain(new.keys().copied()).filter_map(|rank| self.members.get(&rank)) {
            memo.schedule(Job::IngressStatus(member.name.clone()));
        }
        for (rank, share) in new {
            self.shares.insert((host.clone(), rank), Arc::new(share));
        }
    }

    pub fn plan_balancer(&self, proxy: &mut ProxyPlanner<'_>) {
        let owner = Owner::of_all_ingresses(proxy.context.cluster);
        if self.members.is_empty() {
            proxy.plan.remove(&owner);
            proxy.reads.memo.schedule(Job::PrivateFrontends);
            return proxy.reads.retire();
        }
        let mut balancer = proxy.context.ours.allocator.balancer(&owner);
        balancer.host_ports = self.host_ports();
        // A VM's relay hides every client anyway.
        let connectivity = proxy.context.forwarding.proxy.as_ref();
        let is_direct = connectivity.is_none_or(|connectivity| connectivity.is_direct);
        let must_see_lan_clients = is_direct && !self.with_source_ranges.is_empty();
        let mut proxied =
            Proxied { ports: ports().to_vec(), must_see_lan_clients, ..Proxied::default() };
        if !balancer.addresses.is_empty() {
            for table in self.tables(&owner) {
                proxy.serve(table, &mut balancer, &mut proxied);
            }
            proxy.observe_paths(&mut balancer, &mut proxied);
        }

        let has_changed = proxy.plan.set_balancer(Arc::new(balancer));
        if has_changed {
            proxy.reads.rerun_in_next_round();
        }
        let state = |proxied: &Proxied| (proxied.is_pending, proxied.health.clone());
        let before = proxy.plan.proxied.get(&owner).map(|before| state(before));
        if has_changed || before != Some(state(&proxied)) {
            for name in self.ranks.keys() {
                proxy.reads.memo.schedule(Job::IngressStatus(name.clone()));
            }
        }
        proxy.plan.proxied.insert(owner, Arc::new(proxied));
    }

    fn tables(&self, owner: &Owner) -> [PortTable; 2] {
        let description = format!("an Ingress in the cluster {}", owner.cluster);
        let (hosts, fallback) = (self.requests.clone(), self.fallback.clone());
        let routes = Arc::new(Routes { description, syntax: Syntax::Nginx, hosts, fallback });
        let mut plain = HostMap::default();
        plain.set(&Hostname::default(), Some(Handling::Http(routes.clone())));
        let mut secure = self.listeners.clone();
        secure.get_or_insert(&Hostname::default(), || tls::listener("", None, None));
        [(HTTP, plain), (HTTPS, secure)].map(|(number, listeners)| PortTable {
            port: ProxiedPort { owner: owner.clone(), number },
            is_tls: number == HTTPS,
            listeners,
            route_names: self.route_names.clone(),
            shared_routes: Some(routes.clone()),
            awaits_secrets: !self.awaiting_secrets.is_empty(),
        })
    }

    /// Gathers what one Ingress has got on all its hosts.
    pub fn plan_status(&self, name: &ObjectName, proxy: &mut ProxyPlanner<'_>) {
        let context = proxy.context;
        let owner = Owner::new(OwnerKind::Ingress, context.cluster, name);
        let member = self.ranks.get(name).and_then(|(_, rank)| self.members.get(rank));
        let shared = owner.of_balancer();
        let planned = proxy.plan.balancer(&shared).zip(proxy.plan.proxied.get(&shared));
        let Some((member, (balancer, proxied))) = member.zip(planned) else {
            proxy.plan.remove(&owner);
            return proxy.reads.retire();
        };

        // A wildcard that is passed through has a Warning for each Ingress under it.
        let mut hosts = member.affected_hosts();
        hosts.extend(member.hosts().filter_map(wildcard_over));
        let shares = hosts.into_iter().filter_map(|host| self.shares.get(&(host, member.rank)));
        let mut plan = IngressPlan::gather(member, shares.cloned().collect(), balancer, proxied);
        let is_overruled =
            |older: &&Member| member.asks_for_addresses() && older.addresses != member.addresses;
        if let Some(older) = self.choosing_addresses().filter(is_overruled) {
            plan.problems.push(older.lost_to("the choice of the address that all Ingresses share"));
        }
        let (balancer, source) = (balancer.clone(), Source::Ingress(plan.into()));
        let names = context.settings.wanted(names::of_ingress(&member.object));
        proxy.plan.serve(Served { owner, balancer, names, source });
    }
}
