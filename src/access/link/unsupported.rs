//! Only on Linux does a rootless engine share this machine's kernel.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use anyhow::{Result, bail};

use crate::handover::Handover;
use crate::model::Family;

pub enum Link {}

impl Link {
    pub async fn open(_: &str, _: (String, u64), _: &[Family]) -> Result<Self> {
        bail!("a link needs Linux")
    }

    pub async fn is_up(&self) -> bool {
        match *self {}
    }

    pub async fn read_routes(&mut self) -> Result<()> {
        match *self {}
    }

    pub fn routes(&self) -> &BTreeSet<IpAddr> {
        match *self {}
    }

    pub async fn route(&mut self, _: &BTreeSet<IpAddr>) -> Result<()> {
        match *self {}
    }

    pub fn listen(&mut self, _: &BTreeSet<SocketAddr>, _: &Handover) -> Result<()> {
        match *self {}
    }
}

pub async fn remove_links(_: &str) -> Result<()> {
    Ok(())
}
