//! Which listeners each route is attached to, and what its status says of each parent.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::backends::first_unresolved;
use super::compiler::Compiler;
use super::conditions::{ConditionDetail, StatusEntry, Verdict, detail};
use super::health;
use super::listeners::Listener;
use super::parent::Parent;
use super::references::admits;
use super::route_plan::refused;
use super::routes::{Attachment, ListenerRoutes, RouteIndex};
use crate::http::{Hostname, Rule};
use crate::model::Health;
use crate::model::gateway::{ApiKind, GatewayObjects, Meta, Object, Reference, RouteSpec};
use crate::model::text::{did_you_mean, join_first};
use crate::plan::limits::{Quota, ROUTES_PER_GATEWAY};
use crate::plan::memo::{Job, Memo, RouteKey};
use crate::plan::names;
use crate::plan::proxied::ProxyPlanner;
use crate::plan::reads::Reads;

/// What one Gateway keeps of its routes between runs.
#[derive(Clone)]
pub struct GatewayRoutes {
    pub parent: Parent,
    pub index: RouteIndex,
    /// The routes to attach again in the Gateway's next run.
    pub queued: BTreeSet<RouteKey>,
    pub quota: Quota<RouteKey>,
}

impl GatewayRoutes {
    /// Begins with all of the cluster's routes in the queue.
    pub fn new(parent: Parent, listeners: &[Listener<'_>], api: &GatewayObjects) -> Self {
        let queued = api.all_routes().map(|route| RouteKey::of(&route.meta)).collect();
        Self { parent, index: RouteIndex::new(listeners), queued, quota: Quota::default() }
    }

    pub fn job(&self, route: &RouteKey) -> Job {
        Job::Route(Arc::new((self.parent.gateway.meta.name.clone(), route.clone())))
    }

    pub fn detach_all(&self, memo: &mut Memo) {
        for key in self.index.attachments.keys() {
            memo.forget(&self.job(key));
            memo.schedule(Job::RouteStatus(key.clone()));
        }
    }

    pub fn attach_queued(&mut self, listeners: &[Listener<'_>], proxy: &mut ProxyPlanner<'_>) {
        let mut queued = std::mem::take(&mut self.queued);
        for key in &queued {
            let route = proxy.reads.route(key).filter(|route| self.parent.is_named_by(route));
            self.quota.set(key, route.map(|route| route.meta.created));
        }
        queued.extend(self.quota.settle(ROUTES_PER_GATEWAY));
        for key in queued {
            let route = proxy.reads.route(&key).filter(|route| self.parent.is_named_by(route));
            let was_attached = self.index.remove(&key);
            if route.is_none() && !was_attached {
                continue;
            }
            let outer = proxy.reads.suspend();
            if let Some(route) = route {
                let attachment = self.attach(route, self.quota.admits(&key), listeners, proxy);
                self.index.add(&key, Arc::new(attachment));
            }
            proxy.reads.resume(self.job(&key), outer);
            if route.is_none() {
                proxy.reads.memo.forget(&self.job(&key));
            }
            proxy.reads.memo.schedule(Job::RouteStatus(key));
        }
        self.index.listeners.iter_mut().for_each(ListenerRoutes::rebuild);
        for key in self.index.competing() {
            proxy.reads.memo.schedule(Job::RouteStatus(key.clone()));
        }
    }

    fn attach(
        &self,
        route: &Object<RouteSpec>,
        has_room: bool,
        listeners: &[Listener<'_>],
        proxy: &mut ProxyPlanner<'_>,
    ) -> Attachment {
        let (parent, meta) = (&self.parent, &route.meta);
        let references = parent.references_of(route);
        let mut attachment = Attachment {
            name: meta.to_string().into(),
            created: meta.created,
            hostnames: hostnames(&route.spec),
            parents: Vec::with_capacity(references.len()),
            ..Attachment::default()
        };
        let choose = |(reference, named): &(Reference, &Meta)| {
            if !has_room {
                let message =
                    format!("the Gateway has more than the limit of {ROUTES_PER_GATEWAY} routes");
                return Err(detail("LimitExceeded", message));
            }
            listeners_for(&mut proxy.reads, route, reference, named, listeners)
        };
        let places: Vec<_> = references.iter().map(choose).collect();
        let chosen: BTreeSet<usize> = places.iter().flatten().flatten().copied().collect();
        attachment.listeners = chosen.into_iter().collect();

        // A route that is attached nowhere must not get private frontends for its pods.
        let unresolved = if attachment.listeners.is_empty() {
            first_unresolved(proxy, route)
        } else {
            attachment.names = proxy.context.settings.wanted(names::of_route(route));
            let attachment = &mut attachment;
            Compiler { proxy, parent, route: meta, attachment, fault: None, unresolved: None }
                .compile(route)
        };
        let refusals = places.iter().filter_map(|place| place.as_ref().err());
        let mut parts = Vec::from_iter(refusals.map(|refusal| refused(&refusal.message)));
        let through = attachment
            .listeners
            .iter()
            .map(|at| parent.listeners[*at].health(&attachment.hostnames));
        attachment.counts_for_gateway = true;
        if let Some(listeners) = Health::of_parts(through) {
            let rules = health::of_rules(route, &attachment, proxy);
            attachment.counts_for_gateway = rules.is_some();
            parts.push(listeners.then(rules.unwrap_or(Health::READY)));
        }
        attachment.health = Health::of_parts(parts).unwrap_or_default();
        for ((reference, _), place) in references.into_iter().zip(places) {
            let mut conditions = match place {
                Ok(_) => acceptance(&attachment, meta.kind),
                Err(refusal) => vec![("Accepted", Verdict::No(refusal))],
            };
            conditions.push(("ResolvedRefs", Verdict::unless(unresolved.as_ref())));
            conditions.shrink_to_fit();
            let controller = parent.controller.clone();
            attachment.parents.push(StatusEntry { reference, controller, conditions });
        }
        attachment.awaits_secrets = proxy.reads.awaits_secrets();
        attachment
    }
}

/// A route that names no host is for every host of its listeners.
fn hostnames(route: &RouteSpec) -> Vec<Hostname> {
    if route.hostnames.is_empty() {
        return vec![Hostname::default()];
    }
    route.hostnames.iter().map(|name| Hostname::new(Some(name))).collect()
}

/// Returns the positions of the listeners that take the route by this reference.
fn listeners_for(
    reads: &mut Reads<'_>,
    route: &Object<RouteSpec>,
    reference: &Reference,
    parent: &Meta,
    listeners: &[Listener<'_>],
) -> Result<Vec<usize>, ConditionDetail> {
    let none =
        |reason, lack: &str| Err(detail(reason, format!("no listener of the {parent} {lack}")));
    let mut left: Vec<(usize, &Listener<'_>)> = listeners.iter().enumerate().collect();
    left.retain(|(_, listener)| {
        std::ptr::eq(listener.parent, parent)
            && reference.section_name.as_ref().is_none_or(|name| *name == listener.entry.name)
            && reference.port.is_none_or(|port| port == listener.entry.port)
    });
    if left.is_empty() {
        let own = listeners.iter().filter(|listener| std::ptr::eq(listener.parent, parent));
        let section = reference.section_name.as_deref().unwrap_or_default();
        let advice = did_you_mean(section, own.map(|listener| &listener.entry.name));
        return none(
            "NoMatchingParent",
            &format!("is served and has this sectionName and port{advice}"),
        );
    }
    let (kind, namespace) = (route.meta.kind, &route.meta.name.namespace);
    left.retain(|(_, listener)| {
        let allowed = &listener.entry.allowed_routes.namespaces;
        listener.report.kinds.contains(&kind) && admits(reads, allowed, "Same", parent, &route.meta)
    });
    if left.is_empty() {
        let lack = format!("takes a {kind} from the namespace {namespace}; see its allowedRoutes");
        return none("NotAllowedByListeners", &lack);
    }
    let hostnames = hostnames(&route.spec);
    left.retain(|(_, listener)| hostnames.iter().any(|name| name.intersects(&listener.hostname)));
    if left.is_empty() {
        return none("NoMatchingListenerHostname", "has a hostname in common with this route");
    }
    Ok(left.into_iter().map(|(place, _)| place).collect())
}

/// Returns the conditions for a parent that has taken the route.
fn acceptance(route: &Attachment, kind: ApiKind) -> Vec<(&'static str, Verdict)> {
    let effect = match kind {
        ApiKind::HttpRoute | ApiKind::GrpcRoute => "answers 500",
        _ => "refuses connections",
    };
    let describe = |rule: &Arc<Rule>| {
        Some(format!("rule {} {effect}, because {}", rule.name, rule.fault.as_ref()?))
    };
    let faults = join_first(3, route.rules.iter().filter_map(describe), "; ");
    if faults.is_empty() {
        vec![("Accepted", Verdict::Yes)]
    } else if route.is_accepted() {
        // Gateway API prescribes how this message begins.
        let dropped = detail("UnsupportedValue", format!("Dropped Rule(s): {faults}"));
        vec![("Accepted", Verdict::Yes), ("PartiallyInvalid", Verdict::Noted(dropped))]
    } else {
        vec![("Accepted", Verdict::No(detail("UnsupportedValue", faults)))]
    }
}
