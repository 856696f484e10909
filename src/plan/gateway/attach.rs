//! Which listeners each route is attached to, and what its status says of each parent.

use std::sync::Arc;

use super::conditions::{Fault, PARENTS, StatusEntry, Verdict, entries_update, fault};
use super::listeners::{Candidate, Listener, refers_to};
use super::references::admits;
use super::reuse::{Attachment, Attachments, RouteStatus, identity};
use super::{Planner, Scope};
use crate::http::Hostname;
use crate::model::gateway::{
    GROUP, GatewaySpec, GatewayUpdate, Meta, Object, Reference, RouteSpec,
};
use crate::plan::limits;

/// Returns a reference to a Gateway, spelt out as the API server would store it.
pub fn reference_to(gateway: &Meta) -> Reference {
    Reference {
        group: Some(GROUP.to_owned()),
        kind: Some(gateway.kind.name().to_owned()),
        namespace: Some(gateway.name.namespace.to_string()),
        name: gateway.name.name.to_string(),
        ..Reference::default()
    }
}

/// Returns the route's references to this Gateway and to its ListenerSets, each with what it names.
fn parents<'a>(
    route: &Object<RouteSpec>,
    gateway: &'a Object<GatewaySpec>,
    sets: &[Candidate<'a>],
) -> Vec<(Reference, &'a Meta)> {
    let all = || [&gateway.meta].into_iter().chain(sets.iter().map(|(set, _)| &set.meta));
    let named = |it: &Reference| {
        Some((it.clone(), all().find(|parent| refers_to(it, &route.meta, parent))?))
    };
    let mut parents: Vec<_> = route.spec.parent_refs.iter().filter_map(named).collect();
    let scopes = [&route.spec.use_default_gateways, &gateway.spec.default_scope];
    if parents.is_empty() && scopes.iter().all(|scope| scope.as_deref() == Some("All")) {
        parents.push((reference_to(&gateway.meta), &gateway.meta));
    }
    parents
}

impl<'a> Planner<'a, '_, '_> {
    pub(super) fn attach_routes(
        &mut self,
        scope: &mut Scope<'a>,
        sets: &[Candidate<'a>],
        listeners: &mut [Listener<'a>],
    ) -> Attachments {
        let (gateway, surroundings) = (scope.gateway.object, self.surroundings(scope, sets));
        let earlier = self.earlier_attachments(gateway, surroundings);
        let mut routes = Vec::new();
        for route in self.api.all_routes() {
            let known = earlier.and_then(|it| it.all.get(&identity(route)));
            if known.is_some() || !parents(route, gateway, sets).is_empty() {
                routes.push((route.meta.created, route, known));
            }
        }
        // Each kind's routes are in the order of their names, so only a tie between kinds needs those.
        if self.api.routes.values().filter(|routes| !routes.is_empty()).count() > 1 {
            routes.sort_by_key(|(_, route, _)| &route.meta.name);
        }
        routes.sort_by_key(|(created, ..)| *created);

        let mut attachments = Attachments { surroundings, ..Attachments::default() };
        attachments.all.reserve(routes.len());
        for (position, (_, route, known)) in routes.into_iter().enumerate() {
            let has_room = position < limits::ROUTES_PER_GATEWAY;
            let attachment = match known.filter(|it| has_room && self.is_current(scope, it)) {
                Some(known) => {
                    known.compiled.iter().for_each(|it| self.proxy.keep_patterns(&it.patterns));
                    known.clone()
                }
                None => Arc::new(self.attach(scope, route, has_room, sets, listeners)),
            };
            for index in &attachment.listeners {
                listeners[*index].routes.extend(attachment.compiled.clone());
            }
            attachments.all.insert(identity(route), attachment);
        }
        attachments
    }

    fn attach(
        &mut self,
        scope: &mut Scope<'a>,
        route: &Arc<Object<RouteSpec>>,
        has_room: bool,
        sets: &[Candidate<'a>],
        listeners: &[Listener<'a>],
    ) -> Attachment {
        let parents = parents(route, scope.gateway.object, sets);
        let places: Vec<Result<Vec<usize>, Fault>> = (parents.iter())
            .map(|(reference, parent)| {
                if has_room {
                    return self.listeners_for(route, reference, parent, listeners);
                }
                let limit = limits::ROUTES_PER_GATEWAY;
                Err(fault(
                    "LimitExceeded",
                    format!("the Gateway has more than the limit of {limit} routes"),
                ))
            })
            .collect();
        let mut chosen: Vec<usize> = places.iter().flatten().flatten().copied().collect();
        chosen.sort_unstable();
        chosen.dedup();

        // A route that is attached nowhere must not open a way to its pods.
        let compiled = (!chosen.is_empty()).then(|| Arc::new(self.compile(scope, route)));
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
                controller: scope.gateway.controller.to_owned(),
                conditions,
            });
        }
        Attachment { _object: route.clone(), listeners: chosen, compiled, entries }
    }

    /// Returns the positions of the listeners that take the route by this reference.
    fn listeners_for(
        &self,
        route: &Object<RouteSpec>,
        reference: &Reference,
        parent: &Meta,
        listeners: &[Listener<'_>],
    ) -> Result<Vec<usize>, Fault> {
        let is_named = |it: &Listener<'_>| {
            std::ptr::eq(it.parent, parent)
                && reference.section_name.as_ref().is_none_or(|name| *name == it.entry.name)
                && reference.port.is_none_or(|port| port == it.entry.port)
        };
        let is_allowed = |it: &Listener<'_>| {
            it.report.kinds.contains(&route.meta.kind)
                && admits(
                    self.api,
                    &it.entry.allowed_routes.namespaces,
                    "Same",
                    parent,
                    &route.meta,
                )
        };
        let shares_a_host = |it: &Listener<'_>| {
            hostnames(&route.spec).iter().any(|name| name.intersects(&it.hostname))
        };

        let mut places: Vec<usize> = (0..listeners.len()).collect();
        let mut narrow = |test: &dyn Fn(&Listener<'_>) -> bool, reason, lack: &str| {
            places.retain(|place| test(&listeners[*place]));
            if places.is_empty() {
                Err(fault(reason, format!("no listener of the {parent} {lack}")))
            } else {
                Ok(())
            }
        };
        narrow(&is_named, "NoMatchingParent", "is served and has this sectionName and port")?;
        let (kind, namespace) = (route.meta.kind, &route.meta.name.namespace);
        narrow(
            &is_allowed,
            "NotAllowedByListeners",
            &format!("takes a {kind} from the namespace {namespace}; see its allowedRoutes"),
        )?;
        narrow(
            &shares_a_host,
            "NoMatchingListenerHostname",
            "has a hostname in common with this route",
        )?;
        Ok(places)
    }

    /// This also takes back the entries for parents that have gone.
    pub(super) fn route_updates(&mut self) -> Vec<GatewayUpdate> {
        let (mut statuses, mut updates) = (foldhash::HashMap::default(), Vec::new());
        let earlier = self.proxy.before.map(|before| &before.gateway.route_statuses);
        statuses.reserve(earlier.map_or(0, |it| it.len()));
        for route in self.api.all_routes() {
            let key = identity(route);
            let attachments = self.plan.gateways.values().filter_map(|it| it.routes.all.get(&key));
            let is_same = |known: &&Arc<RouteStatus>| {
                known.attachments.iter().map(Arc::as_ptr).eq(attachments.clone().map(Arc::as_ptr))
            };
            let status =
                earlier.and_then(|it| it.get(&key)).filter(is_same).cloned().unwrap_or_else(|| {
                    let wanted: Vec<&StatusEntry> =
                        attachments.clone().flat_map(|it| &it.entries).collect();
                    let update = entries_update(route, PARENTS, &wanted);
                    Arc::new(RouteStatus {
                        _object: route.clone(),
                        attachments: attachments.cloned().collect(),
                        update,
                    })
                });
            updates.extend(status.update.clone());
            statuses.insert(key, status);
        }
        self.plan.route_statuses = statuses;
        updates
    }
}

/// A route that names no host is for every host of its listeners.
pub fn hostnames(route: &RouteSpec) -> Vec<Hostname> {
    if route.hostnames.is_empty() {
        return vec![Hostname::default()];
    }
    route.hostnames.iter().map(|name| Hostname::new(Some(name))).collect()
}
