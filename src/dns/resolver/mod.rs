//! Has this machine's resolver ask kindlb for the names below some hosts.
//!
//! No resolver goes on to its usual server after kindlb's "no". So kindlb gets only what lies below a
//! wildcard, and never a whole domain. The hosts file has the exact names.

#[cfg_attr(target_os = "linux", path = "resolved.rs")]
#[cfg_attr(target_os = "macos", path = "resolver_files.rs")]
#[cfg_attr(windows, path = "nrpt.rs")]
mod native;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::Result;
use tokio::net::lookup_host;

use crate::model::HostName;
use crate::task::within;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct SystemResolver(native::Routes);

impl SystemResolver {
    /// Replaces the hosts whose names below go to `server`.
    pub async fn route(&mut self, parents: &BTreeSet<HostName>, server: SocketAddr) -> Result<()> {
        self.0.set(parents, server).await
    }

    /// Looks a name up as any program here would.
    pub async fn look_up(&self, name: &str) -> Vec<IpAddr> {
        let found = within(LOOKUP_TIMEOUT, lookup_host((name, 0))).await;
        found.into_iter().flatten().map(|socket| socket.ip()).collect()
    }

    /// Removes what any kindlb has left.
    pub async fn clear() -> Result<()> {
        native::clear().await
    }
}
