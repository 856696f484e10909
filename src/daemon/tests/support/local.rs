//! Takes the place of `daemon/local` in tests, with the fakes of the test that runs on this thread.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::net::SocketAddr;

use anyhow::{Result, anyhow};

use super::tests::support::Fakes;
pub use super::tests::support::RecordingKernel as HostKernel;
use crate::access::alias::Aliases;
use crate::access::namespace::Attachment;
use crate::control::Peer;
use crate::engine::{Engine, fake};
use crate::forward::host::HostMeter;
use crate::forward::routing::Route;
use crate::handover::Handover;
use crate::model::HostName;
use crate::names::HostsFile;
use crate::os::LocalAddress;
use crate::task::Wake;

thread_local! {
    static FAKES: RefCell<Option<Fakes>> = RefCell::default();
}

pub fn install(fakes: Fakes) {
    FAKES.set(Some(fakes));
}

fn fakes() -> Fakes {
    FAKES.with_borrow(Clone::clone).expect("the test has a World")
}

impl HostKernel {
    pub async fn open(wake: Wake) -> Result<Self> {
        Ok(fakes().kernel.connect(wake))
    }
}

/// Every daemon gets it, as if each ran in a network namespace of its own.
pub struct Claim;

impl Claim {
    pub fn take() -> Result<Self> {
        Ok(Self)
    }
}

pub fn taken() -> anyhow::Error {
    anyhow!("another kindlb has this machine")
}

/// No firewall is closed, so no client is sent to a namespace.
#[derive(Default)]
pub struct ProxyNamespaces {}

impl ProxyNamespaces {
    pub async fn apply(
        &mut self,
        _: Vec<(Attachment, BTreeSet<SocketAddr>)>,
        _: &Handover,
        _: &Wake,
    ) -> BTreeSet<String> {
        BTreeSet::new()
    }
}

/// This machine has no resolver that could be told of a server.
#[derive(Default)]
pub struct SystemResolver {}

impl SystemResolver {
    pub const OUTLIVES_PROCESS: bool = false;

    pub async fn route(&mut self, _: &BTreeSet<HostName>, _: SocketAddr) -> Result<()> {
        Err(anyhow!("systemd-resolved does not run here"))
    }

    pub async fn look_up(&self, _: &str) -> Vec<std::net::IpAddr> {
        Vec::new()
    }

    pub async fn clear() -> Result<()> {
        Ok(())
    }
}

pub async fn engine() -> Result<Engine> {
    Ok(fakes().engine.connect())
}

pub fn addresses() -> std::io::Result<Vec<LocalAddress>> {
    Ok(vec![
        LocalAddress::new(fake::BRIDGE, fake::GATEWAY.into(), 32),
        LocalAddress::new(fake::OTHER_BRIDGE, fake::OTHER_GATEWAY.into(), 32),
    ])
}

pub fn check_bridge(_: &str) -> Result<()> {
    Ok(())
}

pub async fn installed_routes() -> Result<BTreeSet<Route>> {
    Ok(fakes().kernel.routes())
}

pub fn may_make_aliases() -> bool {
    true
}

pub async fn remove_links(_: &str) -> Result<()> {
    Ok(())
}

pub async fn has_aliases() -> bool {
    false
}

pub async fn aliases() -> Result<Option<Aliases>> {
    Ok(None)
}

pub fn meter(_: &HostKernel) -> Option<HostMeter> {
    None
}

pub fn hosts_file() -> HostsFile {
    HostsFile::at(fakes().hosts_file)
}

pub async fn daemon_for(_: &Engine) -> Result<Option<Peer>> {
    Ok(None)
}

pub async fn daemons() -> Vec<Peer> {
    Vec::new()
}
