//! What kindlb writes on a Service, and what it takes back.

use std::net::IpAddr;

use super::plan::ServicePlan;
use crate::model::text::{join, join_first};
use crate::model::{
    Balancer, Condition, Event, FIELD_MANAGER, Published, Service, StatusAddress, StatusUpdate,
};
use crate::plan::access::Provisioning;
use crate::plan::status::StatusPlan;

impl Service {
    /// Tells whether kindlb has backed off and left this address to the provider that publishes it.
    pub(super) fn has_yielded(&self, address: IpAddr) -> bool {
        self.published.is_contested() && self.published.addresses().any(|theirs| theirs == address)
    }
}

impl ServicePlan {
    pub fn status(&self, balancer: &Balancer, provisioning: &Provisioning) -> StatusPlan {
        let Some(service) = &self.object else { return StatusPlan::default() };
        let wanted = serving(service, balancer, self, provisioning);
        let update = StatusUpdate::new(balancer.owner.clone(), service, wanted);
        StatusPlan::of(update, provisioning.is_complete())
    }
}

/// Returns our fields as they should be on a Service that is being served.
pub fn serving(
    service: &Service,
    balancer: &Balancer,
    plan: &ServicePlan,
    provisioning: &Provisioning,
) -> Published {
    let (now, addresses) = (&service.published, &balancer.addresses);
    if let Some(failure) = &provisioning.failure {
        return Published { condition: Some(failure.into()), ..now.clone() };
    }
    if provisioning.pending || (plan.readiness.hold_status && now.ingress.is_empty()) {
        return now.clone();
    }
    let server_keeps_ip_mode =
        now.ingress.iter().all(|entry| entry.ip_mode.is_some() || entry.address.is_none());
    let entry = |address: &IpAddr| StatusAddress {
        address: Some(*address),
        ip_mode: server_keeps_ip_mode.then_some(plan.mode.ip_mode()),
        ports: service.ports.iter().map(|port| port.port).collect(),
    };
    let reachable = || {
        let message = [&plan.readiness.message].into_iter().chain(provisioning.gaps());
        Condition::reachable(join_first(3, message, "; "))
    };
    let problem = provisioning.broken_relay.as_ref().or(plan.readiness.problem.as_ref());
    Published {
        ingress: addresses.iter().map(entry).collect(),
        finalizer: !addresses.is_empty(),
        assigned: (!addresses.is_empty()).then(|| join(addresses, ",")),
        portmaps: provisioning.portmaps.clone(),
        condition: Some(problem.map_or_else(reachable, Condition::from)),
    }
}

/// Why kindlb takes its fields back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Withdrawal {
    /// `kindlb.dev/assigned-ips` stays, so that the next start gives out the same addresses.
    Stop,
    Cleanup,
}

/// Returns what stays on a Service when kindlb goes, which is all that another provider wrote.
pub fn withdrawn(service: &Service, withdrawal: Withdrawal) -> Published {
    let now = &service.published;
    let is_ours = now.condition.is_some();
    let wrote_status = service.status_writer.as_deref() == Some(FIELD_MANAGER);
    // An address that we took over as it stood still counts as its first writer's.
    let holds_our_address = is_ours && !now.is_contested();
    Published {
        ingress: if wrote_status || holds_our_address { Vec::new() } else { now.ingress.clone() },
        finalizer: now.finalizer && !is_ours && !wrote_status,
        assigned: now.assigned.clone().filter(|_| withdrawal == Withdrawal::Stop),
        portmaps: None,
        condition: None,
    }
}

/// Returns the Events that Kubernetes' own service controller records for such an update.
pub fn events_after(update: &StatusUpdate) -> Vec<Event> {
    let StatusUpdate { owner, uid, from, to, .. } = update;
    let event = |reason, message: &str| Event::normal(owner, uid, reason, message);
    if from.finalizer && !to.finalizer {
        vec![
            event("DeletingLoadBalancer", "Deleting load balancer"),
            event("DeletedLoadBalancer", "Deleted load balancer"),
        ]
    } else if from.ingress != to.ingress && !to.ingress.is_empty() {
        let ensured = format!("Ensured load balancer at {}", join(to.addresses(), ", "));
        vec![
            event("EnsuringLoadBalancer", "Ensuring load balancer"),
            event("EnsuredLoadBalancer", &ensured),
        ]
    } else {
        Vec::new()
    }
}
