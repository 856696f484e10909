//! The statuses of Gateways and ListenerSets, which say how carrying out the plan has gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Value, json};

use super::conditions::{ConditionDetail, Verdict, conditions, detail, items, update};
use super::listener_status::{self, ListenerReport, SetPlan, acceptance};
use super::routes::Attachment;
use crate::http::Upstream;
use crate::model::gateway::{ClientValidation, GROUP, GatewaySpec, ListenerSetSpec, Object};
use crate::model::text::{join, join_first};
use crate::model::{
    ANSWERS, ASSIGNED_IPS, Balancer, CONDITION, Health, OrdMap, PORTMAPS, Reason, Update,
};
use crate::plan::access::Provisioning;
use crate::plan::memo::RouteKey;
use crate::plan::proxied::Proxied;
use crate::plan::status::StatusPlan;

/// What is planned for a Gateway, beside its balancer.
#[derive(Clone, Debug)]
pub struct GatewayPlan {
    pub object: Arc<Object<GatewaySpec>>,
    pub proxied: Arc<Proxied>,
    pub(in crate::plan) routes: OrdMap<RouteKey, Arc<Attachment>>,
    /// Whether clients get as far as the listeners.
    pub entry: Health,
    pub(super) routes_health: Health,
    /// The write for the Service that gives it a name in its cluster.
    pub(super) service_update: Option<Update>,
    pub(super) not_accepted: Option<ConditionDetail>,
    /// Why `Programmed` is false, as far as the plan can tell.
    pub(super) not_programmed: Option<ConditionDetail>,
    pub(super) unresolved: Option<ConditionDetail>,
    pub(super) listeners: Vec<ListenerReport>,
    /// This is `None` if the ListenerSet CRD is not installed.
    pub(super) listener_sets: Option<Vec<SetPlan>>,
}

impl GatewayPlan {
    pub fn accepted_sets(&self) -> impl Iterator<Item = &Object<ListenerSetSpec>> {
        let sets = self.listener_sets.iter().flatten();
        sets.filter(|set| set.not_accepted.is_none()).map(|set| &*set.object)
    }

    /// Returns the routes that some listener takes, each written `HTTPRoute NAMESPACE/NAME`.
    pub fn route_names(&self) -> Vec<String> {
        let taken = self.routes.values().filter(|route| !route.listeners.is_empty());
        taken.map(|route| route.name.to_string()).sorted_unstable().collect()
    }

    pub fn upstreams(&self) -> Vec<Arc<Upstream>> {
        let all = self.routes.values().flat_map(|attached| &attached.upstreams);
        let by_id: BTreeMap<u64, &Arc<Upstream>> =
            all.map(|upstream| (upstream.id, upstream)).collect();
        by_id.into_values().cloned().collect()
    }

    /// Sums up its listeners and routes, for clients that have got as far as those.
    pub fn health(&self) -> Health {
        let of_sets = self.listener_sets.iter().flatten().map(|set| &set.listeners);
        let invalid =
            of_sets.chain([&self.listeners]).filter_map(|own| listener_status::invalid(own));
        let problem = |invalid: ConditionDetail| {
            Reason::InvalidListener.because(format!("the listener {}", invalid.message))
        };
        Health::answering(invalid.map(problem)).then(self.routes_health.clone())
    }

    pub fn status(
        &self,
        balancer: &Balancer,
        provisioning: &Provisioning,
        health: &Health,
    ) -> StatusPlan {
        let written = self.object.published();
        let is_confirmed = written.is_reachable()
            && written.addresses().eq(balancer.addresses.iter().copied())
            && provisioning.portmaps == written.portmaps;
        let failure =
            provisioning.failure.as_ref().map(|failure| detail("NoResources", &failure.message));
        let not_programmed = self.not_programmed.as_ref().or(failure.as_ref());
        let mut updates = Vec::new();
        // Nothing is written on the Gateway and its ListenerSets while provisioning is pending.
        if not_programmed.is_some() || !(self.proxied.is_pending || provisioning.pending) {
            updates.extend(self.update(balancer, provisioning, health, not_programmed));
            let sets = self.listener_sets.iter().flatten();
            updates.extend(sets.filter_map(|set| set.update(not_programmed)));
        }
        updates.extend(self.service_update.clone());
        StatusPlan { updates, confirmed: is_confirmed.then_some(written) }
    }

    /// `Programmed` must be true whatever the routes do, so the state has a condition of its own. That
    /// says what it has said while a change is being observed.
    fn reachable(&self, health: &Health) -> Option<Verdict> {
        let observed = health.problem().is_some_and(|problem| !problem.reason.is_expected());
        let condition = match health.state.answers() || observed {
            true => health.condition(),
            false => self.object.condition(CONDITION),
        }?;
        let detail =
            ConditionDetail { reason: condition.reason.into(), message: condition.message };
        Some(if condition.reachable { Verdict::Noted(detail) } else { Verdict::No(detail) })
    }

    fn update(
        &self,
        balancer: &Balancer,
        provisioning: &Provisioning,
        health: &Health,
        not_programmed: Option<&ConditionDetail>,
    ) -> Option<Update> {
        let object = &self.object;
        let unreachable_proxy =
            balancer.problems.iter().filter(|problem| problem.reason == Reason::NoWayBack);
        let gaps = provisioning.gaps().chain(unreachable_proxy.map(|problem| &problem.message));
        let answers = [ANSWERS].into_iter().chain(gaps.map(String::as_str));
        let answers = detail("Programmed", join_first(3, answers, "; "));
        let is_accepted = |listener: &ListenerReport| listener.not_accepted.is_none();
        let mut wanted = vec![
            ("Accepted", acceptance(self.not_accepted.as_ref(), &self.listeners, is_accepted)),
            ("Programmed", not_programmed.cloned().map_or(Verdict::Noted(answers), Verdict::No)),
            ("ResolvedRefs", Verdict::unless(self.unresolved.as_ref())),
        ];
        wanted.extend(self.reachable(health).map(|verdict| (CONDITION, verdict)));
        let frontend = &object.spec.tls.frontend;
        let checks = frontend.per_port.iter().map(|port| &port.tls).chain([&frontend.default]);
        if checks.flat_map(|check| &check.validation).any(ClientValidation::admits_anyone) {
            let note = detail("ConfigurationChanged", "clients get in without a valid certificate");
            wanted.push(("InsecureFrontendValidationMode", Verdict::Noted(note)));
        }
        if object.spec.default_scope.as_deref() == Some("All") {
            let note = detail("Accepted", "it takes the routes that ask for a default Gateway");
            wanted.push(("DefaultGateway", Verdict::Noted(note)));
        }

        let mut status = status_of(object, &wanted, &self.listeners, not_programmed);
        let entry = |address| json!({"type": "IPAddress", "value": address});
        status["addresses"] = balancer.addresses.iter().map(entry).collect();
        if let Some(sets) = &self.listener_sets {
            let attached = sets.iter().filter(|set| !matches!(set.acceptance(), Verdict::No(_)));
            status["attachedListenerSets"] = json!(attached.count());
        }
        let assigned = (!balancer.addresses.is_empty()).then(|| join(&balancer.addresses, ","));
        let annotations = [(ASSIGNED_IPS, assigned), (PORTMAPS, provisioning.portmaps.clone())];
        update(object, status, &annotations)
    }
}

impl SetPlan {
    fn acceptance(&self) -> Verdict {
        let serves = |listener: &ListenerReport| listener.not_programmed.is_none();
        acceptance(self.not_accepted.as_ref(), &self.listeners, serves)
    }

    /// `not_programmed` is the Gateway's.
    fn update(&self, not_programmed: Option<&ConditionDetail>) -> Option<Update> {
        let accepted = self.acceptance();
        let programmed = match (&accepted, not_programmed) {
            (Verdict::No(_), _) => accepted.clone(),
            (_, Some(parent)) => Verdict::No(detail("ParentNotProgrammed", &parent.message)),
            (_, None) => Verdict::Yes,
        };
        let wanted = [("Accepted", accepted), ("Programmed", programmed)];
        let status = status_of(&self.object, &wanted, &self.listeners, not_programmed);
        update(&self.object, status, &[])
    }
}

/// Returns the fields that the statuses of Gateways and ListenerSets have in common.
fn status_of<Spec>(
    object: &Object<Spec>,
    wanted: &[(&str, Verdict)],
    reports: &[ListenerReport],
    not_programmed: Option<&ConditionDetail>,
) -> Value {
    let (written, generation) = (object.status.read(), object.meta.generation);
    let pending = not_programmed.map(|parent| detail("Pending", &parent.message));
    let listener = |report: &ListenerReport| {
        let conflict = report.not_accepted.clone().filter(|_| report.is_conflicted);
        let wanted = [
            ("Accepted", Verdict::unless(report.not_accepted.as_ref())),
            ("Conflicted", conflict.map_or(Verdict::No(detail("NoConflicts", "")), Verdict::Noted)),
            ("Programmed", Verdict::unless(report.not_programmed.as_ref().or(pending.as_ref()))),
            ("ResolvedRefs", Verdict::unless(report.unresolved.as_ref())),
        ];
        let found = items(&written["listeners"]).iter().find(|old| old["name"] == report.name);
        json!({
            "name": report.name,
            "supportedKinds": Value::from_iter(report.kinds.iter().map(|kind| json!({"group": GROUP, "kind": kind.name()}))),
            "attachedRoutes": report.attached_routes,
            "conditions": conditions(&wanted, found.unwrap_or(&Value::Null), generation),
        })
    };
    let listeners: Value = reports.iter().map(listener).collect();
    json!({"conditions": conditions(wanted, &written, generation), "listeners": listeners})
}
