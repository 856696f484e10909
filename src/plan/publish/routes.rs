//! The states of a cluster's routes, which also depend on how their Gateways fare.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::publication::Publication;
use super::state_journal::{StateJournal, Subject};
use crate::model::{
    Event, Health, ObjectName, OrdMap, Owner, OwnerKind, Problem, State, assign, changed_keys,
};
use crate::plan::deadlines::Deadlines;
use crate::plan::gateway::RoutePlan;
use crate::plan::memo::RouteKey;
use crate::plan::output::ClusterPlan;

#[derive(Default)]
pub struct RoutePublisher {
    plans: OrdMap<RouteKey, Arc<RoutePlan>>,
    /// Whether clients get as far as each Gateway's listeners.
    entries: BTreeMap<ObjectName, Health>,
    journals: BTreeMap<RouteKey, StateJournal>,
    stale: BTreeSet<RouteKey>,
    pub deadlines: Deadlines<RouteKey>,
    pub states: OrdMap<RouteKey, Health>,
}

impl RoutePublisher {
    pub fn follow_gateway(&mut self, gateway: &ObjectName, entry: Option<Health>) {
        if self.entries.get(gateway) == entry.as_ref() {
            return;
        }
        self.entries.remove(gateway);
        self.entries.extend(entry.map(|entry| (gateway.clone(), entry)));
        let is_on_it =
            |plan: &RoutePlan| plan.parts.iter().any(|(on, _)| on.as_ref() == Some(gateway));
        let routes = self.plans.iter().filter(|(_, plan)| is_on_it(plan));
        self.stale.extend(routes.map(|(key, _)| key.clone()));
    }

    pub fn publish(
        &mut self,
        cluster: &str,
        cluster_plan: &ClusterPlan,
        now: Instant,
        out: &mut Publication,
    ) {
        self.stale.extend(std::iter::from_fn(|| self.deadlines.pop_due(now)));
        if !cluster_plan.is_gateway_api_complete() {
            return;
        }
        let plans = &cluster_plan.routes;
        self.stale.extend(changed_keys(&self.plans, plans).cloned());
        self.plans = plans.clone();
        for key in std::mem::take(&mut self.stale) {
            let Some(plan) = plans.get(&key) else {
                self.journals.remove(&key);
                self.states.remove(&key);
                self.deadlines.set(&key, None);
                continue;
            };
            let health = self.health_of(plan);
            let name =
                || format!("{}/{cluster}/{}", key.kind.name().to_ascii_lowercase(), key.name);
            let event = |problem: &Problem| {
                let owner = Owner::new(OwnerKind::Gateway, cluster, &key.name);
                let route = Some((key.kind, plan.api_version));
                Event { route, ..Event::warning(&owner, &plan.uid, problem) }
            };
            let subject = Subject { name: &name, event: &event, warnings: &[] };
            let due =
                self.journals.entry(key.clone()).or_default().note(&health, &subject, now, out);
            self.deadlines.set(&key, due);
            assign(&mut self.states, &key, Some(health));
        }
    }

    fn health_of(&self, plan: &RoutePlan) -> Health {
        let through = |(gateway, own): &(Option<ObjectName>, Health)| {
            let Some(gateway) = gateway else { return own.clone() };
            let entry = self.entries.get(gateway).cloned().unwrap_or_default();
            // A route's own fault stands whatever its Gateway has yet to show.
            match (entry.state, own.state) {
                (State::Pending, State::Failing) => own.clone(),
                _ => entry.then(own.clone()),
            }
        };
        Health::of_parts(plan.parts.iter().map(through)).unwrap_or_default()
    }
}
