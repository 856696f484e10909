//! What one job for the proxy works with.

use super::leases::Lender;
use super::patterns::Patterns;
use crate::plan::context::ClusterContext;
use crate::plan::output::ClusterPlan;
use crate::plan::reads::Reads;

pub struct ProxyPlanner<'a> {
    pub context: &'a ClusterContext<'a>,
    pub reads: Reads<'a>,
    pub lender: Lender<'a>,
    pub patterns: &'a mut Patterns,
    /// The job's result goes here.
    pub plan: &'a mut ClusterPlan,
}
