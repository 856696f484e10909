//! What one job for the proxy works with.

use super::leases::{Leases, PrivatePorts};
use super::patterns::Patterns;
use crate::plan::context::ClusterContext;
use crate::plan::output::ClusterPlan;
use crate::plan::reads::Reads;

/// What all of one cluster's routes and Ingresses draw on.
#[derive(Clone, Default)]
pub struct ProxyResources {
    pub leases: Leases,
    pub patterns: Patterns,
}

pub struct ProxyPlanner<'a> {
    pub context: &'a ClusterContext<'a>,
    pub reads: Reads<'a>,
    pub resources: &'a mut ProxyResources,
    pub ports: &'a mut PrivatePorts,
    /// The job's result goes here.
    pub plan: &'a mut ClusterPlan,
}
