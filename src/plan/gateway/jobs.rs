//! The jobs of Gateway API, and what they keep between runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::attach::{GatewayRoutes, MOST_ANCESTORS};
use super::conditions::{ANCESTORS, PARENTS, StatusEntry, Verdict, detail, entries_update};
use super::input::GatewayInput;
use super::listeners::{self, Candidate};
use super::planner::Planner;
use super::status::{GatewayPlan, SetPlan};
use super::{class, listener_status, naming, withdrawal};
use crate::model::gateway::{Action, ApiKind, GatewayObjects, GatewayUpdate, RouteSpec, Table};
use crate::model::{
    Balancer, ObjectName, Objects, OrdMap, Owner, OwnerKind, Reason, Service, assign, changed_keys,
    changes,
};
use crate::plan::address::Assignment;
use crate::plan::memo::{Job, Key, Memo, RouteKey};
use crate::plan::names;
use crate::plan::proxied::{Proxied, ProxyPlanner};
use crate::plan::served::{Served, Source};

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
        for name in changed_keys(&old.gateways, &new.gateways) {
            memo.schedule(Job::Gateway(name.clone()));
        }
        for (_, before, now) in changes(&old.listener_sets, &new.listener_sets) {
            for set in before.into_iter().chain(now) {
                memo.invalidate(&Key::ListenerSets(set.spec.parent_ref.target(&set.meta)));
            }
            memo.schedule(Job::GatewayApi);
        }
        for class in changed_keys(&old.classes, &new.classes) {
            memo.invalidate(&Key::GatewayClass(class.name.clone()));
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
        for kind in ApiKind::CUSTOM {
            let [before, now] =
                [old, new].map(|api| api.routes.get(&kind).cloned().unwrap_or_default());
            self.schedule_routes(kind, &before, &now, memo);
        }
    }

    fn schedule_routes(
        &self,
        kind: ApiKind,
        old: &Table<RouteSpec>,
        new: &Table<RouteSpec>,
        memo: &mut Memo,
    ) {
        for (name, before, now) in changes(old, new) {
            let key = RouteKey { name: name.clone(), kind };
            memo.schedule(Job::RouteStatus(key.clone()));
            // Each status that kindlb writes comes back as a change.
            if before.zip(now).is_some_and(|(before, now)| {
                before.has_spec_of(now) && before.meta.annotations == now.meta.annotations
            }) {
                continue;
            }
            for (gateway, routes) in &self.routes {
                if routes.index.attachments.contains_key(&key)
                    || now.is_some_and(|now| routes.is_named_by(now))
                {
                    memo.schedule(Job::Route(Arc::new((gateway.clone(), key.clone()))));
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
        objects: &'a Objects,
        proxy: &mut ProxyPlanner<'a>,
    ) {
        let (job, context) = (Job::Gateway(name.clone()), proxy.context);
        let owner = Owner::new(OwnerKind::Gateway, context.cluster, name);
        proxy.reads.memo.schedule(Job::GatewayApi);
        self.awaiting_secrets.remove(name);
        let object = objects.gateway.gateways.get(name);
        let Some((object, class)) =
            object.and_then(|object| Some((object, proxy.reads.class_of(object)?)))
        else {
            self.routes.remove(name).inspect(|routes| routes.detach_all(name, proxy.reads.memo));
            proxy.plan.remove(&owner);
            proxy.reads.memo.schedule(Job::PrivateFrontends);
            return if object.is_some() {
                proxy.reads.finish(job)
            } else {
                proxy.reads.memo.forget(&job)
            };
        };

        let input = GatewayInput::new(&owner, object, class, &context.families, proxy.plan);
        let routes = self.routes.entry(name.clone()).or_default();
        let (balancer, plan) = Planner { proxy }.plan(&input, &objects.gateway, routes);
        if proxy.reads.awaits_secrets() || routes.index.awaits_secrets() {
            self.awaiting_secrets.insert(name.clone());
            // While a new certificate is being fetched, the Gateway goes on as it was.
            let earlier =
                proxy.plan.served.get(&owner).filter(|_| proxy.plan.proxied.contains_key(&owner));
            if let Some(earlier) = earlier
                && earlier.balancer.addresses == balancer.addresses
            {
                proxy.keep_leases(&earlier.upstreams());
                return proxy.reads.finish(job);
            }
        }
        proxy.reads.finish(job.clone());
        let balancer = Arc::new(balancer);
        if proxy.plan.set_balancer(balancer.clone()) {
            proxy.reads.memo.schedule_next_round(job);
        }
        proxy.plan.proxied.insert(owner.clone(), plan.proxied.clone());
        let sets = plan.accepted_sets().flat_map(names::of_listener_set);
        let names = context.settings.wanted(names::of_gateway(&owner, object).chain(sets));
        let served =
            Served { owner: owner.clone(), balancer, names, source: Source::Gateway(plan.into()) };
        proxy.plan.served.insert(owner, Arc::new(served));
    }

    /// This also takes back the entries for parents that have gone.
    pub fn plan_route_status(&self, key: &RouteKey, proxy: &mut ProxyPlanner<'_>) {
        let attachments =
            self.routes.values().filter_map(|routes| routes.index.attachments.get(key));
        let wanted: Vec<&StatusEntry> =
            attachments.flat_map(|attached| &attached.entries).collect();
        let update =
            proxy.reads.route(key).and_then(|route| entries_update(route, PARENTS, &wanted));
        match update {
            Some(_) => proxy.reads.finish(Job::RouteStatus(key.clone())),
            None => proxy.reads.memo.forget(&Job::RouteStatus(key.clone())),
        }
        assign(
            &mut proxy.plan.gateway_updates,
            &format!("{} {}", key.kind, key.name).into(),
            update,
        );
    }

    /// Classes, policies and leftovers are few, so all are planned whenever any Gateway is.
    pub fn plan_other_statuses(&mut self, objects: &Objects, proxy: &mut ProxyPlanner<'_>) {
        let (api, context) = (&objects.gateway, proxy.context);
        let mut updates = class::updates(api, context.settings.gateway.channel, context.now);
        if updates.iter().any(|update| matches!(*update.action, Action::CreateClass { .. })) {
            proxy.reads.rerun_at(context.now + naming::REPEAT_CREATION);
        }
        proxy.reads.finish(Job::GatewayApi);
        updates.extend(withdrawal::abandoned(api));
        for (name, policy) in &api.policies {
            let entries = self.routes.values().filter_map(|routes| routes.index.policy_entry(name));
            updates.extend(entries_update(
                policy,
                ANCESTORS,
                &Vec::from_iter(entries.take(MOST_ANCESTORS)),
            ));
        }
        // A name that outlived its Gateway's address would lead to whatever gets that address next.
        let gateways =
            proxy.plan.served_of(OwnerKind::Gateway).filter_map(|served| served.as_gateway());
        let in_use: BTreeSet<&ObjectName> =
            gateways.filter_map(|plan| plan.service.as_ref()).collect();
        let stale = self.own_services.iter().filter(|(name, _)| !in_use.contains(name));
        if api.installed(ApiKind::Gateway).is_some() {
            updates.extend(stale.map(|(name, service)| naming::deletion(name, service)));
        }

        let new: OrdMap<Arc<str>, GatewayUpdate> =
            updates.into_iter().map(|update| (update.subject.clone(), update)).collect();
        let old = std::mem::replace(&mut self.other_subjects, new.keys().cloned().collect());
        for subject in old.iter().chain(new.keys()) {
            assign(&mut proxy.plan.gateway_updates, subject, new.get(subject).cloned());
        }
    }
}

impl<'a> Planner<'a, '_> {
    fn plan(
        &mut self,
        input: &GatewayInput<'a>,
        api: &'a GatewayObjects,
        routes: &mut GatewayRoutes,
    ) -> (Balancer, GatewayPlan) {
        let Assignment { addresses, problems } =
            self.proxy.context.ours.allocator.assignment(&input.owner);
        let mut balancer = Balancer { addresses, problems, ..Balancer::new(input.owner.clone()) };
        let (mut listeners, sets) = self.listeners_of(input);
        let identity = self.client_identity(input.object);
        self.attach_routes(input, &identity, (&sets, &listeners), api, routes);
        for (listener, attached) in listeners.iter_mut().zip(&routes.index.listeners) {
            listener.report.attached_routes = attached.accepted;
        }

        let own = listeners::reports(&listeners, &input.object.meta);
        let mut not_programmed =
            input.why_not_programmed(&balancer, listeners.iter().map(|listener| &listener.report));
        let (mut proxied, mut service, mut service_update) = (Proxied::default(), None, None);
        if !balancer.addresses.is_empty() {
            self.add_frontends(&listeners, &routes.index, &mut balancer, &mut proxied);
            let name = naming::service_of(&input.owner.object);
            service_update = self.give_name(input, &name, &proxied.ports, &mut balancer);
            service = Some(name);
        }
        input.read_annotations(&proxied.ports, &mut balancer);
        if let Some(problem) = &proxied.problem {
            let reason =
                if problem.reason == Reason::NoWayBack { "Pending" } else { "NoResources" };
            not_programmed.get_or_insert(detail(reason, &problem.message));
        }

        let set_plan = |(object, not_accepted): &Candidate<'_>| SetPlan {
            object: (*object).clone(),
            not_accepted: not_accepted.clone(),
            listeners: listeners::reports(&listeners, &object.meta),
        };
        let has_sets = self.proxy.reads.is_installed(ApiKind::ListenerSet);
        let plan = GatewayPlan {
            object: input.object.clone(),
            proxied: Arc::new(proxied),
            routes: routes.index.attachments.clone(),
            service,
            service_update,
            accepted: input
                .not_accepted
                .clone()
                .map_or_else(|| listener_status::acceptance(&own), Verdict::No),
            not_programmed,
            unresolved: identity.err().or_else(|| listener_status::unresolved(&own)),
            listeners: own,
            listener_sets: has_sets.then(|| sets.iter().map(set_plan).collect()),
        };
        (balancer, plan)
    }
}
