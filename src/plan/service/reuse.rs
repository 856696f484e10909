//! Spares a pass the Services for which nothing has changed, which in a large cluster are nearly all.
//!
//! A Service's plan follows from its inputs, from the answers to its probes, from the time and from
//! its last plan. So once a pass has reproduced that last plan, and no timer is running, every further
//! pass would do the same until an input or an answer changes.

use std::sync::Arc;

use super::{ClusterContext, PlannedService, ServiceInput, ServicePlan, frontends};
use crate::model::{Balancer, fingerprint};
use crate::plan::Phase;
use crate::plan::address::Assignment;
use crate::plan::queries::{Answer, Queries};

/// All that a settled plan was made from.
#[derive(Clone, Debug)]
pub struct Basis {
    fingerprint: u64,
    answers: Vec<Answer>,
}

/// Plans the Services of one cluster.
pub struct ClusterPlanner<'a> {
    context: &'a ClusterContext<'a>,
    fingerprint: u64,
}

impl<'a> ClusterPlanner<'a> {
    pub fn new(context: &'a ClusterContext<'a>) -> Self {
        // Naming each field makes a new one fail to compile until it is part of the fingerprint.
        let ClusterContext { nodes, subnets, forwarding, default_mode, ours, now: _ } = context;
        let fingerprint = fingerprint((nodes, subnets, forwarding, default_mode.name(), ours));
        Self { context, fingerprint }
    }

    pub fn plan<'b>(
        &self,
        input: &ServiceInput<'b>,
        assignment: Assignment,
        queries: &mut Queries<'b>,
    ) -> (Arc<Balancer>, Arc<ServicePlan>) {
        let ServiceInput { owner: _, service, slices, previous } = input;
        let fingerprint = fingerprint((self.fingerprint, service, slices, &assignment));
        if let Some(PlannedService { balancer, plan }) = *previous
            && let Some(basis) = &plan.basis
            && basis.fingerprint == fingerprint
            && queries.confirm(&basis.answers)
        {
            return (balancer.clone(), plan.clone());
        }

        let first_answer = queries.answers.len();
        let (balancer, mut plan) = frontends::plan(input, assignment, self.context, queries);
        let is_reproduced =
            previous.is_some_and(|last| **last.balancer == balancer && last.plan.says_same(&plan));
        // While a network starts, each pass sets the timers anew. DNS answers are not in the basis.
        let is_steady = self.context.forwarding.phase == Phase::Serving
            && plan.readiness.expires.is_none()
            && plan.names.is_empty();
        if is_reproduced && is_steady {
            let answers = queries.answers[first_answer..].to_vec();
            plan.basis = Some(Basis { fingerprint, answers });
        }
        (Arc::new(balancer), Arc::new(plan))
    }
}

impl ServicePlan {
    /// Compares all that a later pass reads.
    pub(in crate::plan) fn says_same(&self, other: &Self) -> bool {
        let Self { uid, mode, readiness, holds, warmups, names, owner: _, version: _, basis: _ } =
            self;
        (uid, mode.name(), readiness, holds, warmups, names)
            == (
                &other.uid,
                other.mode.name(),
                &other.readiness,
                &other.holds,
                &other.warmups,
                &other.names,
            )
    }
}
