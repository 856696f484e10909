//! What is planned for one Service.

use std::sync::Arc;

use super::mode::Mode;
use super::readiness::Readiness;
use super::stage::{PortStage, PortStages};
use crate::model::{Balancer, Reason, Service};

/// What is planned for a Service, beside its balancer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServicePlan {
    /// This is `None` for what was read back from a kernel.
    pub object: Option<Arc<Service>>,
    pub mode: Mode,
    pub readiness: Readiness,
    pub(super) stages: PortStages,
    /// The DNS names among its endpoints.
    pub(super) names: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct PlannedService<'a> {
    pub balancer: &'a Arc<Balancer>,
    pub plan: &'a ServicePlan,
}

impl ServicePlan {
    /// Plans a Service that has no address, for a reason among its balancer's problems.
    pub(super) fn pending(service: &Arc<Service>, balancer: &Balancer) -> Self {
        let mut plan = Self { object: Some(service.clone()), ..Self::default() };
        let cause = balancer.problems.iter().find(|problem| {
            !matches!(problem.reason, Reason::InvalidAnnotation | Reason::UnsupportedAnnotation)
        });
        plan.readiness.problem = cause.cloned();
        plan.readiness.health.problems.extend(cause.cloned());
        plan
    }

    /// Infers what it can from a balancer that was read back from a kernel.
    pub(in crate::plan) fn adopted(balancer: &Balancer) -> Self {
        let mode = balancer.frontends.last().map(|(_, frontend)| Mode::of_frontend(frontend));
        Self {
            mode: mode.unwrap_or_default(),
            stages: (balancer.frontends.iter())
                .map(|(front, frontend)| (*front, PortStage::of_kept(frontend)))
                .collect(),
            ..Self::default()
        }
    }

    /// Follows a balancer that has been kept without reading its Service.
    pub(in crate::plan) fn carry_over(&mut self, balancer: &Balancer) {
        for (front, frontend) in
            balancer.frontends.iter().filter(|(_, own)| own.backends().is_empty())
        {
            if let Some(stage) = self.stages.get_mut(front).filter(|stage| stage.is_routed()) {
                *stage = PortStage::of_kept(frontend);
            }
        }
    }
}
