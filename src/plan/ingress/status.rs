//! What kindlb writes on an Ingress, and what it takes back.

use super::{IngressPlan, IngressesPlan};
use crate::model::text::join;
use crate::model::{
    ANSWERS, Balancer, Condition, Ingress, Owner, Problem, Published, Reason, StatusAddress,
};
use crate::plan::access::Provisioning;
use crate::plan::service::status::Withdrawal;

impl IngressesPlan {
    /// Returns our fields as they should be, or `None` while the address does not answer.
    pub fn serving(&self, balancer: &Balancer, provisioning: &Provisioning) -> Option<Published> {
        let (proxied, addresses) = (&self.proxied, &balancer.addresses);
        let answers =
            provisioning.is_complete() && !proxied.is_pending && proxied.obstacle.is_none();
        let entry =
            |address| StatusAddress { address: Some(address), ip_mode: None, ports: Vec::new() };
        (self.is_current && answers).then(|| Published {
            ingress: addresses.iter().copied().map(entry).collect(),
            assigned: (!addresses.is_empty()).then(|| join(addresses, ",")),
            portmaps: provisioning.portmaps.clone(),
            ..Published::default()
        })
    }

    /// Returns the shared balancer as one Ingress has it: under its own name, and with its own problems too.
    pub fn balancer_for(&self, owner: Owner, shared: &Balancer, own: &IngressPlan) -> Balancer {
        let problems = own.problems.iter().chain(&shared.problems).chain(&self.proxied.obstacle);
        Balancer { owner, problems: problems.cloned().collect(), ..shared.clone() }
    }
}

impl IngressPlan {
    /// An Ingress has no conditions, so this returns its fields with the one that it would have.
    pub fn published_with_condition(&self, warnings: &[Problem]) -> Published {
        let published = &self.object.published;
        let has_address = published.assigned.as_ref() == Some(&join(published.addresses(), ","));
        let is_obstacle = |it: &&Problem| match it.reason {
            Reason::IngressClosed | Reason::SyncLoadBalancerFailed => true,
            Reason::RuleConflict => self.is_displaced(),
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
        let condition = warnings.iter().find(is_obstacle).map(Condition::from);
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
