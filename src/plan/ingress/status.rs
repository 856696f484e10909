//! What kindlb writes on an Ingress, and what it takes back.

use std::sync::Arc;

use itertools::Itertools;

use super::member::{HostShare, Member};
use crate::http::Upstream;
use crate::model::text::join;
use crate::model::{
    Balancer, Health, HostPort, Ingress, Owner, Problem, Published, Reason, StatusAddress,
    StatusUpdate,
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
    /// Whether clients get as far as the proxy.
    pub entry: Health,
}

impl IngressPlan {
    /// `balancer` and `proxied` are those that all Ingresses share.
    pub(super) fn gather(
        member: &Member,
        shares: Vec<Arc<HostShare>>,
        balancer: &Balancer,
        proxied: &Proxied,
    ) -> Self {
        let on_hosts = shares.iter().flat_map(|share| &share.problems);
        let common = balancer.problems.iter().chain(&proxied.problem);
        let problems =
            member.problems.iter().chain(on_hosts).chain(common).unique().cloned().collect();
        let has_no_route = shares.iter().all(|share| share.routes.is_empty());
        Self {
            object: member.object.clone(),
            problems,
            is_displaced: has_no_route && shares.iter().any(|share| share.has_lost_a_rule),
            shares,
            host_ports: member.host_ports.clone(),
            awaits_secrets: member.awaits_secrets,
            answers: !proxied.is_pending && proxied.problem.is_none(),
            entry: proxied.health.clone(),
        }
    }

    pub fn routes(&self) -> Vec<String> {
        self.shares.iter().flat_map(|share| &share.routes).cloned().collect()
    }

    pub fn upstreams(&self) -> Vec<Arc<Upstream>> {
        let all = self.shares.iter().flat_map(|share| &share.upstreams);
        all.unique_by(|upstream| &upstream.name).cloned().collect()
    }

    /// Nothing is written while the address does not answer.
    pub fn status(
        &self,
        owner: &Owner,
        balancer: &Balancer,
        provisioning: &Provisioning,
    ) -> StatusPlan {
        let addresses = &balancer.addresses;
        let entry = |address| StatusAddress { address: Some(address), ..Default::default() };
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

    /// Sums up its rules, for clients that have got as far as the proxy.
    pub fn health(&self) -> Health {
        let with = |reasons: &'static [Reason]| {
            self.problems.iter().filter(|problem| reasons.contains(&problem.reason)).cloned()
        };
        let closed = |problems: &[Problem]| {
            let found = problems.iter().find(|problem| problem.reason == Reason::IngressClosed);
            found.cloned().map(Health::failing)
        };
        let of_host = |share: &Arc<HostShare>| closed(&share.problems).or(share.health.clone());
        let rules = Health::of_parts(self.shares.iter().filter_map(of_host));
        let unserved = with(&[Reason::InvalidRule, Reason::RuleConflict]);
        if self.shares.iter().all(|share| share.routes.is_empty())
            && let Some(cause) = unserved.clone().next()
        {
            return if self.is_displaced { Health::pending(cause) } else { Health::failing(cause) };
        }
        (rules.or(closed(&self.problems)).unwrap_or(Health::READY))
            .then(Health::answering(unserved.chain(with(&[Reason::InvalidCertificate]))))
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
