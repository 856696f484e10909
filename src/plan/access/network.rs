//! How this machine reaches each balancer of one network.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::path::AccessPath;
use super::provisioning::{Provisioning, provision};
use super::slots::SlotStatus;
use crate::model::{
    Balancer, Front, ListenerSpec, OrdMap, Owner, OwnerKind, Problem, Reason, assign, changes,
};
use crate::plan::output::Plan;

#[derive(Clone, Default)]
pub struct AccessPlan {
    /// An owner that is missing has nothing to report.
    pub provisioning: OrdMap<Owner, Provisioning>,
    pub listeners: OrdMap<Owner, Vec<ListenerSpec>>,
    /// Where the proxy reaches each private frontend that is ready for it.
    pub dial_addresses: OrdMap<Front, SocketAddr>,
    /// The private frontends whose slot is missing, or does not work.
    pub slot_problems: OrdMap<Front, Problem>,
    /// The balancers that all this is for, by their cluster.
    balancers: BTreeMap<String, OrdMap<Owner, Arc<Balancer>>>,
}

/// What the access to a balancer depends on, beside the balancer.
pub struct AccessFacts<'a> {
    /// This is `None` until the access has been chosen.
    pub path: Option<AccessPath<'a>>,
    /// The network has both a forwarder and an access.
    pub is_ready: bool,
    pub slot_of: &'a dyn Fn(&Front) -> SlotStatus,
    /// This is `None` until it is known.
    pub proxy_uses_slots: Option<bool>,
}

impl AccessPlan {
    /// Follows the balancers that have changed. Start from an empty plan whenever `facts` differ.
    pub fn follow(&mut self, plan: &Plan, network: &str, facts: &AccessFacts<'_>) {
        let clusters = plan.clusters.iter().filter(|(_, cluster)| cluster.network == network);
        let new: BTreeMap<_, _> =
            clusters.map(|(name, cluster)| (name.clone(), cluster.balancers.clone())).collect();
        let (old, none) = (std::mem::replace(&mut self.balancers, new.clone()), OrdMap::new());
        for cluster in old.keys().filter(|name| !new.contains_key(*name)).chain(new.keys()) {
            let [before, now] = [&old, &new].map(|all| all.get(cluster).unwrap_or(&none));
            for (_, before, now) in changes(before, now) {
                before.inspect(|balancer| self.remove(balancer));
                now.filter(|balancer| !balancer.frontends.is_empty())
                    .inspect(|balancer| self.add(balancer, facts));
            }
        }
    }

    fn remove(&mut self, balancer: &Balancer) {
        assign(&mut self.provisioning, &balancer.owner, None);
        assign(&mut self.listeners, &balancer.owner, None);
        if balancer.owner.kind == OwnerKind::System {
            for (front, _) in &balancer.frontends {
                self.dial_addresses.remove(front);
                assign(&mut self.slot_problems, front, None);
            }
        }
    }

    fn add_private(&mut self, front: &Front, facts: &AccessFacts<'_>) {
        let Some(uses_slots) = facts.proxy_uses_slots else { return };
        let slot = if uses_slots { (facts.slot_of)(front) } else { SlotStatus::NotNeeded };
        let (address, problem) = match slot {
            SlotStatus::NotNeeded => (Some(front.socket()), None),
            SlotStatus::Published(slot) => (Some(slot), None),
            SlotStatus::Broken(slot, cause) => {
                (Some(slot), Some(Reason::AccessFailed.because(cause)))
            }
            SlotStatus::Unsupported(failure) | SlotStatus::Failed(failure) => {
                let cause = format!("it has no slot, because {}", failure.explain());
                (None, Some(Reason::AccessFailed.because(cause)))
            }
            SlotStatus::Pending => {
                let cause = "the engine has not yet published a port that leads to its pods";
                (None, Some(Reason::WaitingForSlot.because(cause)))
            }
        };
        assign(&mut self.dial_addresses, front, address);
        assign(&mut self.slot_problems, front, problem);
    }

    fn add(&mut self, balancer: &Balancer, facts: &AccessFacts<'_>) {
        if balancer.owner.kind == OwnerKind::System {
            let fronts = balancer.frontends.iter().map(|(front, _)| front);
            let for_proxy = fronts.filter(|front| !balancer.without_slot.contains(front));
            return for_proxy.for_each(|front| self.add_private(front, facts));
        }
        let provided = facts.path.as_ref().map(|path| provision(balancer, path, facts.slot_of));
        let (mut provisioning, listeners) = provided.unwrap_or_default();
        provisioning.pending |= !facts.is_ready;
        if provisioning != Provisioning::default() {
            self.provisioning.insert(balancer.owner.clone(), provisioning);
        }
        if !listeners.is_empty() {
            self.listeners.insert(balancer.owner.clone(), listeners);
        }
    }
}
