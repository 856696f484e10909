//! What all jobs of one cluster are planned against. A change to any of it reruns them all.

use std::time::Instant;

use super::address::OwnAddresses;
use super::inputs::Forwarding;
use super::options::Settings;
use super::service::Nodes;
use crate::model::{Network, ObjectName, fingerprint};

pub struct ClusterContext<'a> {
    pub cluster: &'a str,
    pub nodes: &'a Nodes<'a>,
    pub network: &'a Network,
    pub forwarding: &'a Forwarding,
    pub settings: &'a Settings,
    pub ours: OwnAddresses<'a>,
    pub now: Instant,
}

impl ClusterContext<'_> {
    /// Returns the team of the probes that concern this object.
    pub fn team_of(&self, object: &ObjectName) -> u64 {
        fingerprint((self.cluster, object))
    }
}
