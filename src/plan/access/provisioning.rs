//! The outcome of applying a balancer's plan, and which of its problems make it unreachable.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use itertools::Itertools;

use super::slots::SlotStatus;
use super::{AccessPath, format_portmaps};
use crate::model::text::join_first;
use crate::model::{
    Access, Balancer, Front, Health, ListenerSpec, OrdMap, Owner, Port, Problem, Protocol, Reason,
};
use crate::plan::service::annotations::HOST_PORTS;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Provisioning {
    /// Why the rules or the access are not in place.
    pub failure: Option<Problem>,
    /// Why none of its slots works. Its address stays published, because the kind network reaches it.
    pub broken_relay: Option<Problem>,
    /// The rules or the access are about to be in place.
    pub pending: bool,
    /// The problems that leave the address answering.
    pub warnings: Vec<Problem>,
    /// How many tunnels it needs.
    pub tunnels: usize,
    /// The value for `kindlb.dev/portmaps`.
    pub portmaps: Option<String>,
}

/// How carrying out the plan has gone on one network.
#[derive(Clone, Default)]
pub struct NetworkOutcome {
    /// An owner that is missing has nothing to report.
    pub provisioning: OrdMap<Owner, Provisioning>,
    pub listener_problems: HashMap<Owner, Vec<Problem>>,
    /// The addresses that a kernel has refused, with the reason.
    pub rejected_addresses: BTreeMap<IpAddr, String>,
    /// Why none of its addresses answers.
    pub failure: Option<String>,
    /// The last attempt to apply the plan has failed, and a retry is pending.
    pub is_retrying: bool,
    /// Whether the proxy has room for new clients. It is `None` where it has.
    pub overload: Option<Health>,
}

impl NetworkOutcome {
    pub fn of(&self, balancer: &Balancer) -> Provisioning {
        let mut provisioning = self.provisioning.get(&balancer.owner).cloned().unwrap_or_default();
        provisioning.pending |= self.is_retrying;
        if let Some(problems) = self.listener_problems.get(&balancer.owner) {
            provisioning.add_listener_problems(problems);
        }
        // A forwarder's failure takes the place of any other, because the others follow from it.
        let address_error =
            balancer.addresses.iter().find_map(|own| self.rejected_addresses.get(own));
        if let Some(cause) = self.failure.as_ref().or(address_error) {
            provisioning.failure = Some(Reason::SyncLoadBalancerFailed.because(cause));
        }
        provisioning
    }

    /// Tells whether the two differ at most in `provisioning`. All else is rare, and is not compared by owner.
    pub fn is_alike_for_all(&self, other: &Self) -> bool {
        self.listener_problems == other.listener_problems
            && self.rejected_addresses == other.rejected_addresses
            && self.failure == other.failure
            && self.is_retrying == other.is_retrying
            && self.overload == other.overload
    }
}

impl Provisioning {
    pub fn is_complete(&self) -> bool {
        self.failure.is_none() && !self.pending
    }

    /// Takes in what the listeners report. A host port is an extra, a relay at its limit still serves,
    /// and one port that cannot be tunnelled takes no other with it.
    pub fn add_listener_problems(&mut self, problems: &[Problem]) {
        let mut failed_tunnels =
            problems.iter().filter(|problem| problem.reason == Reason::AccessFailed);
        let are_all_down = failed_tunnels.clone().count() >= self.tunnels;
        if are_all_down && self.failure.is_none() {
            self.failure = failed_tunnels.next().cloned();
        }
        for problem in problems {
            if self.failure.as_ref() != Some(problem) && !self.warnings.contains(problem) {
                self.warnings.push(problem.clone());
            }
        }
    }

    /// Tells whether a client on this machine gets as far as the forwarder's rules.
    pub fn health(&self) -> Health {
        if let Some(problem) = self.failure.as_ref().or(self.broken_relay.as_ref()) {
            return Health::failing(problem.clone());
        }
        if self.pending {
            return Health::UNOBSERVED;
        }
        let turns_clients_away = |problem: &&Problem| {
            use Reason::{AccessFailed, HostPortUnavailable, LimitExceeded, ProtocolNotTunnelled};
            matches!(
                problem.reason,
                AccessFailed | ProtocolNotTunnelled | HostPortUnavailable | LimitExceeded
            )
        };
        Health::answering(self.warnings.iter().filter(turns_clients_away).cloned())
    }

    /// Returns what keeps this machine from some of the balancer's ports.
    pub fn gaps(&self) -> impl Iterator<Item = &String> {
        let is_gap = |problem: &&Problem| {
            matches!(problem.reason, Reason::AccessFailed | Reason::ProtocolNotTunnelled)
        };
        self.warnings.iter().filter(is_gap).map(|problem| &problem.message)
    }
}

/// Returns how the balancer's access stands, and the local listeners that it needs.
pub fn provision(
    balancer: &Balancer,
    path: &AccessPath<'_>,
    slot_of: impl Fn(&Front) -> SlotStatus,
) -> (Provisioning, Vec<ListenerSpec>) {
    let mut provisioning = Provisioning::default();
    let (mut portmaps, mut broken) = (BTreeMap::new(), Vec::new());

    let mut has_failed = false;
    let mut ports_by_cause: BTreeMap<String, Vec<Port>> = BTreeMap::new();
    for (front, _) in path.carried(balancer) {
        let slot = slot_of(&front);
        let is_of_no_use = matches!(slot, SlotStatus::Unsupported(_) | SlotStatus::Failed(_))
            || balancer.without_slot.contains(&front);
        // The proxy's own socket does what a slot would, but for one side of a machine with two, as under WSL2.
        let stand_in = balancer.local.get(&front.port).filter(|_| is_of_no_use);
        let slot = stand_in.map_or(slot, |local| SlotStatus::Published(*local));
        has_failed |= matches!(slot, SlotStatus::Failed(_));
        match slot {
            SlotStatus::NotNeeded => {}
            SlotStatus::Pending => provisioning.pending = true,
            SlotStatus::Published(portmap) => drop(portmaps.insert(front.port, portmap)),
            SlotStatus::Broken(portmap, cause) => {
                portmaps.insert(front.port, portmap);
                // A tunnel hands its clients straight to the proxy.
                if path.access == Access::Portmap || !balancer.local.contains_key(&front.port) {
                    broken.push(Reason::AccessFailed.because(cause));
                }
            }
            SlotStatus::Unsupported(failure) | SlotStatus::Failed(failure) => {
                ports_by_cause.entry(failure.explain()).or_default().push(front.port)
            }
        }
    }
    for (cause, ports) in ports_by_cause {
        let has_no_slot = portmaps.is_empty() && !provisioning.pending;
        if has_no_slot && has_failed {
            provisioning.failure = Some(Reason::AccessFailed.because(cause));
        } else if has_no_slot {
            broken.push(Reason::AccessFailed.because(cause));
        } else {
            let ports = join_first(4, ports, ", ");
            let message = format!("only the kind network reaches {ports}, because {cause}");
            provisioning.warnings.push(Reason::ProtocolNotTunnelled.because(message));
        }
    }
    // Under direct access the slots are an extra.
    if broken.len() >= portmaps.len() && path.access != Access::Direct {
        provisioning.broken_relay = broken.into_iter().next();
    } else {
        provisioning.warnings.extend(broken.into_iter().unique());
    }
    provisioning.portmaps = format_portmaps(&portmaps);

    let has_sctp =
        balancer.frontends.iter().any(|(front, _)| front.port.protocol == Protocol::Sctp);
    if has_sctp && path.access != Access::Direct {
        provisioning.warnings.push(Reason::ProtocolNotTunnelled.because(
            "SCTP ports answer on the kind network only, because no portmap or tunnel carries SCTP",
        ));
    }
    let mut listeners = path.tunnels(balancer, &portmaps);
    provisioning.tunnels = listeners.len();
    if !balancer.host_ports.is_empty() && path.is_in_container && path.listen_address.is_loopback()
    {
        provisioning.warnings.push(Reason::HostPortUnavailable.because(format!(
            "{HOST_PORTS} would open on the localhost of kindlb's own container; run that with `--network host`, \
             or with `--listen-address 0.0.0.0` and publish the ports"
        )));
    } else {
        listeners.extend(path.host_ports(balancer, &portmaps));
    }
    if path.relay_is_turned_away(balancer) {
        provisioning.warnings.push(Reason::HostPortUnavailable.because(format!(
            "in this mode, {HOST_PORTS} reaches the Service from the network's gateway; \
             add that to the source ranges, or use the mode nodeport"
        )));
    }
    (provisioning, listeners)
}
