//! Stubs for systems other than Linux, which have no host forwarder.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::container::ContainerKernel;
use super::routing::Route;
use super::rules::{Listing, Ruleset};
use super::{Name, OpenFlows, Segment};
use crate::error::failure;
use crate::model::ConntrackUsage;
use crate::task::Wake;

/// Callers need a type that is a [`Kernel`](super::Kernel). Any will do, because `open` always fails.
pub type HostKernel = ContainerKernel;

#[derive(Clone)]
pub struct HostMeter;

fn unsupported() -> anyhow::Error {
    failure("this system has no nftables", "use `--forwarder container`")
}

impl HostKernel {
    pub async fn open(_: Wake) -> Result<Self> {
        Err(unsupported())
    }

    pub fn meter(&self) -> HostMeter {
        HostMeter
    }
}

impl HostMeter {
    pub async fn counters(&self) -> Result<BTreeMap<Name, u64>> {
        Err(unsupported())
    }
}

pub async fn open_flows() -> Result<OpenFlows> {
    Err(unsupported())
}

pub async fn bridge_table(_: &[Segment], _: &Listing) -> Result<Ruleset> {
    Ok(Ruleset::default())
}

pub fn check_bridge(_: &str) -> Result<()> {
    Err(unsupported())
}

pub fn conntrack_usage() -> Option<ConntrackUsage> {
    None
}

pub async fn installed_routes() -> Result<BTreeSet<Route>> {
    Ok(BTreeSet::new())
}
