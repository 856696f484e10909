//! Only Linux has a kind bridge, so no other system is ever asked for a namespace.

use std::fs::File;
use std::net::IpAddr;

use anyhow::{Result, bail};

pub enum Namespace {}

impl Namespace {
    pub async fn attach(_: &str, _: &[(IpAddr, IpAddr)]) -> Result<Self> {
        bail!("network namespaces need Linux")
    }

    pub async fn is_attached(&self) -> bool {
        match *self {}
    }

    pub fn file(&self) -> &File {
        match *self {}
    }

    pub async fn detach(&self) {
        match *self {}
    }
}
