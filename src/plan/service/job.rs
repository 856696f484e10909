//! The job that plans one Service.

use std::sync::Arc;

use super::frontends;
use super::input::ServiceInput;
use super::plan::ServicePlan;
use crate::plan::context::ClusterContext;
use crate::plan::names;
use crate::plan::output::ClusterPlan;
use crate::plan::proxied::Lender;
use crate::plan::reads::Reads;
use crate::plan::served::{Served, Source};

impl<'a> ServiceInput<'a> {
    /// A plan depends on the one before it, so a Service is planned until the two are equal.
    pub fn plan(
        &self,
        context: &ClusterContext<'_>,
        reads: &mut Reads<'a>,
        lender: Lender<'_>,
        out: &mut ClusterPlan,
    ) {
        let mut balancer = context.ours.allocator.balancer(&self.owner);
        balancer.problems.extend(self.exceeded_limit());
        let (balancer, plan) = if balancer.addresses.is_empty() {
            let plan = ServicePlan::pending(self.service, &balancer);
            (balancer, plan)
        } else {
            frontends::plan(self, balancer, context, reads, lender)
        };
        plan.readiness.expires.inspect(|deadline| reads.rerun_at(*deadline));

        let same = self.previous().filter(|previous| **previous.balancer == balancer);
        if same.is_some_and(|previous| *previous.plan == plan) {
            return;
        }
        reads.rerun_in_next_round();
        let balancer = same.map_or_else(|| Arc::new(balancer), |same| same.balancer.clone());
        let names = context.settings.wanted(names::of_service(&self.owner, self.service));
        out.set_balancer(balancer.clone());
        let source = Source::Service(plan.into());
        out.serve(Served { owner: self.owner.clone(), balancer, names, source });
    }
}
