//! Which listeners each route is attached to, and what its status says of each parent.

use std::collections::HashMap;
use std::sync::Arc;

use super::conditions::{Fault, PARENTS, StatusEntry, Verdict, entries_update, fault};
use super::listeners::{Candidate, Listener, refers_to};
use super::references::admits;
use super::{Planner, Scope};
use crate::model::gateway::{
    GROUP, GatewaySpec, GatewayUpdate, Meta, Object, Reference, RouteSpec,
};
use crate::plan::limits;
use crate::plan::routing::Hostname;

/// The key is the route's UID.
pub type RouteParents = HashMap<String, Vec<StatusEntry>>;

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
    ) {
        let with_parents =
            self.api.all_routes().map(|route| (route, parents(route, scope.gateway.object, sets)));
        let mut routes: Vec<_> = with_parents.filter(|(_, parents)| !parents.is_empty()).collect();
        routes.sort_by_key(|(route, _)| route.meta.seniority());

        for (position, (route, parents)) in routes.into_iter().enumerate() {
            let places: Vec<Result<Vec<usize>, Fault>> = (parents.iter())
                .map(|(reference, parent)| {
                    if position < limits::ROUTES_PER_GATEWAY {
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
            for index in chosen {
                listeners[index].routes.extend(compiled.clone());
            }
            for ((reference, _), place) in parents.into_iter().zip(places) {
                let mut conditions = match (place, &compiled) {
                    (Ok(_), Some(compiled)) => compiled.acceptance(),
                    (place, _) => vec![("Accepted", Verdict::unless(place.err().as_ref()))],
                };
                conditions.push(("ResolvedRefs", Verdict::unless(unresolved.as_ref())));
                let entry = StatusEntry {
                    reference,
                    controller: scope.gateway.controller.to_owned(),
                    conditions,
                };
                self.parents.entry(route.meta.uid.clone()).or_default().push(entry);
            }
        }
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
    pub(super) fn route_updates(&self) -> Vec<GatewayUpdate> {
        let wanted = |route: &Object<RouteSpec>| {
            self.parents.get(&route.meta.uid).map_or(&[][..], Vec::as_slice)
        };
        self.api
            .all_routes()
            .filter_map(|route| entries_update(route, PARENTS, wanted(route)))
            .collect()
    }
}

/// A route that names no host is for every host of its listeners.
pub fn hostnames(route: &RouteSpec) -> Vec<Hostname> {
    if route.hostnames.is_empty() {
        return vec![Hostname::default()];
    }
    route.hostnames.iter().map(|name| Hostname::new(Some(name))).collect()
}
