//! The jobs of Gateway API, and what they keep between runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::attach::GatewayRoutes;
use super::conditions::{ANCESTORS, PARENTS, detail, entries_update};
use super::frontends::add_frontends;
use super::listeners::{listeners_of, reports};
use super::parent::{ListenerFacts, Parent};
use super::references::key_pair;
use super::route_plan::{RoutePlan, why_orphaned};
use super::status::GatewayPlan;
use super::{class, input, listener_status, naming, withdrawal};
use crate::model::gateway::{ApiKind, ClassSpec, GatewayObjects, GatewaySpec, Object};
use crate::model::{
    Action, Balancer, Health, ObjectName, OrdMap, Owner, OwnerKind, Reason, Service, StatusUpdate,
    Update, assign, changed_keys, changes,
};
use crate::plan::memo::{Job, Key, Memo, RouteKey};
use crate::plan::names;
use crate::plan::output::Unserved;
use crate::plan::proxied::{Proxied, ProxyPlanner};
use crate::plan::served::{Served, Source};

/// A policy's status has room for no more entries than this.
const MOST_ANCESTORS: usize = 16;

#[derive(Clone, Default)]
pub struct Gateways {
    /// The routes of each Gateway that is kindlb's.
    routes: BTreeMap<ObjectName, GatewayRoutes>,
    /// The Gateways that wait for a Secret or a ConfigMap to be fetched.
    awaiting_secrets: BTreeSet<ObjectName>,
    /// The Services that kindlb has created to give Gateways their names.
    own_services: BTreeMap<ObjectName, Arc<Service>>,
    /// The subjects of the writes that [`Job::GatewayApi`] has planned last.
    other_subjects: Vec<Arc<str>>,
}

impl Gateways {
    pub fn have_their_secrets(&self) -> bool {
        self.awaiting_secrets.is_empty()
    }

    pub fn follow_service(
        &mut self,
        name: &ObjectName,
        new: Option<&Arc<Service>>,
        memo: &mut Memo,
    ) {
        let new = new.filter(|service| naming::is_ours(name, service));
        if self.own_services.remove(name).is_some() || new.is_some() {
            self.own_services.extend(new.map(|service| (name.clone(), service.clone())));
            memo.schedule(Job::GatewayApi);
        }
    }

    pub fn schedule_changes(&self, old: &GatewayObjects, new: &GatewayObjects, memo: &mut Memo) {
        for (name, before, now) in changes(&old.gateways, &new.gateways) {
            memo.schedule(Job::Gateway(name.clone()));
            if !before.zip(now).is_some_and(|(before, now)| before.has_spec_of(now)) {
                memo.invalidate(&Key::Parents);
            }
        }
        for (_, before, now) in changes(&old.listener_sets, &new.listener_sets) {
            for set in before.into_iter().chain(now) {
                memo.invalidate(&Key::ListenerSets(set.spec.parent_ref.target(&set.meta)));
            }
            memo.invalidate(&Key::Parents);
            memo.schedule(Job::GatewayApi);
        }
        for class in changed_keys(&old.classes, &new.classes) {
            memo.invalidate(&Key::GatewayClass(class.name.clone()));
            memo.invalidate(&Key::Parents);
            memo.schedule(Job::GatewayApi);
        }
        for (name, before, now) in changes(&old.policies, &new.policies) {
            if !before.zip(now).is_some_and(|(before, now)| before.has_spec_of(now)) {
                memo.invalidate(&Key::Policies(name.namespace.clone()));
            }
            memo.schedule(Job::GatewayApi);
        }
        for grant in changed_keys(&old.grants, &new.grants) {
            memo.invalidate(&Key::Grants(grant.namespace.clone()));
        }
        for namespace in changed_keys(&old.namespaces, &new.namespaces) {
            memo.invalidate(&Key::Namespace(namespace.name.clone()));
        }
        for kind in ApiKind::custom() {
            let [before, now] =
                [old, new].map(|api| api.routes.get(&kind).cloned().unwrap_or_default());
            for (name, before, now) in changes(&before, &now) {
                let key = RouteKey { name: name.clone(), kind };
                // Each status that kindlb writes comes back as a change.
                let is_only_status = before.zip(now).is_some_and(|(before, now)| {
                    before.has_spec_of(now) && before.meta.annotations == now.meta.annotations
                });
                memo.schedule(Job::RouteStatus(key.clone()));
                if is_only_status {
                    continue;
                }
                for routes in self.routes.values() {
                    let is_named = now.is_some_and(|now| routes.parent.is_named_by(now));
                    if is_named || routes.index.attachments.contains_key(&key) {
                        memo.schedule(routes.job(&key));
                    }
                }
            }
        }
    }

    /// A route is compiled against its Gateway's listeners, so it runs within that Gateway's job.
    pub fn queue_route(
        &mut self,
        (gateway, route): &(ObjectName, RouteKey),
        proxy: &mut ProxyPlanner<'_>,
    ) {
        if let Some(routes) = self.routes.get_mut(gateway) {
            routes.queued.insert(route.clone());
            proxy.reads.memo.schedule(Job::Gateway(gateway.clone()));
        }
    }

    pub fn plan_gateway<'a>(
        &mut self,
        name: &ObjectName,
        api: &'a GatewayObjects,
        proxy: &mut ProxyPlanner<'a>,
    ) {
        let context = proxy.context;
        let owner = Owner::new(OwnerKind::Gateway, context.cluster, name);
        proxy.reads.memo.schedule(Job::GatewayApi);
        self.awaiting_secrets.remove(name);
        let object = api.gateways.get(name);
        let class = object.and_then(|object| proxy.reads.class_of(object));
        let orphan = object.and_then(|object| {
            let orphaned = Some(why_orphaned(object, api)?);
            let withdrawal = StatusUpdate::none(owner.clone(), &object.meta.uid);
            Some(Arc::new(Unserved { withdrawal, orphaned }))
        });
        assign(&mut proxy.plan.unserved, &owner, orphan);
        let Some((object, class)) = object.zip(class) else {
            self.routes.remove(name).inspect(|routes| routes.detach_all(proxy.reads.memo));
            proxy.plan.remove(&owner);
            proxy.reads.memo.schedule(Job::PrivateFrontends);
            if object.is_none() {
                proxy.reads.retire();
            }
            return;
        };

        let (balancer, plan) = self.plan_own(&owner, object, class, api, proxy);
        if proxy.reads.awaits_secrets() || self.routes[name].index.awaits_secrets() {
            self.awaiting_secrets.insert(name.clone());
            // While a new certificate is being fetched, the Gateway goes on as it was.
            let earlier =
                proxy.plan.served.get(&owner).filter(|_| proxy.plan.proxied.contains_key(&owner));
            if let Some(earlier) = earlier
                && earlier.balancer.addresses == balancer.addresses
            {
                return proxy.keep_leases(&earlier.upstreams());
            }
        }
        let balancer = Arc::new(balancer);
        if proxy.plan.set_balancer(balancer.clone()) {
            proxy.reads.rerun_in_next_round();
        }
        proxy.plan.proxied.insert(owner.clone(), plan.proxied.clone());
        let sets = plan.accepted_sets().flat_map(names::of_listener_set);
        let names = context.settings.wanted(names::of_gateway(&owner, object).chain(sets));
        proxy.plan.serve(Served { owner, balancer, names, source: Source::Gateway(plan.into()) });
    }

    /// Plans a Gateway whose class is kindlb's.
    fn plan_own<'a>(
        &mut self,
        owner: &Owner,
        gateway: &'a Arc<Object<GatewaySpec>>,
        class: &Object<ClassSpec>,
        api: &GatewayObjects,
        proxy: &mut ProxyPlanner<'a>,
    ) -> (Balancer, GatewayPlan) {
        let (meta, reads) = (&gateway.meta, &mut proxy.reads);
        let not_accepted = input::why_not_accepted(gateway, class);
        let (mut listeners, mut sets) = listeners_of(reads, gateway, not_accepted.as_ref());
        let identity = (gateway.spec.tls.backend.client_certificate_ref.as_ref())
            .map(|reference| key_pair(reads, meta, reference, "InvalidClientCertificateRef"))
            .transpose();
        let controller = class.spec.controller_name.clone();
        let facts = listeners.iter().map(ListenerFacts::of).collect();
        let parent = Parent {
            gateway: gateway.clone(),
            sets: sets.clone(),
            listeners: facts,
            controller,
            identity,
        };
        let routes = match self.routes.remove(&meta.name) {
            Some(kept) if kept.parent.is_like(&parent) => GatewayRoutes { parent, ..kept },
            outdated => {
                outdated.inspect(|routes| routes.detach_all(reads.memo));
                GatewayRoutes::new(parent, &listeners, api)
            }
        };
        let routes = self.routes.entry(meta.name.clone()).or_insert(routes);
        routes.attach_queued(&listeners, proxy);
        for (listener, attached) in listeners.iter_mut().zip(&routes.index.listeners) {
            listener.report.attached_routes = attached.accepted;
        }
        for set in &mut sets {
            set.listeners = reports(&listeners, &set.object.meta);
        }

        let mut balancer = proxy.context.ours.allocator.balancer(owner);
        let mut not_programmed = match &not_accepted {
            Some(not_accepted) => Some(detail("Invalid", &not_accepted.message)),
            None => input::why_no_address(&gateway.spec, &balancer),
        };
        if listeners.iter().all(|listener| listener.report.not_programmed.is_some()) {
            let message = "none of its listeners is valid; see their conditions";
            not_programmed.get_or_insert(detail("Invalid", message));
        }
        let (mut proxied, mut service_update) = (Proxied::default(), None);
        if !balancer.addresses.is_empty() {
            add_frontends(proxy, &listeners, &routes.index, &mut balancer, &mut proxied);
            proxy.observe_paths(&mut balancer, &mut proxied);
            service_update = naming::give_name(proxy, gateway, &proxied.ports, &mut balancer);
        }
        input::read_annotations(gateway, &proxied.ports, proxy.plan.balancer(owner), &mut balancer);
        let own = reports(&listeners, meta);
        let entry = match &not_programmed {
            None => proxied.health.clone(),
            Some(invalid) => {
                let is_otherwise_valid = not_accepted.is_none() && !balancer.addresses.is_empty();
                let of_listeners = listener_status::invalid(&own).filter(|_| is_otherwise_valid);
                let cause = of_listeners.as_ref().unwrap_or(invalid);
                Health::failing(Reason::InvalidGateway.because(&cause.message))
            }
        };
        if let Some(problem) = &proxied.problem {
            let reason =
                if problem.reason == Reason::NoWayBack { "Pending" } else { "NoResources" };
            not_programmed.get_or_insert(detail(reason, &problem.message));
        }

        let no_identity = routes.parent.identity.clone().err();
        let plan = GatewayPlan {
            object: gateway.clone(),
            proxied: Arc::new(proxied),
            routes: routes.index.attachments.clone(),
            entry,
            routes_health: routes.index.health(),
            service_update,
            not_accepted,
            not_programmed,
            unresolved: no_identity.or_else(|| listener_status::unresolved(&own)),
            listeners: own,
            listener_sets: proxy.reads.is_installed(ApiKind::ListenerSet).then_some(sets),
        };
        (balancer, plan)
    }

    /// This also takes back the entries for parents that have gone.
    pub fn plan_route_status(&self, key: &RouteKey, proxy: &mut ProxyPlanner<'_>) {
        let attachments = self.routes.values().filter_map(|own| own.index.attachments.get(key));
        let wanted: Vec<_> = attachments.flat_map(|attached| &attached.parents).collect();
        let update =
            proxy.reads.route(key).and_then(|route| entries_update(route, PARENTS, &wanted));
        let gateways = self.routes.iter().map(|(name, routes)| (name, &routes.index));
        let route = proxy.reads.route(key);
        let plan = route.and_then(|route| RoutePlan::new(route, gateways, &mut proxy.reads));
        if route.is_none() {
            proxy.reads.retire();
        }
        assign(&mut proxy.plan.routes, key, plan.map(Arc::new));
        let subject = format!("{} {}", key.kind, key.name).into();
        assign(&mut proxy.plan.gateway_updates, &subject, update);
    }

    /// Classes, policies and leftovers are few, so all are planned whenever any Gateway is.
    pub fn plan_other_statuses(&mut self, api: &GatewayObjects, proxy: &mut ProxyPlanner<'_>) {
        let context = proxy.context;
        let mut updates = class::updates(api, context.settings.gateway.channel, context.now);
        if updates.iter().any(|update| matches!(*update.action, Action::CreateClass { .. })) {
            proxy.reads.rerun_at(context.now + naming::REPEAT_CREATION);
        }
        updates.extend(withdrawal::abandoned(api));
        for (name, policy) in &api.policies {
            let entries = self.routes.values().filter_map(|routes| routes.index.policy_entry(name));
            let wanted: Vec<_> = entries.take(MOST_ANCESTORS).collect();
            updates.extend(entries_update(policy, ANCESTORS, &wanted));
        }
        // A name that outlived its Gateway's address would lead to whatever gets that address next.
        let gateways = proxy.plan.served_of(OwnerKind::Gateway);
        let named = gateways.filter(|gateway| !gateway.balancer.addresses.is_empty());
        let in_use = BTreeSet::from_iter(named.map(|own| naming::service_of(&own.owner.object)));
        let stale = self.own_services.iter().filter(|(name, _)| !in_use.contains(name));
        if api.installed(ApiKind::Gateway).is_some() {
            updates.extend(stale.map(|(name, service)| naming::deletion(name, service)));
        }

        let new: OrdMap<Arc<str>, Update> =
            updates.into_iter().map(|update| (update.subject.clone(), update)).collect();
        let old = std::mem::replace(&mut self.other_subjects, new.keys().cloned().collect());
        for subject in old.iter().chain(new.keys()) {
            assign(&mut proxy.plan.gateway_updates, subject, new.get(subject).cloned());
        }
    }
}
