//! What kindlb writes on an Ingress, and what it takes back.

use std::sync::Arc;

use super::member::{HostShare, Member};
use crate::http::Upstream;
use crate::model::text::join;
use crate::model::{
    ANSWERS, Balancer, Condition, HostPort, Ingress, Owner, Problem, Published, Reason,
    StatusAddress, StatusUpdate,
};
use crate::plan::access::Provisioning;
use crate::plan::service::status::Withdrawal;
use crate::plan::status::StatusPlan;

/// What is planned for one Ingress, beside the balancer that it shares.
#[derive(Clone, Debug)]
pub struct IngressPlan {
    pub object: Arc<Ingress>,
    /// The Ingress's own problems, and then the shared balancer's.
    pub problems: Vec<Problem>,
    /// Each is written `HOST/PATH`.
    pub routes: Vec<String>,
    pub upstreams: Vec<Arc<Upstream>>,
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
    /// `common` are the problems of the shared balancer.
    pub(super) fn gather<'a>(
        member: &'a Member,
        shares: impl Iterator<Item = &'a HostShare> + Clone,
        common: impl Iterator<Item = &'a Problem>,
        answers: bool,
    ) -> Self {
        let mut problems = Vec::new();
        let on_hosts = shares.clone().flat_map(|share| &share.problems);
        for problem in member.problems.iter().chain(on_hosts).chain(common) {
            if !problems.contains(problem) {
                problems.push(problem.clone());
            }
        }
        let mut upstreams: Vec<Arc<Upstream>> = Vec::new();
        for upstream in shares.clone().flat_map(|share| &share.upstreams) {
            if upstreams.iter().all(|known| known.name != upstream.name) {
                upstreams.push(upstream.clone());
            }
        }
        let routes: Vec<String> = shares.clone().flat_map(|share| share.routes.clone()).collect();
        Self {
            object: member.object.clone(),
            problems,
            is_displaced: routes.is_empty() && shares.clone().any(|share| share.has_lost_a_rule),
            routes,
            upstreams,
            host_ports: member.host_ports.clone(),
            awaits_secrets: member.awaits_secrets,
            answers,
        }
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
        StatusPlan::of(
            StatusUpdate::of_ingress(owner.clone(), &self.object, wanted),
            !self.is_displaced,
        )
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
            ..self.object.published.clone()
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
