//! What one job works with. A Service's job has it too, because its probes reach pods as the proxy does.

use super::leases::{Leases, PrivatePorts};
use super::patterns::Patterns;
use crate::plan::context::ClusterContext;
use crate::plan::output::ClusterPlan;
use crate::plan::reads::Reads;

pub struct ProxyPlanner<'a> {
    pub context: &'a ClusterContext<'a>,
    pub reads: Reads<'a>,
    pub leases: &'a mut Leases,
    pub ports: &'a mut PrivatePorts,
    pub patterns: &'a mut Patterns,
    /// The job's result goes here.
    pub plan: &'a mut ClusterPlan,
}
