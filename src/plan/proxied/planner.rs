//! What one job for the proxy works with.

use super::leases::{Leases, PrivatePorts};
use super::patterns::Patterns;
use crate::plan::context::ClusterContext;
use crate::plan::output::ClusterPlan;
use crate::plan::reads::Reads;

pub struct ProxyPlanner<'a> {
    pub context: &'a ClusterContext<'a>,
    pub reads: Reads<'a>,
    pub leases: &'a mut Leases,
    pub patterns: &'a mut Patterns,
    pub ports: &'a mut PrivatePorts,
    /// The job's result goes here.
    pub plan: &'a mut ClusterPlan,
}
