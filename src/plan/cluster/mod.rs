//! Runs one cluster's jobs, and keeps their results.

mod changes;
mod inherit;
mod jobs;

use itertools::Itertools;

pub use self::inherit::balancers_in;
use super::gateway::Gateways;
use super::ingress::Ingresses;
use super::inputs::Inputs;
use super::limits::Quota;
use super::memo::Memo;
use super::output::ClusterPlan;
use super::proxied::{Leases, Patterns};
use super::service::NodeUsage;
use crate::model::{Cluster, Family, ObjectName, Objects};

#[derive(Clone, Default)]
pub struct ClusterPlanner {
    pub plan: ClusterPlan,
    /// The objects that the plan was made from.
    snapshot: Objects,
    pub memo: Memo,
    services: Quota<ObjectName>,
    gateways: Gateways,
    pub ingresses: Ingresses,
    pub leases: Leases,
    patterns: Patterns,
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
        let addresses = self.objects.nodes.values().flat_map(|node| &node.addresses);
        let mut families = addresses.copied().map(Family::of).unique().collect_vec();
        let connectivity = self.all.forwarding_of(&self.cluster.network).proxy;
        if let (Some(connectivity), 2) = (connectivity, families.len()) {
            families.retain(|family| !connectivity.rules_out(*family));
        }
        families
    }
}
