//! All that the daemon uses of the machine it runs on. The daemon's tests replace this module.

mod claim;

use anyhow::Result;

pub use self::claim::{Claim, taken};
use crate::access::alias::Aliases;
pub use crate::access::alias::{any_left as has_aliases, is_permitted as may_make_aliases};
pub use crate::access::link::remove_links;
pub use crate::access::namespace::ProxyNamespaces;
use crate::control::Peer;
pub use crate::dns::SystemResolver;
use crate::engine::Engine;
use crate::forward::host::HostMeter;
pub use crate::forward::host::{HostKernel, check_bridge, installed_routes};
use crate::names::HostsFile;
pub use crate::os::local_addresses as addresses;

pub async fn engine() -> Result<Engine> {
    Engine::discover().await
}

/// Returns `None` for a process that may not make aliases.
pub async fn aliases() -> Result<Option<Aliases>> {
    Ok(if may_make_aliases() { Some(Aliases::open().await?) } else { None })
}

pub fn meter(kernel: &HostKernel) -> Option<HostMeter> {
    Some(kernel.meter())
}

pub fn hosts_file() -> HostsFile {
    HostsFile::at(crate::os::hosts_file())
}

pub async fn daemon_for(engine: &Engine) -> Result<Option<Peer>> {
    Peer::find(Some(&engine.info.address)).await
}

pub async fn daemons() -> Vec<Peer> {
    Peer::all().await
}
