//! One Service with its last result, as the input of its job.

use std::sync::Arc;

use crate::model::{Owner, Problem, Reason, Service};
use crate::plan::limits;
use crate::plan::served::{PlannedService, Served};

/// One Service that is to be planned.
pub struct ServiceInput<'a> {
    pub(super) owner: Owner,
    pub(super) service: &'a Arc<Service>,
    pub(super) previous: Option<Arc<Served>>,
    /// The Service is within the limit of Services in a cluster.
    is_admitted: bool,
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
        Self { owner, service, previous: previous.cloned(), is_admitted }
    }

    pub(super) fn previous(&self) -> Option<PlannedService<'_>> {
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
}
