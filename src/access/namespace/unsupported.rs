//! Only Linux has a kind bridge, so no other system is ever asked for a namespace.

use std::fs::File;

use anyhow::{Result, bail};

use super::Attachment;

pub enum Namespace {}

impl Namespace {
    pub async fn attach(_: &Attachment) -> Result<Self> {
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
