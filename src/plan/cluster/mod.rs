//! Runs one cluster's jobs, and keeps their results.

mod changes;
mod inherit;
mod jobs;

use std::time::Instant;

pub use self::inherit::balancers_in;
use super::gateway::Gateways;
use super::ingress::Ingresses;
use super::inputs::Inputs;
use super::limits::Quota;
use super::memo::Memo;
use super::names::Naming;
use super::output::ClusterPlan;
use super::proxied::ProxyResources;
use super::service::NodeUsage;
use crate::model::{Cluster, Family, ObjectName, Objects, OrdMap, Owner, push_unique};

#[derive(Clone, Default)]
pub struct ClusterPlanner {
    plan: ClusterPlan,
    /// The objects that the plan was made from.
    snapshot: Objects,
    memo: Memo,
    services: Quota<ObjectName>,
    gateways: Gateways,
    ingresses: Ingresses,
    proxy: ProxyResources,
    node_usage: NodeUsage,
}

/// The inputs for a cluster whose objects are known.
#[derive(Clone, Copy)]
pub struct ClusterInputs<'a> {
    pub all: &'a Inputs<'a>,
    pub cluster: &'a Cluster,
    pub objects: &'a Objects,
}

impl ClusterInputs<'_> {
    /// Returns the families that the nodes have and that could reach the proxy, with the primary one first.
    fn families(&self) -> Vec<Family> {
        let mut families = Vec::new();
        for address in self.objects.nodes.values().flat_map(|node| &node.addresses) {
            push_unique(&mut families, Family::of(*address));
        }
        if let (Some(connectivity), 2) =
            (self.all.forwarding_of(&self.cluster.network).proxy, families.len())
        {
            families.retain(|family| !connectivity.rules_out(*family));
        }
        families
    }
}

impl ClusterPlanner {
    pub fn plan(&self) -> &ClusterPlan {
        &self.plan
    }

    /// Clusters' names are reused, and a new cluster inherits nothing.
    pub fn is_for(&self, cluster: &Cluster) -> bool {
        self.plan.id.as_ref().is_none_or(|id| *id == cluster.id)
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.memo.next_deadline()
    }

    pub fn leased_ports(&self) -> impl Iterator<Item = u16> {
        self.proxy.leases.ports()
    }

    pub fn take_planned_count(&mut self) -> usize {
        self.memo.take_planned_count()
    }

    pub fn set_namings(&mut self, namings: OrdMap<Owner, Naming>) {
        self.plan.namings = namings;
    }

    #[cfg(test)]
    pub fn with_history_only(&self) -> Self {
        let ClusterPlan { id, balancers, served, .. } = self.plan.clone();
        let plan = ClusterPlan { id, balancers, served, ..ClusterPlan::default() };
        let mut planner =
            Self { plan, ingresses: self.ingresses.with_history_only(), ..Self::default() };
        planner.proxy.leases = self.proxy.leases.clone();
        planner.node_usage.follow(&OrdMap::new(), &planner.plan.balancers);
        planner
    }
}
