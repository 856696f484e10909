//! Everything that is particular to Services: which are served, and what each one gets.

mod address;
pub mod annotations;
mod frontends;
mod mode;
mod names;
mod node_port;
mod nodes;
mod passthrough;
mod pod;
mod port_health;
mod readiness;
pub mod removals;
mod reuse;
pub mod rivals;
pub mod status;
mod warmup;

use std::sync::Arc;
use std::time::Instant;

pub use self::mode::Mode;
pub(super) use self::nodes::Nodes;
use self::passthrough::Holds;
pub use self::pod::remedy_for_silence;
use self::readiness::Readiness;
use self::reuse::Basis;
pub(super) use self::reuse::ClusterPlanner;
use self::warmup::Warmups;
use super::address::OwnAddresses;
use super::{ClusterPlan, Forwarding, Settings, limits};
use crate::model::{Balancer, Cluster, Objects, Owner, Problem, Reason, Service, Slice, Subnet};

/// What is planned for a Service, beside its balancer.
#[derive(Clone, Debug)]
pub struct ServicePlan {
    /// The key of its balancer.
    pub(super) owner: Owner,
    /// This is `None` for what was read back from a kernel.
    pub uid: Option<String>,
    /// The resource version that it was made from.
    pub version: String,
    pub mode: Mode,
    pub readiness: Readiness,
    holds: Holds,
    warmups: Warmups,
    /// The DNS names among its endpoints.
    names: Vec<String>,
    /// This is `None` until the plan has settled.
    pub(super) basis: Option<Basis>,
}

#[derive(Clone, Copy, Debug)]
pub struct PlannedService<'a> {
    pub balancer: &'a Arc<Balancer>,
    pub plan: &'a Arc<ServicePlan>,
}

/// One Service that is to be planned.
pub(super) struct ServiceInput<'a> {
    owner: Owner,
    service: &'a Service,
    slices: Vec<&'a Slice>,
    previous: Option<PlannedService<'a>>,
}

/// What all Services of one cluster are planned against.
pub(super) struct ClusterContext<'a> {
    pub nodes: &'a Nodes<'a>,
    pub subnets: &'a [Subnet],
    pub forwarding: &'a Forwarding,
    pub default_mode: Mode,
    pub ours: &'a OwnAddresses,
    pub now: Instant,
}

impl ServicePlan {
    fn new(owner: &Owner, service: Option<&Service>) -> Self {
        Self {
            owner: owner.as_stored(),
            uid: service.map(|service| service.uid.clone()),
            version: service.map(|service| service.version.clone()).unwrap_or_default(),
            mode: Mode::default(),
            readiness: Readiness::default(),
            holds: Holds::default(),
            warmups: Warmups::new(),
            names: Vec::new(),
            basis: None,
        }
    }

    /// Infers what it can from a balancer that was read back from a kernel.
    pub(super) fn adopted(balancer: &Balancer) -> Self {
        let mode = balancer.frontends.last().map(|(_, frontend)| Mode::of_frontend(frontend));
        Self {
            mode: mode.unwrap_or_default(),
            holds: Holds::adopted(&balancer.frontends),
            ..Self::new(&balancer.owner, None)
        }
    }

    /// Follows a balancer that has been kept without reading its Service.
    pub(super) fn carry_over(&mut self, balancer: &Balancer) {
        self.basis = None;
        self.readiness.expires = None;
        self.holds.carry_over(&balancer.frontends);
    }
}

/// Returns the Services to serve. Those past a limit go into `planned` as pending.
pub(super) fn admit<'a>(
    cluster: &Cluster,
    objects: &'a Objects,
    settings: &Settings,
    before: Option<&'a ClusterPlan>,
    planned: &mut ClusterPlan,
) -> Vec<ServiceInput<'a>> {
    let mut served: Vec<_> =
        objects.services.iter().filter(|(_, service)| settings.serves(service)).collect();
    if served.len() > limits::SERVICES_PER_CLUSTER {
        served.sort_by_key(|(_, service)| service.created);
    }
    let (mut admitted, mut refused) = (Vec::with_capacity(served.len()), Vec::new());
    for (position, (name, service)) in served.into_iter().enumerate() {
        let is_same = |previous: &PlannedService<'_>| {
            previous.plan.uid.as_ref().is_none_or(|uid| *uid == service.uid)
        };
        let input = ServiceInput {
            owner: Owner::service(&cluster.name, name),
            service,
            slices: objects.slices_of(name).collect(),
            previous: before.and_then(|plan| plan.service(name)).filter(is_same),
        };
        match exceeded_limit(position, service) {
            Some(problem) => {
                let (balancer, plan) = input.pending(vec![problem]);
                refused.push((balancer.into(), plan.into()));
            }
            None => admitted.push(input),
        }
    }
    planned.add_services(refused);
    admitted
}

fn exceeded_limit(position: usize, service: &Service) -> Option<Problem> {
    let message = if position >= limits::SERVICES_PER_CLUSTER {
        format!(
            "the cluster has more than the limit of {} load balancers",
            limits::SERVICES_PER_CLUSTER
        )
    } else if service.ports.len() > limits::PORTS_PER_SERVICE {
        format!("it has more than the limit of {} ports; split it", limits::PORTS_PER_SERVICE)
    } else {
        return None;
    };
    Some(Reason::LimitExceeded.because(message))
}

impl ServiceInput<'_> {
    /// Plans the Service without an address, for the reasons in `problems`.
    fn pending(&self, problems: Vec<Problem>) -> (Balancer, ServicePlan) {
        let cause = problems.iter().find(|problem| {
            !matches!(problem.reason, Reason::InvalidAnnotation | Reason::UnsupportedAnnotation)
        });
        let plan = ServicePlan {
            readiness: Readiness::blocked(cause.cloned()),
            ..ServicePlan::new(&self.owner, Some(self.service))
        };
        (Balancer { problems, ..Balancer::new(self.owner.clone()) }, plan)
    }
}
