//! Everything that is particular to Gateway API: addresses, route tables, frontends and statuses.

mod attach;
mod backends;
mod class;
mod conditions;
mod filters;
mod frontends;
mod input;
mod listeners;
mod matches;
mod naming;
mod policy;

mod references;
mod reuse;
mod rules;
mod status;
mod withdrawal;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::backends::Resolved;
use self::conditions::{Fault, Verdict, fault};
pub(super) use self::input::{GatewayInput, admit};
use self::listeners::ListenerReport;
pub(super) use self::listeners::refers_to;
use self::policy::PolicyAncestors;
use self::reuse::{Attachments, RouteStatus};
pub use self::withdrawal::withdrawn;
use super::address::Assignment;
use super::proxied::Upstreams;
use super::proxied::{Proxied, ProxyPlanner};
use super::{ClusterPlan, Settings};
use crate::model::gateway::{
    ApiKind, GatewayObjects, GatewaySpec, GatewayUpdate, ListenerSetSpec, Object,
};
use crate::model::{Balancer, KeyPair, ObjectName, Owner, Reason};

/// What is planned for all of one cluster's Gateways, beside their balancers.
#[derive(Clone, Debug, Default)]
pub struct GatewaysPlan {
    pub gateways: BTreeMap<ObjectName, Arc<GatewayPlan>>,
    /// All that it was made from has been read. Otherwise it is only what was planned before.
    pub is_current: bool,
    /// These writes do not depend on how carrying out the plan goes.
    pub updates: Vec<GatewayUpdate>,
    /// The key is the route's [identity](reuse::identity).
    route_statuses: foldhash::HashMap<usize, Arc<RouteStatus>>,
}

#[derive(Debug)]
pub struct GatewayPlan {
    pub owner: Owner,
    pub object: Arc<Object<GatewaySpec>>,
    pub proxied: Proxied,
    pub routes: Attachments,
    accepted: Verdict,
    /// Why it does not answer, as far as the plan can tell.
    obstacle: Option<Fault>,
    unresolved: Option<Fault>,
    listeners: Vec<ListenerReport>,
    /// This is `None` in a cluster that has no such kind.
    listener_sets: Option<Vec<SetPlan>>,
}

#[derive(Debug)]
struct SetPlan {
    object: Arc<Object<ListenerSetSpec>>,
    rejection: Option<Fault>,
    listeners: Vec<ListenerReport>,
}

/// What planning one cluster's Gateways reads, and what it gathers on the way.
pub(super) struct Planner<'a, 'b, 'c> {
    proxy: &'c mut ProxyPlanner<'a, 'b>,
    api: &'a GatewayObjects,
    plan: GatewaysPlan,

    ancestors: PolicyAncestors,
    /// The Services that give the Gateways their names.
    names: BTreeSet<ObjectName>,
}

/// What the backends of one Gateway's routes depend on.
struct Scope<'a> {
    gateway: &'a GatewayInput<'a>,
    /// The certificate that it shows to backends.
    identity: Result<Option<KeyPair>, Fault>,
    upstreams: Upstreams,
    resolved: foldhash::HashMap<u64, Arc<Resolved>>,
}

impl<'a, 'b, 'c> Planner<'a, 'b, 'c> {
    pub fn new(proxy: &'c mut ProxyPlanner<'a, 'b>) -> Self {
        Self {
            api: &proxy.objects.gateway,
            proxy,
            plan: GatewaysPlan { is_current: true, ..GatewaysPlan::default() },

            ancestors: PolicyAncestors::default(),
            names: BTreeSet::new(),
        }
    }

    pub fn plan(
        mut self,
        gateways: &'a [GatewayInput<'a>],
        assignments: &mut impl Iterator<Item = Assignment>,
        settings: &Settings,
        planned: &mut ClusterPlan,
    ) {
        for (input, assignment) in gateways.iter().zip(assignments) {
            let (balancer, plan) = self.plan_or_keep(input, assignment);
            planned.balancers.insert(input.owner.as_stored(), balancer);
            self.plan.gateways.insert(input.owner.object.clone(), plan);
        }
        let classes = class::updates(self.api, settings.gateway.channel, self.proxy.context.now);
        let statuses = [
            classes,
            withdrawal::abandoned(self.api),
            self.stale_names(),
            self.route_updates(),
            self.policy_updates(),
        ];
        self.plan.updates.extend(statuses.into_iter().flatten());
        planned.gateway = self.plan;
    }

    /// While a new certificate is being read, the Gateway goes on as it was.
    fn plan_or_keep(
        &mut self,
        input: &'a GatewayInput<'a>,
        assignment: Assignment,
    ) -> (Arc<Balancer>, Arc<GatewayPlan>) {
        let (balancer, plan) = self.plan_gateway(input, assignment);
        let lacks_material = self.proxy.take_lack_of_material();
        self.plan.is_current &= !lacks_material;
        let earlier = self.proxy.before.and_then(|before| before.gateway(&input.owner.object));
        match earlier {
            Some((kept, plan)) if lacks_material && kept.addresses == balancer.addresses => {
                (kept.clone(), plan.clone())
            }
            _ => (Arc::new(balancer), Arc::new(plan)),
        }
    }

    fn plan_gateway(
        &mut self,
        input: &'a GatewayInput<'a>,
        assignment: Assignment,
    ) -> (Balancer, GatewayPlan) {
        let Assignment { addresses, problems } = assignment;
        let mut balancer = Balancer { addresses, problems, ..Balancer::new(input.owner.clone()) };
        let (mut listeners, sets) = self.listeners_of(input);
        let identity = self.client_identity(input.object);
        let mut scope = Scope {
            gateway: input,
            identity,
            upstreams: BTreeMap::new(),
            resolved: Default::default(),
        };
        let routes = self.attach_routes(&mut scope, &sets, &mut listeners);

        let own = listeners::reports(&listeners, &input.object.meta);
        let set_plan =
            |(object, rejection): &(&Arc<Object<ListenerSetSpec>>, Option<Fault>)| SetPlan {
                object: (*object).clone(),
                rejection: rejection.clone(),
                listeners: listeners::reports(&listeners, &object.meta),
            };
        let has_kind = self.api.installed(ApiKind::ListenerSet).is_some();
        let mut plan = GatewayPlan {
            owner: input.owner.clone(),
            object: input.object.clone(),
            proxied: Proxied::default(),
            routes,
            accepted: input
                .rejection
                .clone()
                .map_or_else(|| listeners::acceptance(&own), Verdict::No),
            obstacle: input.obstacle(&balancer, &listeners),
            unresolved: scope.identity.clone().err().or_else(|| listeners::unresolved(&own)),
            listeners: own,
            listener_sets: has_kind.then(|| sets.iter().map(set_plan).collect()),
        };
        if !balancer.addresses.is_empty() {
            self.add_frontends(&listeners, &mut balancer, &mut plan.proxied);
            self.give_name(input, &plan.proxied.ports, &mut balancer);
        }
        input.read_annotations(&plan.proxied.ports, &mut balancer);
        plan.proxied.upstreams = scope.upstreams.into_values().collect();
        if let Some(problem) = &plan.proxied.obstacle {
            let reason =
                if problem.reason == Reason::NoWayBack { "Pending" } else { "NoResources" };
            plan.obstacle.get_or_insert(fault(reason, &problem.message));
        }
        (balancer, plan)
    }
}

impl GatewaysPlan {
    /// Returns the plan for a cluster whose objects cannot be read.
    pub(super) fn carried_over(&self) -> Self {
        Self { is_current: false, updates: Vec::new(), ..self.clone() }
    }
}
