//! The job that plans one Service.

use std::sync::Arc;

use super::frontends;
use super::input::ServiceInput;
use super::plan::ServicePlan;
use crate::model::Balancer;
use crate::plan::address::Assignment;
use crate::plan::context::ClusterContext;
use crate::plan::names;
use crate::plan::reads::Reads;
use crate::plan::served::{Served, Source};

impl<'a> ServiceInput<'a> {
    /// Returns the result, and whether it has settled. A plan depends on the one before it, so a
    /// Service is planned until the two are equal.
    pub fn plan(&self, context: &ClusterContext<'_>, reads: &mut Reads<'a>) -> (Arc<Served>, bool) {
        let Assignment { addresses, mut problems } = context.ours.allocator.assignment(&self.owner);
        // A Service that exceeds a limit has made no request, and so has no address.
        problems.extend(self.exceeded_limit());
        let balancer = Balancer { addresses, problems, ..Balancer::new(self.owner.clone()) };
        let (balancer, plan) = if balancer.addresses.is_empty() {
            let plan = ServicePlan::pending(self.service, &balancer);
            (balancer, plan)
        } else {
            frontends::plan(self, balancer, context, reads)
        };
        plan.readiness.expires.inspect(|deadline| reads.rerun_at(*deadline));

        let same_balancer =
            self.previous.as_ref().filter(|previous| *previous.balancer == balancer);
        if let Some(same) = same_balancer.filter(|previous| previous.as_service() == Some(&plan)) {
            return (same.clone(), true);
        }
        let served = Served {
            owner: self.owner.clone(),
            balancer: same_balancer
                .map_or_else(|| Arc::new(balancer), |same| same.balancer.clone()),
            names: context.settings.wanted(names::of_service(&self.owner, self.service)),
            source: Source::Service(plan),
        };
        (Arc::new(served), false)
    }
}
