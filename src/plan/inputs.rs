//! All that a plan is made from.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Instant;

use super::address::Reach;
use super::options::Settings;
use crate::model::{Cluster, Inventory, Objects, Observations, ProxyConnectivity, Vantage};

pub struct Inputs<'a> {
    /// A planner must be given the same settings in every update.
    pub settings: &'a Settings,
    pub inventory: &'a Inventory,
    pub forwarding: &'a BTreeMap<String, Forwarding>,
    /// The objects of each cluster that has been listed, by the cluster's name.
    pub objects: BTreeMap<&'a str, &'a Objects>,
    pub observations: &'a Observations,
    pub now: Instant,
}

/// How a network is being served.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Forwarding {
    pub reach: Reach,
    /// The container forwarder's addresses, which nodes see as every client's.
    pub masquerades_as: Vec<IpAddr>,
    pub phase: Phase,
    /// Only portmaps and host ports answer on this machine.
    pub is_local_only: bool,
    /// How a probe takes a client's path from this machine, if it can do so unseen by the pods.
    pub probes_from_machine: Option<Vantage>,
    /// A probe can do so from a node. Elsewhere the other probes cross the kind network anyway.
    pub probes_from_nodes: bool,
    /// This is `None` until it is known.
    pub proxy: Option<ProxyConnectivity>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Phase {
    /// The forwarder's existing rules have not been read back, so no address can be given out.
    Opening,
    /// There is no forwarder or no access yet.
    Starting,
    #[default]
    Serving,
    /// The plan is for `doctor` or `rules`, so it shows the settled state and waits for nothing.
    Observed,
}

impl<'a> Inputs<'a> {
    pub(super) fn forwarding_of(&self, network: &str) -> Forwarding {
        self.forwarding.get(network).cloned().unwrap_or_default()
    }

    /// Returns `None` for a cluster that cannot be planned yet.
    pub(super) fn objects_of(&self, cluster: &Cluster) -> Option<&'a Objects> {
        let is_open = self.inventory.networks.contains_key(&cluster.network)
            && self.forwarding_of(&cluster.network).phase != Phase::Opening;
        self.objects.get(cluster.name.as_str()).copied().filter(|_| is_open)
    }
}
