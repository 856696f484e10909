//! Everything that is particular to Services: which are served, and what each one gets.

mod address;
pub mod annotations;
mod frontends;
mod hold;
mod mode;
mod names;
mod node_port;
mod nodes;
mod passthrough;
mod pod;
mod port_health;
mod readiness;
mod stage;
pub mod status;

use std::sync::Arc;

pub use self::mode::Mode;
pub use self::nodes::{NodeUsage, Nodes};
pub use self::pod::remedy_for_silence;
use self::readiness::Readiness;
use self::stage::{PortStage, PortStages};
use super::context::ClusterContext;
use super::reads::Reads;
use super::served::{Served, Source};
use super::{limits, names as host_names};
use crate::model::{Balancer, Owner, Problem, Reason, Service, Slice};

/// What is planned for a Service, beside its balancer.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServicePlan {
    /// This is `None` for what was read back from a kernel.
    pub object: Option<Arc<Service>>,
    pub mode: Mode,
    pub readiness: Readiness,
    stages: PortStages,
    /// The DNS names among its endpoints.
    names: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct PlannedService<'a> {
    pub balancer: &'a Arc<Balancer>,
    pub plan: &'a ServicePlan,
}

/// One Service that is to be planned.
pub struct ServiceInput<'a> {
    owner: Owner,
    service: &'a Arc<Service>,
    slices: Vec<&'a Slice>,
    previous: Option<Arc<Served>>,
    /// It is within the limit of Services in a cluster.
    is_admitted: bool,
}

impl<'a> PlannedService<'a> {
    pub fn of(served: &'a Served) -> Option<Self> {
        Some(Self { balancer: &served.balancer, plan: served.as_service()? })
    }
}

impl ServicePlan {
    /// Infers what it can from a balancer that was read back from a kernel.
    pub(super) fn adopted(balancer: &Balancer) -> Self {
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
    pub(super) fn carry_over(&mut self, balancer: &Balancer) {
        for (front, frontend) in
            balancer.frontends.iter().filter(|(_, own)| own.backends().is_empty())
        {
            if let Some(stage) = self.stages.get_mut(front).filter(|stage| stage.is_routed()) {
                *stage = PortStage::of_kept(frontend);
            }
        }
    }
}

impl<'a> ServiceInput<'a> {
    /// A `previous` result is dropped if it is that of an earlier Service of the same name.
    pub fn new(
        owner: Owner,
        service: &'a Arc<Service>,
        previous: Option<&Arc<Served>>,
        is_admitted: bool,
    ) -> Self {
        let previous = previous.filter(|served| served.uid().is_none_or(|uid| uid == service.uid));
        Self { owner, service, slices: Vec::new(), previous: previous.cloned(), is_admitted }
    }

    fn previous(&self) -> Option<PlannedService<'_>> {
        PlannedService::of(self.previous.as_ref()?)
    }

    pub fn exceeded_limit(&self) -> Option<Problem> {
        let message = if !self.is_admitted {
            let limit = limits::SERVICES_PER_CLUSTER;
            format!("the cluster has more than the limit of {limit} load balancers")
        } else if self.service.ports.len() > limits::PORTS_PER_SERVICE {
            format!("it has more than the limit of {} ports; split it", limits::PORTS_PER_SERVICE)
        } else {
            return None;
        };
        Some(Reason::LimitExceeded.because(message))
    }

    /// Returns the result, and whether it has settled. A plan depends on the one before it, so a
    /// Service is planned until the two are equal.
    pub fn plan(
        &mut self,
        context: &ClusterContext<'_>,
        reads: &mut Reads<'a>,
    ) -> (Arc<Served>, bool) {
        self.slices = reads.slices(&self.owner.object);
        let (balancer, plan) = match self.exceeded_limit() {
            Some(problem) => self.pending(vec![problem]),
            None => frontends::plan(
                self,
                context.ours.allocator.assignment(&self.owner),
                context,
                reads,
            ),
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
            names: context.settings.wanted(host_names::of_service(&self.owner, self.service)),
            source: Source::Service(plan),
        };
        (Arc::new(served), false)
    }

    /// Plans the Service without an address, for the reasons in `problems`.
    fn pending(&self, problems: Vec<Problem>) -> (Balancer, ServicePlan) {
        let cause = problems.iter().find(|problem| {
            !matches!(problem.reason, Reason::InvalidAnnotation | Reason::UnsupportedAnnotation)
        });
        let plan = ServicePlan {
            object: Some(self.service.clone()),
            readiness: Readiness::blocked(cause.cloned()),
            ..ServicePlan::default()
        };
        (Balancer { problems, ..Balancer::new(self.owner.clone()) }, plan)
    }
}
