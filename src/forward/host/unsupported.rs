//! Stubs for systems other than Linux, which have no host forwarder. The types are uninhabited.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;

use super::flows::StaleFlows;
use super::routing::{Route, Verb};
use super::rules::{Change, Listing, Ruleset};
use super::{Drift, Kernel, Mode, Name, OpenFlows, Segment};
use crate::error::failure;
use crate::model::ConntrackUsage;
use crate::task::Wake;

pub enum HostKernel {}

#[derive(Clone)]
pub enum HostMeter {}

fn unsupported() -> anyhow::Error {
    failure("this system has no nftables", "use `--forwarder container`")
}

impl HostKernel {
    pub async fn open(_: Wake) -> Result<Self> {
        Err(unsupported())
    }

    pub fn meter(&self) -> HostMeter {
        match *self {}
    }
}

impl HostMeter {
    pub async fn counters(&self) -> Result<BTreeMap<Name, u64>> {
        match *self {}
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

impl Kernel for HostKernel {
    async fn list(&mut self) -> Result<Listing> {
        match *self {}
    }

    async fn send(&mut self, _: &[Change], _: Mode) -> Result<()> {
        match *self {}
    }

    async fn routes(&mut self) -> Result<BTreeSet<Route>> {
        match *self {}
    }

    async fn change_routes(&mut self, _: Verb, _: &[&Route]) -> Result<()> {
        match *self {}
    }

    async fn configure_links(&mut self, _: &[Segment]) -> Result<()> {
        match *self {}
    }

    async fn announce(&mut self, _: &str, _: &[IpAddr]) -> Result<()> {
        match *self {}
    }

    async fn forget(&mut self, _: Vec<StaleFlows>) -> Result<()> {
        match *self {}
    }

    fn drift(&self) -> &Drift {
        match *self {}
    }
}
