//! The jobs for Ingresses, and what they keep between runs. Rules conflict only within a host, so an
//! edit compiles only its own hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::class::Server;
use super::member::{HTTP, HTTPS, HostShare, Member, Rank, ports, wildcard_over};
use super::passthrough::has_host_in;
use super::rules::{self, CompiledHost};
use super::status::{IngressPlan, withdrawn};
use super::tls::{self, HostTls};
use crate::http::{
    Entry, Handling, HostMap, HostRoutes, Hostname, ListenerTable, PortTable, Routes, Syntax,
};
use crate::model::{
    Balancer, Family, HostPort, IngressObjects, ObjectName, OrdSet, Owner, OwnerKind, Problem,
    ProxiedPort, StatusUpdate, assign, changed_keys, push_unique,
};
use crate::plan::address::{AddressRequest, Assignment};
use crate::plan::memo::{Job, Key, Memo};
use crate::plan::names;
use crate::plan::options::Settings;
use crate::plan::output::{ClusterPlan, Unserved};
use crate::plan::proxied::{Patterns, Proxied, ProxyPlanner};
use crate::plan::reads::Reads;
use crate::plan::served::{Served, Source};
use crate::plan::service::annotations::parse_addresses;
use crate::plan::service::status::Withdrawal;

#[derive(Clone, Default)]
pub struct Ingresses {
    /// The UID and the rank of each Ingress that is kindlb's.
    ranks: BTreeMap<ObjectName, (String, Rank)>,
    arrivals: u64,
    members: BTreeMap<Rank, Arc<Member>>,
    /// Each host, with each member that affects it.
    by_host: BTreeSet<(Arc<str>, Rank)>,
    with_host_ports: BTreeSet<Rank>,
    awaiting_secrets: BTreeSet<Rank>,
    route_names: OrdSet<Arc<str>>,

    /// What each Ingress has got on each host, and the same keys by host.
    shares: BTreeMap<(ObjectName, Arc<str>), HostShare>,
    sharers: BTreeMap<Arc<str>, Vec<ObjectName>>,
    wildcards: BTreeMap<Arc<str>, HostTls>,
    requests: HostMap<HostRoutes>,
    fallback: Option<Arc<Entry>>,
    listeners: HostMap<ListenerTable>,

    shared: Option<SharedBalancer>,
}

/// What each Ingress's status depends on.
#[derive(Clone, PartialEq)]
struct SharedBalancer {
    balancer: Arc<Balancer>,
    is_pending: bool,
    problem: Option<Problem>,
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

impl Ingresses {
    /// Decides whose an Ingress is, reads it, and schedules the hosts that this changes.
    pub fn read(
        &mut self,
        owner: &Owner,
        objects: &IngressObjects,
        settings: &Settings,
        mut reads: Reads<'_>,
        patterns: &mut Patterns,
        plan: &mut ClusterPlan,
    ) {
        let (name, job) = (&owner.object, Job::Ingress(owner.object.clone()));
        let (mut member, mut unserved) = (None, None);
        match objects.get(name).zip(objects.classes.as_ref()) {
            None => reads.memo.forget(&job),
            Some((object, classes)) => {
                match settings.ingress.server_of(object, classes) {
                    Server::Kindlb => {
                        let is_leaving = object.deleting || reads.is_being_deleted(&name.namespace);
                        let arrival = self.arrival_of(name, &object.uid);
                        let rank = Rank { is_leaving, created: object.created, arrival };
                        let earlier = plan.served.get(owner).and_then(|served| served.as_ingress());
                        let host_ports = earlier.map_or(&[][..], |earlier| &earlier.host_ports);
                        member = Some(Member::read(
                            (name, object),
                            rank,
                            host_ports,
                            &mut reads,
                            patterns,
                        ));
                    }
                    server => {
                        let remainder = withdrawn(object, Withdrawal::Cleanup);
                        let withdrawal = StatusUpdate::of_ingress(owner.clone(), object, remainder);
                        let orphaned =
                            if let Server::Nobody(why) = server { Some(why) } else { None };
                        unserved = Some(Arc::new(Unserved { withdrawal, orphaned }));
                    }
                }
                reads.finish(job);
            }
        }
        assign(&mut plan.unserved, owner, unserved);
        self.replace_member(name, member, reads.memo);
    }

    fn arrival_of(&mut self, name: &ObjectName, uid: &str) -> u64 {
        if let Some((_, rank)) = self.ranks.get(name).filter(|(known, _)| known == uid) {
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
        let mut hosts = BTreeSet::new();
        if let Some(old) = old.filter(|_| !is_alike) {
            for host in old.affected_hosts() {
                self.by_host.remove(&(host.clone(), old.rank));
                hosts.insert(host);
            }
            self.with_host_ports.remove(&old.rank);
            self.awaiting_secrets.remove(&old.rank);
            self.route_names.remove(&old.route);
        }
        if let Some(new) = new.as_ref().filter(|_| !is_alike) {
            for host in new.affected_hosts() {
                self.by_host.insert((host.clone(), new.rank));
                hosts.insert(host);
            }
            self.with_host_ports.extend((!new.host_ports.is_empty()).then_some(new.rank));
            self.awaiting_secrets.extend(new.awaits_secrets.then_some(new.rank));
            self.route_names.insert(new.route.clone());
        }
        if let Some(new) = new {
            self.ranks.insert(name.clone(), (new.object.uid.clone(), new.rank));
            self.members.insert(new.rank, Arc::new(new));
        }

        for host in hosts {
            wildcard_over(&host)
                .inspect(|wildcard| memo.invalidate(&Key::Subdomains(wildcard.clone())));
            memo.schedule(Job::IngressHost(host));
        }
        if host_ports != self.host_ports() {
            memo.invalidate(&Key::IngressHostPorts);
        }
        memo.schedule(Job::IngressBalancer);
        memo.schedule(Job::IngressStatus(name.clone()));
    }

    fn host_ports(&self) -> Vec<HostPort> {
        let mut all = Vec::new();
        for wanted in self.with_host_ports.iter().flat_map(|rank| &self.members[rank].host_ports) {
            push_unique(&mut all, *wanted);
        }
        all
    }

    /// Returns `None` while no Ingress is kindlb's.
    pub fn address_request(
        &self,
        network: &Arc<str>,
        families: &[Family],
        previous: Option<&Arc<Balancer>>,
    ) -> Option<AddressRequest> {
        let all = || self.members.values().map(|member| &member.object);
        all().next()?;
        let published = all().find(|ingress| ingress.has_our_status());
        let recorded =
            all().find_map(|ingress| parse_addresses(ingress.published.assigned.as_ref()?).ok());
        let request = AddressRequest {
            network: network.clone(),
            // A Service that was served before kindlb had Ingress must not lose an address to it.
            created: i64::MAX,
            families: families.to_vec(),
            named: Some(Vec::new()),
            published: published.iter().flat_map(|ingress| ingress.published.addresses()).collect(),
            recorded: recorded.unwrap_or_default(),
            ..AddressRequest::default()
        };
        Some(request.after(previous))
    }

    /// Returns the members that affect the host, with the oldest first.
    fn members_on(&self, host: &Arc<str>, reads: &mut Reads<'_>) -> Vec<Arc<Member>> {
        let from_first = self.by_host.range((host.clone(), Rank::FIRST)..);
        let mut ranks: BTreeSet<Rank> =
            from_first.take_while(|(own, _)| own == host).map(|(_, rank)| *rank).collect();
        // Passing a wildcard through takes TLS from every host under it.
        if host.starts_with('*') && ranks.iter().any(|rank| self.members[rank].passes_tls_through())
        {
            reads.depend_on(Key::Subdomains(host.clone()));
            let under = self.members.values().filter(|member| has_host_in(member, host));
            ranks.extend(under.map(|member| member.rank));
        }
        ranks.iter().map(|rank| self.members[rank].clone()).collect()
    }

    pub fn plan_host(&mut self, host: &Arc<str>, proxy: &mut ProxyPlanner<'_>) {
        let members = self.members_on(host, &mut proxy.reads);
        let members: Vec<&Member> = members.iter().map(Arc::as_ref).collect();
        let mut shares = vec![HostShare::default(); members.len()];
        let tls = HostTls::of(host, &members, &mut shares);
        let wildcard = wildcard_over(host).and_then(|wildcard| {
            proxy.reads.depend_on(Key::Wildcard(wildcard.clone()));
            self.wildcards.get(&wildcard).cloned()
        });
        let wildcard = wildcard.unwrap_or_default();
        proxy.reads.depend_on(Key::IngressHostPorts);

        let has_tls = tls.is_wanted || wildcard.is_wanted;
        let CompiledHost { routes, fallback, passthrough } =
            rules::compile(host, &members, &mut shares, has_tls, &self.host_ports(), proxy);
        self.requests.set_by_label(host, routes);
        if host.is_empty() {
            self.fallback = fallback;
        }
        let passthrough = passthrough.map(|rule| {
            let mut rules = HostMap::default();
            rules.set(&Hostname::default(), Some(rule));
            ListenerTable { name: "https".to_owned(), handling: Handling::Passthrough(rules) }
        });
        self.listeners.set_by_label(host, passthrough.or_else(|| tls.listener(host, &wildcard)));

        let job = Job::IngressHost(host.clone());
        proxy.reads.finish(job.clone());
        let memo = &mut *proxy.reads.memo;
        if members.is_empty() {
            memo.forget(&job);
        }
        if host.starts_with('*') {
            if self.wildcards.remove(host).unwrap_or_default() != tls {
                memo.invalidate(&Key::Wildcard(host.clone()));
            }
            self.wildcards.extend(tls.is_wanted.then(|| (host.clone(), tls)));
        }
        let names = members.iter().map(|member| member.name.clone());
        self.replace_shares(host, names.zip(shares), memo);
        memo.schedule(Job::IngressBalancer);
    }

    fn replace_shares(
        &mut self,
        host: &Arc<str>,
        new: impl Iterator<Item = (ObjectName, HostShare)>,
        memo: &mut Memo,
    ) {
        for name in self.sharers.remove(host).unwrap_or_default() {
            self.shares.remove(&(name.clone(), host.clone()));
            memo.schedule(Job::IngressStatus(name));
        }
        // Many Ingresses may name one wildcard only for its certificate.
        for (name, share) in new.filter(|(_, share)| !share.is_empty()) {
            self.sharers.entry(host.clone()).or_default().push(name.clone());
            self.shares.insert((name.clone(), host.clone()), share);
            memo.schedule(Job::IngressStatus(name));
        }
    }

    pub fn plan_balancer(&mut self, proxy: &mut ProxyPlanner<'_>) {
        let (job, cluster) = (Job::IngressBalancer, proxy.context.cluster);
        let owner = Owner::of_all_ingresses(cluster);
        if self.members.is_empty() {
            self.shared = None;
            proxy.plan.remove(&owner);
            proxy.reads.memo.schedule(Job::PrivateFrontends);
            return proxy.reads.memo.forget(&job);
        }
        let Assignment { addresses, problems } = proxy.context.ours.allocator.assignment(&owner);
        let host_ports = self.host_ports();
        let mut balancer =
            Balancer { addresses, problems, host_ports, ..Balancer::new(owner.clone()) };
        let mut proxied = Proxied { ports: ports().to_vec(), ..Proxied::default() };
        if !balancer.addresses.is_empty() {
            for table in self.tables(&owner) {
                proxy.serve(table, &mut balancer, &mut proxied);
            }
        }
        proxy.reads.finish(job.clone());

        let balancer = Arc::new(balancer);
        if proxy.plan.set_balancer(balancer.clone()) {
            proxy.reads.memo.schedule_next_round(job);
        }
        let (is_pending, problem) = (proxied.is_pending, proxied.problem.clone());
        let shared = Some(SharedBalancer { balancer, is_pending, problem });
        if self.shared != shared {
            self.shared = shared;
            proxy.reads.memo.invalidate(&Key::IngressBalancer);
        }
        proxy.plan.proxied.insert(owner, Arc::new(proxied));
    }

    fn tables(&self, owner: &Owner) -> [PortTable; 2] {
        let description = format!("an Ingress in the cluster {}", owner.cluster);
        let (hosts, fallback) = (self.requests.clone(), self.fallback.clone());
        let routes = Arc::new(Routes { description, syntax: Syntax::Nginx, hosts, fallback });
        let mut plain = HostMap::default();
        let handling = Handling::Http(routes.clone());
        plain.set(&Hostname::default(), Some(ListenerTable { name: "http".to_owned(), handling }));
        let mut secure = self.listeners.clone();
        secure.get_or_insert(&Hostname::default(), || tls::listener("", None));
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
        let (job, context) = (Job::IngressStatus(name.clone()), proxy.context);
        let owner = Owner::new(OwnerKind::Ingress, context.cluster, name);
        let member = self.ranks.get(name).and_then(|(_, rank)| self.members.get(rank));
        let (Some(member), Some(shared)) = (member, &self.shared) else {
            proxy.plan.remove(&owner);
            return proxy.reads.memo.forget(&job);
        };
        proxy.reads.depend_on(Key::IngressBalancer);
        proxy.reads.finish(job);

        let from_first = self.shares.range((name.clone(), Arc::default())..);
        let shares = from_first.take_while(|((own, _), _)| own == name).map(|(_, share)| share);
        let common = shared.balancer.problems.iter().chain(&shared.problem);
        let answers = !shared.is_pending && shared.problem.is_none();
        let served = Served {
            owner: owner.clone(),
            balancer: shared.balancer.clone(),
            names: context.settings.wanted(names::of_ingress(&member.object)),
            source: Source::Ingress(IngressPlan::gather(member, shares, common, answers)),
        };
        proxy.plan.served.insert(owner, Arc::new(served));
    }

    #[cfg(test)]
    pub fn with_history_only(&self) -> Self {
        Self { ranks: self.ranks.clone(), arrivals: self.arrivals, ..Self::default() }
    }
}
