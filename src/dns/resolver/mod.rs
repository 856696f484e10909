//! Has this machine's resolver ask kindlb for the names below some hosts.
//!
//! No resolver goes on to its usual server after kindlb's "no". So kindlb gets only what lies below a
//! wildcard, and never a whole domain. The hosts file has the exact names.
//!
//! On each system, `route` replaces the hosts whose names go to the server, and `clear` removes what any
//! kindlb has left.

#[cfg_attr(target_os = "linux", path = "resolved.rs")]
#[cfg_attr(target_os = "macos", path = "resolver_files.rs")]
#[cfg_attr(windows, path = "nrpt.rs")]
mod native;

use std::net::IpAddr;
use std::time::Duration;

use tokio::net::lookup_host;

pub use self::native::SystemResolver;
use crate::task::within;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);

impl SystemResolver {
    /// On Linux the resolver forgets by itself, because kindlb's interface ends with its process.
    pub const OUTLIVES_PROCESS: bool = !cfg!(target_os = "linux");

    /// Looks a name up as any program here would.
    pub async fn look_up(&self, name: &str) -> Vec<IpAddr> {
        let found = within(LOOKUP_TIMEOUT, lookup_host((name, 0))).await;
        found.into_iter().flatten().map(|socket| socket.ip()).collect()
    }
}
