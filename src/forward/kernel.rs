//! The interface that both back ends implement: netlink, and `nft` in a container.

use std::collections::BTreeSet;
use std::net::IpAddr;

use anyhow::Result;

use super::Segment;
use super::flows::StaleFlows;
use super::routing::{Route, Verb};
use super::rules::{Change, Listing};
use crate::task::{Shared, Wake};

/// The operations on a kernel that a [`Forwarder`](super::Forwarder) is made of.
#[expect(
    async_fn_in_trait,
    reason = "callers know the concrete type, and so that its futures are Send"
)]
pub trait Kernel {
    async fn list(&mut self) -> Result<Listing>;
    /// Makes all of the changes or none. It fails with [`TooLarge`](super::TooLarge) if they do not fit one message.
    async fn send(&mut self, changes: &[Change], mode: Mode) -> Result<()>;
    async fn routes(&mut self) -> Result<BTreeSet<Route>>;
    /// Goes through `routes` in their order. One that exists already, or is gone already, is no error.
    async fn change_routes(&mut self, verb: Verb, routes: &[&Route]) -> Result<()>;
    /// Gives the links the settings that `segments` need, and all others their old ones.
    async fn configure_links(&mut self, segments: &[Segment]) -> Result<()>;
    /// Fails if the kernel cannot take the replies to a neighbour off a bridge, and changes nothing.
    async fn check_diverting(&mut self) -> Result<()> {
        anyhow::bail!("it does not have the bridge")
    }
    /// Updates the neighbours' caches, in case another link held these addresses before.
    async fn announce(&mut self, interface: &str, addresses: &[IpAddr]) -> Result<()>;
    async fn forget(&mut self, flows: Vec<StaleFlows>) -> Result<()>;
    /// Deletes `flows`, which include every UDP flow of every front.
    async fn forget_after_damage(&mut self, flows: Vec<StaleFlows>) -> Result<()> {
        self.forget(flows).await
    }
    fn drift(&self) -> &Drift;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Commit,
    /// Only tells whether the kernel would accept the changes.
    Check,
}

/// Where a kernel reports that somebody else has changed it.
#[derive(Clone)]
pub struct Drift {
    seen: Shared<Drifted>,
    wake: Wake,
}

#[derive(Default)]
pub(super) struct Drifted {
    pub rules: bool,
    pub routes: bool,
}

impl Drift {
    pub fn new(wake: Wake) -> Self {
        Self { seen: Shared::default(), wake }
    }

    pub fn in_rules(&self) {
        self.seen.lock().rules = true;
        self.wake.now();
    }

    pub fn in_routes(&self) {
        self.seen.lock().routes = true;
        self.wake.now();
    }

    /// Returns what has drifted since the last call.
    pub(super) fn take(&self) -> Drifted {
        std::mem::take(&mut self.seen.lock())
    }
}
