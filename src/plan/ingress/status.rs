//! What kindlb writes on an Ingress, and what it takes back.

use std::collections::HashSet;
use std::sync::Arc;

use super::member::{HostShare, Member};
use crate::http::Upstream;
use crate::model::text::join;
use crate::model::{
    ANSWERS, Balancer, Condition, HostPort, Ingress, Owner, Problem, Published, Reason,
    StatusAddress, StatusUpdate, push_unique,
};
use crate::plan::access::Provisioning;
use crate::plan::proxied::Proxied;
use crate::plan::service::status::Withdrawal;
use crate::plan::status::StatusPlan;

/// What is planned for one Ingress, beside the balancer that it shares.
#[derive(Clone, Debug)]
pub struct IngressPlan {
    pub object: Arc<Ingress>,
    /// The Ingress's own problems, and then the shared balancer's.
    pub problems: Vec<Problem>,
    shares: Vec<Arc<HostShare>>,
    pub host_ports: Vec<HostPort>,
    /// One of its Secrets has not been fetched yet.
    pub awaits_secrets: bool,
    /// Other Ingresses have all its rules. It then gets no address, so that whoever waits for one
    /// does not go on to test another's pods.
    is_displaced: bool,
    /// Connections to the shared balancer reach the proxy.
    answers: bool,
}

impl IngressPlan {
    /// `balancer` and `proxied` are those that all Ingresses share.
    pub(super) fn gather(
        member: &Member,
        shares: Vec<Arc<HostShare>>,
        balancer: &Balancer,
        proxied: &Proxied,
    ) -> Self {
        let mut problems = Vec::new();
        let on_hosts = shares.iter().flat_map(|share| &share.problems);
        let common = balancer.problems.iter().chain(&proxied.problem);
        for problem in member.problems.iter().chain(on_hosts).chain(common) {
            push_unique(&mut problems, problem.clone());
        }
        let has_no_route = shares.iter().all(|share| share.routes.is_empty());
        Self {
            object: member.object.clone(),
            problems,
            is_displaced: has_no_route && shares.iter().any(|share| share.has_lost_a_rule),
            shares,
            host_ports: member.host_ports.clone(),
            awaits_secrets: member.awaits_secrets,
            answers: !proxied.is_pending && proxied.problem.is_none(),
        }
    }

    pub fn routes(&self) -> Vec<String> {
        self.shares.iter().flat_map(|share| &share.routes).cloned().collect()
    }

    pub fn upstreams(&self) -> Vec<Arc<Upstream>> {
        let mut seen = HashSet::new();
        let all = self.shares.iter().flat_map(|share| &share.upstreams);
        all.filter(|upstream| seen.insert(&upstream.name)).cloned().collect()
    }

    /// Nothing is written while the address does not answer.
    pub fn status(
        &self,
        owner: &Owner,
        balancer: &Balancer,
        provisioning: &Provisioning,
    ) -> StatusPlan {
        let addresses = &balancer.addresses;
        let entry =
            |address| StatusAddress { address: Some(address), ip_mode: None, ports: Vec::new() };
        let wanted = if self.is_displaced {
            withdrawn(&self.object, Withdrawal::Cleanup)
        } else if self.answers && provisioning.is_complete() {
            Published {
                ingress: addresses.iter().copied().map(entry).collect(),
                assigned: (!addresses.is_empty()).then(|| join(addresses, ",")),
                portmaps: provisioning.portmaps.clone(),
                ..Published::default()
            }
        } else {
            return StatusPlan::default();
        };
        let update = StatusUpdate::of_ingress(owner.clone(), &self.object, wanted);
        StatusPlan::of(update, !self.is_displaced)
    }

    /// An Ingress has no conditions, so this returns its fields with the one that it would have.
    pub fn published_with_condition(&self, warnings: &[Problem]) -> Published {
        let published = &self.object.published;
        let has_address = published.assigned.as_ref() == Some(&join(published.addresses(), ","));
        let is_fatal = |problem: &&Problem| match problem.reason {
            Reason::IngressClosed | Reason::SyncLoadBalancerFailed => true,
            Reason::RuleConflict => self.is_displaced,
            Reason::AnotherProvider
            | Reason::AllocationFailed
            | Reason::AccessFailed
            | Reason::NoWayBack => !has_address,
            _ => false,
        };
        let answers = || Condition {
            reachable: true,
            reason: "Reachable".to_owned(),
            message: ANSWERS.to_owned(),
        };
        let condition = warnings.iter().find(is_fatal).map(Condition::from);
        Published {
            condition: condition.or_else(|| has_address.then(answers)),
            ..published.clone()
        }
    }
}

/// Returns what stays on an Ingress when kindlb gives it up, which is all that another controller wrote.
pub fn withdrawn(ingress: &Ingress, withdrawal: Withdrawal) -> Published {
    let now = &ingress.published;
    Published {
        ingress: if ingress.has_our_status() { Vec::new() } else { now.ingress.clone() },
        assigned: now.assigned.clone().filter(|_| withdrawal == Withdrawal::Stop),
        ..Published::default()
    }
}
