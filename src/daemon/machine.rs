//! What kindlb keeps on this machine itself: the nftables table, routes, aliases and listeners.

use std::fs::{File, TryLockError};

use anyhow::Result;

use crate::access::Listeners;
use crate::access::alias::{self, Aliases};
use crate::error::failure;
use crate::forward::host::HostKernel;
use crate::forward::{Forwarder, Segment};
use crate::os;
use crate::task::Wake;

pub struct Machine {
    /// Or why this process cannot program the kernel.
    pub host: Result<Forwarder<HostKernel>>,
    pub listeners: Listeners,
    _claim: Option<File>,
}

impl Machine {
    /// Changes nothing yet.
    pub async fn open(wake: Wake) -> Result<Self> {
        let (_claim, host, aliases) = match claim() {
            Ok(claim) => {
                let aliases =
                    if alias::is_permitted() { Some(Aliases::open().await?) } else { None };
                (claim, HostKernel::open(wake.clone()).await.map(Forwarder::new), aliases)
            }
            Err(error) => (None, Err(error), None),
        };
        Ok(Self { listeners: Listeners::new(aliases, host.is_ok(), wake), host, _claim })
    }

    /// Fails if another kindlb has this machine's table and aliases.
    pub fn check_unclaimed() -> Result<()> {
        claim().map(drop)
    }

    /// Programs the kernel for the given bridges and for the listeners.
    pub async fn apply(&mut self, mut segments: Vec<Segment>) -> Result<()> {
        let Ok(host) = &mut self.host else { return Ok(()) };
        segments.push(self.listeners.redirects());
        host.apply(segments).await
    }

    /// Removes all that any kindlb has left here, as far as this process may.
    pub async fn clear(&mut self) -> Result<()> {
        let aliases = self.listeners.close().await;
        self.apply(Vec::new()).await.and(aliases)
    }
}

/// There is one table and one loopback, whatever engines there are, so one process owns them.
fn claim() -> Result<Option<File>> {
    if !os::is_elevated() {
        return Ok(None);
    }
    // With a read-only root file system the engine's lock is the only one.
    let path = os::state_folder()
        .map(|folder| folder.join(format!("network-{}.lock", os::network_identity())));
    let Some(file) = path.ok().and_then(|path| os::private_file().open(path).ok()) else {
        return Ok(None);
    };
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(failure(
            "another kindlb is using this machine's nftables table and loopback aliases",
            "end it with `kindlb stop`, or Ctrl-C where it runs",
        )),
        _ => Ok(Some(file)),
    }
}
