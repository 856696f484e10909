//! The snapshots that the daemon's tasks hand to each other, and that `status` reads.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::cluster::Reader;
use crate::forward::Segment;
use crate::forward::container::Shell;
use crate::model::{Access, ActiveFault, Failure, ForwarderKind, Front, Inventory, Owner, Problem};
use crate::plan::access::{AccessPlan, NetworkOutcome};
use crate::plan::{Forwarding, Plan, Standings};
use crate::probe::Prober;
use crate::task::Shared;

pub type ClusterName = String;
pub type NetworkName = String;

/// Each channel keeps only its latest value, so a slow reader skips what is out of date.
#[derive(Clone, Default)]
pub struct Snapshots {
    /// Written by the planner. `None` until the first plan.
    pub pass: watch::Sender<Option<Arc<Pass>>>,
    /// When the planner last began a plan that it has finished, even if that changed nothing.
    pub last_planned: Shared<Option<Instant>>,
    /// The machine's state for which the planner has last published.
    pub last_published: Shared<Arc<MachineState>>,
    /// The planner adds and removes the networks, and each network's task updates its own entry.
    pub networks: watch::Sender<Networks>,
    /// Written by the machine task. `None` until that task has run once.
    pub machine: watch::Sender<Option<Arc<MachineState>>>,
    /// Written by the planner whenever it publishes.
    pub standings: Shared<BTreeMap<ClusterName, Standings>>,
    /// Written on request, and read by the planner. Some may have ended.
    pub faults: Shared<Vec<ActiveFault>>,
    /// Set by the planner, and never cleared. `kindlb start` waits for this.
    pub is_ready: Shared<bool>,
}

/// One plan, and what it was made from.
pub struct Pass {
    pub started: Instant,
    pub inventory: Arc<Inventory>,
    pub plan: Plan,
    pub readers: BTreeMap<ClusterName, Reader>,
}

pub type Networks = BTreeMap<NetworkName, Arc<NetworkState>>;

/// What a network's task has done, and what it needs from the machine task.
#[derive(Default)]
pub struct NetworkState {
    pub forwarder: Option<ForwarderKind>,
    pub access: Option<Access>,
    pub forwarding: Forwarding,
    /// Why the network's addresses do not answer.
    pub failure: Option<String>,
    /// Why kindlb, as it was started, cannot serve the network at all.
    pub unservable: Option<Failure>,
    /// The last attempt failed, and a retry is scheduled.
    pub is_retrying: bool,
    /// The network is being served, or has failed. `kindlb start` waits for this.
    pub is_settled: bool,
    pub prober: Option<Prober>,
    /// The forwarder container's shell, through which its counters are read.
    pub shell: Option<Shell>,
    /// The addresses that the forwarder container has refused, with the reason.
    pub rejected_addresses: BTreeMap<IpAddr, String>,
    /// The network's frontends that this machine's kernel must serve.
    pub host_segment: Option<Segment>,
    /// Where pods reach the DNS server. `None` without `--dns`, and until the way to it is known.
    pub dns_fronts: Option<Vec<SocketAddr>>,
    /// `None` while the network is opening.
    pub applied: Option<Applied>,
}

impl NetworkState {
    pub fn has_containers(&self) -> bool {
        let has_reservations = |segment: &Segment| !segment.site.reserved.is_empty();
        self.forwarder == Some(ForwarderKind::Container)
            || self.host_segment.as_ref().is_some_and(has_reservations)
    }
}

/// How far a network's containers have carried out one pass.
pub struct Applied {
    pub pass: Arc<Pass>,
    pub access: AccessPlan,
}

/// The networks' states once this machine has done its part for them.
#[derive(Default)]
pub struct MachineState {
    pub networks: Networks,
    /// Why this machine's kernel could not be programmed.
    pub failure: Option<String>,
    /// The addresses that this machine's kernel has refused, with the reason.
    pub rejected_addresses: BTreeMap<IpAddr, String>,
    pub listener_problems: HashMap<Owner, Vec<Problem>>,
    pub host_ports: HashMap<Owner, Vec<Front>>,
}

impl Snapshots {
    pub fn latest_pass(&self) -> Option<Arc<Pass>> {
        self.pass.borrow().clone()
    }

    pub fn machine_state(&self) -> Arc<MachineState> {
        self.machine.borrow().clone().unwrap_or_default()
    }

    /// Waits until there are networks and none of them can be served, and returns the first cause.
    pub async fn nothing_servable(&self) -> Failure {
        let mut networks = self.networks.subscribe();
        loop {
            let cause = |state: &Arc<NetworkState>| state.unservable.clone();
            let causes: Option<Vec<_>> = networks.borrow_and_update().values().map(cause).collect();
            if let Some(first) = causes.into_iter().flatten().next() {
                return first;
            }
            // This value holds the sender, so the channel stays open.
            networks.changed().await.ok();
        }
    }
}

impl MachineState {
    /// Returns the last pass that both the network's task and the machine task are done with.
    pub fn pass_of(&self, network: &str) -> Option<&Pass> {
        Some(&self.networks.get(network)?.applied.as_ref()?.pass)
    }

    /// Says why a network's addresses do not answer.
    pub fn failure_of<'a>(&'a self, network: &'a NetworkState) -> Option<&'a str> {
        let needs_this_kernel = network.forwarder == Some(ForwarderKind::Host)
            || network.access == Some(Access::Tunnel);
        network.failure.as_deref().or(self.failure.as_deref().filter(|_| needs_this_kernel))
    }

    /// Gathers what the network's task and the machine task have found out.
    pub fn outcome_on(&self, network: &str) -> NetworkOutcome {
        let Some(network) = self.networks.get(network) else { return NetworkOutcome::default() };
        let provisioning = network.applied.as_ref().map(|applied| &applied.access.provisioning);
        let mut rejected_addresses = self.rejected_addresses.clone();
        rejected_addresses.extend(network.rejected_addresses.clone());
        NetworkOutcome {
            provisioning: provisioning.cloned().unwrap_or_default(),
            listener_problems: self.listener_problems.clone(),
            rejected_addresses,
            failure: self.failure_of(network).map(str::to_owned),
            is_retrying: network.is_retrying,
            overload: None,
        }
    }
}
