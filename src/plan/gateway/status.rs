//! The statuses of Gateways and ListenerSets, which say how carrying out the plan has gone.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::conditions::{ConditionDetail, Verdict, conditions, detail, differs, items, update};
use super::listener_status::{self, ListenerReport};
use super::routes::Attachment;
use crate::http::Upstream;
use crate::model::gateway::{GROUP, GatewaySpec, GatewayUpdate, ListenerSetSpec, Object};
use crate::model::text::{join, join_first};
use crate::model::{ANSWERS, ASSIGNED_IPS, Balancer, ObjectName, OrdMap, PORTMAPS, Reason, Update};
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
    /// The Service that gives it a name in its cluster, once it has an address.
    pub(super) service: Option<ObjectName>,
    pub(super) service_update: Option<GatewayUpdate>,
    pub(super) accepted: Verdict,
    /// Why `Programmed` is false, as far as the plan can tell.
    pub(super) not_programmed: Option<ConditionDetail>,
    pub(super) unresolved: Option<ConditionDetail>,
    pub(super) listeners: Vec<ListenerReport>,
    /// This is `None` if the ListenerSet CRD is not installed.
    pub(super) listener_sets: Option<Vec<SetPlan>>,
}

#[derive(Clone, Debug)]
pub struct SetPlan {
    pub object: Arc<Object<ListenerSetSpec>>,
    pub not_accepted: Option<ConditionDetail>,
    pub listeners: Vec<ListenerReport>,
}

impl GatewayPlan {
    pub fn accepted_sets(&self) -> impl Iterator<Item = &Object<ListenerSetSpec>> {
        let sets = self.listener_sets.iter().flatten();
        sets.filter(|set| set.not_accepted.is_none()).map(|set| &*set.object)
    }

    /// Returns the routes that some listener takes, each written `HTTPRoute NAMESPACE/NAME`.
    pub fn route_names(&self) -> Vec<String> {
        let compiled = self.routes.values().filter_map(|attached| attached.compiled.as_ref());
        let mut names: Vec<String> = compiled.map(|route| route.name.to_string()).collect();
        names.sort_unstable();
        names
    }

    pub fn upstreams(&self) -> Vec<Arc<Upstream>> {
        let all = self.routes.values().flat_map(|attached| &attached.upstreams);
        let by_id: BTreeMap<u64, &Arc<Upstream>> =
            all.map(|upstream| (upstream.id, upstream)).collect();
        by_id.into_values().cloned().collect()
    }

    pub fn status(&self, balancer: &Balancer, provisioning: &Provisioning) -> StatusPlan {
        let written = self.object.published();
        let is_confirmed = written.is_reachable()
            && written.addresses().eq(balancer.addresses.iter().copied())
            && provisioning.portmaps == written.portmaps;
        let updates =
            self.updates(balancer, provisioning).into_iter().chain(self.service_update.clone());
        StatusPlan {
            updates: updates.map(Update::Gateway).collect(),
            confirmed: is_confirmed.then_some(written),
        }
    }

    /// Returns the writes for the Gateway and its ListenerSets. There are none while provisioning is pending.
    pub fn updates(&self, balancer: &Balancer, provisioning: &Provisioning) -> Vec<GatewayUpdate> {
        let failure =
            provisioning.failure.as_ref().map(|failure| detail("NoResources", &failure.message));
        let not_programmed = self.not_programmed.clone().or(failure);
        if not_programmed.is_none() && (self.proxied.is_pending || provisioning.pending) {
            return Vec::new();
        }
        let sets = self
            .listener_sets
            .iter()
            .flatten()
            .filter_map(|set| set.update(not_programmed.as_ref()));
        self.update(balancer, provisioning, not_programmed.as_ref())
            .into_iter()
            .chain(sets)
            .collect()
    }

    /// Says why the Gateway does not answer, if that is known without a probe.
    pub fn why_not_programmed(&self) -> Option<&str> {
        self.not_programmed.as_ref().map(|detail| detail.message.as_str())
    }

    pub fn invalid_listeners(&self) -> Option<String> {
        listener_status::invalid(&self.listeners).map(|detail| detail.message)
    }

    fn update(
        &self,
        balancer: &Balancer,
        provisioning: &Provisioning,
        not_programmed: Option<&ConditionDetail>,
    ) -> Option<GatewayUpdate> {
        let object = &self.object;
        let unreachable_proxy =
            balancer.problems.iter().filter(|problem| problem.reason == Reason::NoWayBack);
        let gaps = provisioning
            .gaps()
            .chain(unreachable_proxy.map(|problem| &problem.message))
            .map(String::as_str);
        let answers = detail("Programmed", join_first(3, [ANSWERS].into_iter().chain(gaps), "; "));
        let mut wanted = vec![
            ("Accepted", self.accepted.clone()),
            ("Programmed", not_programmed.cloned().map_or(Verdict::Noted(answers), Verdict::No)),
            ("ResolvedRefs", Verdict::unless(self.unresolved.as_ref())),
        ];
        let frontend = &object.spec.tls.frontend;
        let checks = frontend.per_port.iter().map(|port| &port.tls).chain([&frontend.default]);
        if checks
            .filter_map(|check| check.validation.as_ref())
            .any(|validation| validation.admits_anyone())
        {
            let note = detail("ConfigurationChanged", "clients get in without a valid certificate");
            wanted.push(("InsecureFrontendValidationMode", Verdict::Noted(note)));
        }
        if object.spec.default_scope.as_deref() == Some("All") {
            let note = detail("Accepted", "it takes the routes that ask for a default Gateway");
            wanted.push(("DefaultGateway", Verdict::Noted(note)));
        }

        let addresses =
            balancer.addresses.iter().map(|address| json!({"type": "IPAddress", "value": address}));
        let mut status = json!({
            "addresses": Value::from_iter(addresses),
            "conditions": conditions(&wanted, &object.status.read()["conditions"], object.meta.generation),
            "listeners": listener_statuses(object, &self.listeners, not_programmed),
        });
        if let Some(sets) = &self.listener_sets {
            status["attachedListenerSets"] =
                json!(sets.iter().filter(|set| set.why_not_accepted().is_none()).count());
        }
        let assigned = (!balancer.addresses.is_empty()).then(|| join(&balancer.addresses, ","));
        annotated(
            object,
            status,
            [(ASSIGNED_IPS, assigned), (PORTMAPS, provisioning.portmaps.clone())],
        )
    }
}

pub(super) fn annotated<Spec>(
    object: &Object<Spec>,
    status: Value,
    annotations: [(&'static str, Option<String>); 2],
) -> Option<GatewayUpdate> {
    let mut annotations = BTreeMap::from(annotations);
    annotations.retain(|key, value| object.meta.annotations.get(*key) != value.as_ref());
    let changes_status = differs(object, &status);
    (changes_status || !annotations.is_empty())
        .then(|| GatewayUpdate::status(&object.meta, status, annotations, changes_status))
}

impl SetPlan {
    fn why_not_accepted(&self) -> Option<ConditionDetail> {
        let none_serves = self.listeners.iter().all(|listener| listener.not_programmed.is_some());
        self.not_accepted
            .clone()
            .or_else(|| listener_status::invalid(&self.listeners).filter(|_| none_serves))
    }

    /// `not_programmed` is the Gateway's.
    fn update(&self, not_programmed: Option<&ConditionDetail>) -> Option<GatewayUpdate> {
        let (object, not_accepted) = (&self.object, self.why_not_accepted());
        let accepted = match (&not_accepted, listener_status::invalid(&self.listeners)) {
            (None, Some(some)) => Verdict::Noted(some),
            (not_accepted, _) => Verdict::unless(not_accepted.as_ref()),
        };
        let of_parent = not_programmed.map(|parent| detail("ParentNotProgrammed", &parent.message));
        let wanted = [
            ("Accepted", accepted),
            ("Programmed", Verdict::unless(not_accepted.or(of_parent).as_ref())),
        ];
        let status = json!({
            "conditions": conditions(&wanted, &object.status.read()["conditions"], object.meta.generation),
            "listeners": listener_statuses(object, &self.listeners, not_programmed),
        });
        update(object, status)
    }
}

fn listener_statuses<Spec>(
    object: &Object<Spec>,
    reports: &[ListenerReport],
    not_programmed: Option<&ConditionDetail>,
) -> Value {
    let pending = not_programmed.map(|parent| detail("Pending", &parent.message));
    let written = object.status.read();
    let status = |report: &ListenerReport| {
        let conflict = report.not_accepted.clone().filter(|_| report.is_conflicted);
        let wanted = [
            ("Accepted", Verdict::unless(report.not_accepted.as_ref())),
            ("Conflicted", conflict.map_or(Verdict::No(detail("NoConflicts", "")), Verdict::Noted)),
            ("Programmed", Verdict::unless(report.not_programmed.as_ref().or(pending.as_ref()))),
            ("ResolvedRefs", Verdict::unless(report.unresolved.as_ref())),
        ];
        let found =
            items(&written["listeners"]).iter().find(|listener| listener["name"] == report.name);
        json!({
            "name": report.name,
            "supportedKinds": Value::from_iter(report.kinds.iter().map(|kind| json!({"group": GROUP, "kind": kind.name()}))),
            "attachedRoutes": report.attached_routes,
            "conditions": conditions(&wanted, found.map_or(&Value::Null, |listener| &listener["conditions"]), object.meta.generation),
        })
    };
    reports.iter().map(status).collect()
}
