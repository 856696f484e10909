//! Which listeners each route is attached to, and what its status says of each parent.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::conditions::{ConditionDetail, StatusEntry, Verdict, detail, reference_to};
use super::input::GatewayInput;
use super::listeners::{Candidate, Listener, ListenerProtocol};
use super::planner::{Planner, Scope};
use super::references::admits;
use super::routes::{Attachment, RouteIndex};
use super::rules::hostnames;
use crate::model::gateway::{
    GatewayObjects, GatewaySpec, ListenerSetSpec, Meta, Object, Reference, RouteSpec,
};
use crate::model::{KeyPair, ObjectName};
use crate::plan::limits::{self, Quota};
use crate::plan::memo::{Job, Memo, RouteKey};
use crate::plan::names;

/// A policy's status has room for no more entries than this.
pub const MOST_ANCESTORS: usize = 16;

/// What one Gateway keeps of its routes between runs.
#[derive(Clone, Default)]
pub struct GatewayRoutes {
    pub index: RouteIndex,
    /// The routes to attach again in the Gateway's next run.
    pub queued: BTreeSet<RouteKey>,
    quota: Quota<RouteKey>,
    parent: Option<Parent>,
}

/// All that an attachment depends on in the Gateway. If this changes, every route is attached again.
#[derive(Clone)]
struct Parent {
    gateway: Arc<Object<GatewaySpec>>,
    /// Each ListenerSet that names the Gateway, and whether the Gateway accepts it.
    sets: Vec<(Arc<Object<ListenerSetSpec>>, bool)>,
    controller: String,
    identity: Result<Option<KeyPair>, ConditionDetail>,
}

impl Parent {
    /// Leaves out the statuses, which change with each route that is added.
    fn is_like(&self, other: &Self) -> bool {
        let mut pairs = self.sets.iter().zip(&other.sets);
        self.gateway.has_spec_of(&other.gateway)
            && (self.sets.len(), &self.controller, &self.identity)
                == (other.sets.len(), &other.controller, &other.identity)
            && pairs.all(|(own, other)| own.0.has_spec_of(&other.0) && own.1 == other.1)
    }
}

impl GatewayRoutes {
    pub fn is_named_by(&self, route: &Object<RouteSpec>) -> bool {
        self.parent.as_ref().is_some_and(|Parent { gateway, sets, .. }| {
            !parents(route, gateway, sets.iter().map(|(set, _)| &set.meta)).is_empty()
        })
    }

    pub fn detach_all(&self, gateway: &ObjectName, memo: &mut Memo) {
        for key in self.index.attachments.keys() {
            memo.forget(&Job::Route(Arc::new((gateway.clone(), key.clone()))));
            memo.schedule(Job::RouteStatus(key.clone()));
        }
    }
}

/// Returns the route's references to this Gateway and to its ListenerSets, each with what it names.
fn parents<'a>(
    route: &Object<RouteSpec>,
    gateway: &'a Object<GatewaySpec>,
    sets: impl Iterator<Item = &'a Meta> + Clone,
) -> Vec<(Reference, &'a Meta)> {
    let all = || [&gateway.meta].into_iter().chain(sets.clone());
    let named = |reference: &Reference| {
        Some((reference.clone(), all().find(|parent| route.meta.refers_to(reference, parent))?))
    };
    let mut parents: Vec<_> = route.spec.parent_refs.iter().filter_map(named).collect();
    let scopes = [&route.spec.use_default_gateways, &gateway.spec.default_scope];
    if parents.is_empty() && scopes.iter().all(|scope| scope.as_deref() == Some("All")) {
        parents.push((reference_to(&gateway.meta), &gateway.meta));
    }
    parents
}

impl<'a> Planner<'a, '_> {
    /// Attaches the queued routes, or all of them if the listeners have changed.
    pub(super) fn attach_routes(
        &mut self,
        input: &GatewayInput<'a>,
        identity: &Result<Option<KeyPair>, ConditionDetail>,
        (sets, listeners): (&[Candidate<'a>], &[Listener<'a>]),
        api: &GatewayObjects,
        routes: &mut GatewayRoutes,
    ) {
        let (name, reads) = (&input.owner.object, &mut self.proxy.reads);
        let parent = Parent {
            gateway: input.object.clone(),
            sets: sets
                .iter()
                .map(|(set, not_accepted)| ((*set).clone(), not_accepted.is_none()))
                .collect(),
            controller: input.controller.to_owned(),
            identity: identity.clone(),
        };
        if !routes.parent.as_ref().is_some_and(|old| old.is_like(&parent)) {
            routes.detach_all(name, reads.memo);
            let index = RouteIndex::for_listeners(listeners.iter().map(|own| own.hostname.clone()));
            let queued = api.all_routes().map(|route| RouteKey::of(&route.meta)).collect();
            *routes = GatewayRoutes { index, queued, ..GatewayRoutes::default() };
        }
        routes.parent = Some(parent);

        let mut queued = std::mem::take(&mut routes.queued);
        for key in &queued {
            let route = reads.route(key).filter(|route| routes.is_named_by(route));
            routes.quota.set(key, route.map(|route| route.meta.created));
        }
        queued.extend(routes.quota.settle(limits::ROUTES_PER_GATEWAY));
        for key in queued {
            let route = self.proxy.reads.route(&key).filter(|route| routes.is_named_by(route));
            if route.is_none() && !routes.index.attachments.contains_key(&key) {
                continue;
            }
            let job = Job::Route(Arc::new((name.clone(), key.clone())));
            let outer = self.proxy.reads.suspend();
            let scope = Scope {
                gateway: input.object,
                controller: input.controller,
                identity: identity.clone(),
                upstreams: Vec::new(),
                policies: Vec::new(),
            };
            let has_room = routes.quota.admits(&key);
            routes
                .index
                .set(&key, route.map(|route| self.attach(scope, route, has_room, sets, listeners)));
            self.proxy.reads.resume(job.clone(), outer);
            if route.is_none() {
                self.proxy.reads.memo.forget(&job);
            }
            self.proxy.reads.memo.schedule(Job::RouteStatus(key));
        }
        for (listener, attached) in listeners.iter().zip(&mut routes.index.listeners) {
            attached.rebuild(matches!(
                listener.protocol,
                Some(ListenerProtocol::Http | ListenerProtocol::Https)
            ));
        }
    }

    fn attach(
        &mut self,
        mut scope: Scope<'a>,
        route: &Object<RouteSpec>,
        has_room: bool,
        sets: &[Candidate<'a>],
        listeners: &[Listener<'a>],
    ) -> Attachment {
        let parents = parents(route, scope.gateway, sets.iter().map(|(set, _)| &set.meta));
        let places: Vec<Result<Vec<usize>, ConditionDetail>> = (parents.iter())
            .map(|(reference, parent)| {
                if has_room {
                    return self.listeners_for(route, reference, parent, listeners);
                }
                let limit = limits::ROUTES_PER_GATEWAY;
                Err(detail(
                    "LimitExceeded",
                    format!("the Gateway has more than the limit of {limit} routes"),
                ))
            })
            .collect();
        let mut chosen: Vec<usize> = places.iter().flatten().flatten().copied().collect();
        chosen.sort_unstable();
        chosen.dedup();

        // A route that is attached nowhere must not get private frontends for its pods.
        let compiled = (!chosen.is_empty()).then(|| Arc::new(self.compile(&mut scope, route)));
        let unresolved = match &compiled {
            Some(compiled) => compiled.unresolved.clone(),
            None => self.first_unresolved(route),
        };
        let mut entries = Vec::with_capacity(parents.len());
        for ((reference, _), place) in parents.into_iter().zip(places) {
            let mut conditions = match (place, &compiled) {
                (Ok(_), Some(compiled)) => compiled.acceptance(),
                (place, _) => vec![("Accepted", Verdict::unless(place.err().as_ref()))],
            };
            conditions.push(("ResolvedRefs", Verdict::unless(unresolved.as_ref())));
            conditions.shrink_to_fit();
            entries.push(StatusEntry {
                reference,
                controller: scope.controller.to_owned(),
                conditions,
            });
        }
        let names = compiled.iter().flat_map(|_| names::of_route(route));
        scope.upstreams.shrink_to_fit();
        Attachment {
            created: route.meta.created,
            listeners: chosen,
            names: self.proxy.context.settings.wanted(names),
            compiled,
            entries,
            upstreams: scope.upstreams,
            policies: scope.policies,
            awaits_secrets: self.proxy.reads.awaits_secrets(),
        }
    }

    /// Returns the positions of the listeners that take the route by this reference.
    fn listeners_for(
        &mut self,
        route: &Object<RouteSpec>,
        reference: &Reference,
        parent: &Meta,
        listeners: &[Listener<'_>],
    ) -> Result<Vec<usize>, ConditionDetail> {
        let mut is_named = |listener: &Listener<'_>| {
            std::ptr::eq(listener.parent, parent)
                && reference.section_name.as_ref().is_none_or(|name| *name == listener.entry.name)
                && reference.port.is_none_or(|port| port == listener.entry.port)
        };
        let mut is_allowed = |listener: &Listener<'_>| {
            let allowed = &listener.entry.allowed_routes.namespaces;
            listener.report.kinds.contains(&route.meta.kind)
                && admits(&mut self.proxy.reads, allowed, "Same", parent, &route.meta)
        };
        let mut shares_a_host = |listener: &Listener<'_>| {
            hostnames(&route.spec).iter().any(|name| name.intersects(&listener.hostname))
        };

        let mut places: Vec<usize> = (0..listeners.len()).collect();
        let mut narrow = |test: &mut dyn FnMut(&Listener<'_>) -> bool, reason, lack: &str| {
            places.retain(|place| test(&listeners[*place]));
            if places.is_empty() {
                Err(detail(reason, format!("no listener of the {parent} {lack}")))
            } else {
                Ok(())
            }
        };
        narrow(&mut is_named, "NoMatchingParent", "is served and has this sectionName and port")?;
        let (kind, namespace) = (route.meta.kind, &route.meta.name.namespace);
        narrow(
            &mut is_allowed,
            "NotAllowedByListeners",
            &format!("takes a {kind} from the namespace {namespace}; see its allowedRoutes"),
        )?;
        narrow(
            &mut shares_a_host,
            "NoMatchingListenerHostname",
            "has a hostname in common with this route",
        )?;
        Ok(places)
    }
}
