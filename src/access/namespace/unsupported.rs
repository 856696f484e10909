//! Only Linux has a kind bridge, so no other system is ever asked for a namespace.

use std::io;
use std::net::SocketAddr;

use anyhow::{Result, bail};
use tokio::net::TcpSocket;

use super::Attachment;

pub enum Namespace {}

impl Namespace {
    pub async fn attach(_: &Attachment) -> Result<Self> {
        bail!("network namespaces need Linux")
    }

    pub async fn is_attached(&self) -> bool {
        match *self {}
    }

    pub fn socket_like(&self, _: SocketAddr) -> io::Result<TcpSocket> {
        match *self {}
    }

    pub async fn detach(&self) {
        match *self {}
    }
}
