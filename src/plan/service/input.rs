//! One Service with its last result, as the input of its job.

use std::sync::Arc;

use crate::model::{Owner, Problem, Reason, Service};
use crate::plan::limits;
use crate::plan::served::{PlannedService, Served};

/// One Service that is to be planned.
pub struct ServiceInput<'a> {
    pub owner: Owner,
    pub service: &'a Arc<Service>,
    pub previous: Option<Arc<Served>>,
    /// The Service is within the limit of Services in a cluster.
    pub is_admitted: bool,
}

impl ServiceInput<'_> {
    pub(super) fn previous(&self) -> Option<PlannedService<'_>> {
        let served = self.previous.as_ref()?;
        Some(PlannedService { balancer: &served.balancer, plan: served.as_service()? })
    }

    pub(super) fn exceeded_limit(&self) -> Option<Problem> {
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
}
