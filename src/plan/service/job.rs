//! The job that plans one Service: what it asks of the allocator, and then all the rest.

use std::net::IpAddr;
use std::sync::Arc;

use super::annotations::parse_addresses;
use super::frontends;
use super::plan::{PlannedService, ServicePlan};
use crate::model::{Family, Owner, Policy, Problem, Reason, Service};
use crate::plan::address::{AddressRequest, Sharing};
use crate::plan::proxied::ProxyPlanner;
use crate::plan::served::{Served, Source};
use crate::plan::{limits, names};

/// One Service that is to be planned.
pub struct ServiceInput<'a> {
    pub owner: Owner,
    pub service: &'a Arc<Service>,
    pub previous: Option<Arc<Served>>,
    /// The Service is within the limit of Services in a cluster.
    pub is_admitted: bool,
}

impl<'a> ServiceInput<'a> {
    /// A Service that exceeds a limit asks for nothing.
    pub fn address_request(&self, network: &Arc<str>) -> Option<AddressRequest> {
        let service = self.exceeded_limit().is_none().then_some(self.service)?;
        let (named, problem) = named_addresses(service);
        let recorded = service.published.assigned.as_deref().map(parse_addresses);
        let sharing = |key: &str| Sharing {
            key: key.to_owned(),
            local_selector: (service.policy != Policy::Cluster).then(|| service.selector.clone()),
        };
        let request = AddressRequest {
            network: network.clone(),
            created: service.created,
            families: service.families.clone(),
            named,
            problems: Vec::from_iter(problem),
            published: service.published.addresses().collect(),
            recorded: recorded.and_then(Result::ok).unwrap_or_default(),
            ports: service.ports.iter().map(|port| port.port).collect(),
            sharing: service.sharing_key().map(sharing).map(Box::new),
            ..AddressRequest::default()
        };
        Some(request.after(self.previous().map(|previous| previous.balancer)))
    }

    /// A plan depends on the one before it, so a Service is planned until the two are equal.
    pub fn plan(&self, proxy: &mut ProxyPlanner<'a>) {
        let mut balancer = proxy.context.ours.allocator.balancer(&self.owner);
        balancer.problems.extend(self.exceeded_limit());
        let (balancer, plan) = if balancer.addresses.is_empty() {
            let plan = ServicePlan::pending(self.service, &balancer);
            (balancer, plan)
        } else {
            frontends::plan(self.service, self.previous(), balancer, proxy)
        };
        plan.readiness.expires.inspect(|deadline| proxy.reads.rerun_at(*deadline));

        let same = self.previous().filter(|previous| **previous.balancer == balancer);
        if same.is_some_and(|previous| *previous.plan == plan) {
            return;
        }
        proxy.reads.rerun_in_next_round();
        let balancer = same.map_or_else(|| Arc::new(balancer), |same| same.balancer.clone());
        let names = proxy.context.settings.wanted(names::of_service(&self.owner, self.service));
        proxy.plan.set_balancer(balancer.clone());
        let source = Source::Service(plan.into());
        proxy.plan.serve(Served { owner: self.owner.clone(), balancer, names, source });
    }

    fn previous(&self) -> Option<PlannedService<'_>> {
        let served = self.previous.as_ref()?;
        Some(PlannedService { balancer: &served.balancer, plan: served.as_service()? })
    }

    fn exceeded_limit(&self) -> Option<Problem> {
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

/// Returns the usable addresses that a Service names, and what is wrong with the others.
fn named_addresses(service: &Service) -> (Option<Vec<IpAddr>>, Option<Problem>) {
    let named = match service.requested_addresses() {
        Ok(named) => named,
        Err(cause) => return (None, Some(Reason::AllocationFailed.because(cause))),
    };
    let (usable, stray): (Vec<_>, Vec<_>) =
        named.into_iter().partition(|address| service.families.contains(&Family::of(*address)));
    let Some(stray) = stray.first() else { return (Some(usable), None) };
    let cause = format!("it asks for {stray}, but its ipFamilies has no {}", Family::of(*stray));
    if usable.is_empty() {
        (None, Some(Reason::AllocationFailed.because(cause)))
    } else {
        (Some(usable), Some(Reason::InvalidAnnotation.because(cause)))
    }
}
