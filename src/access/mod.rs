//! The aliases, listeners and links through which this machine reaches an address that it has no route to,
//! and fixed localhost ports.

pub mod alias;
mod inner_listener;
pub mod link;
mod listeners;
pub mod namespace;
mod reachability;

pub use self::listeners::Listeners;
pub use self::reachability::ReachabilityWatch;
use crate::error::failure;
use crate::os;

/// Fails if this process may not make tunnels. `why` is the reason that tunnels are needed.
pub fn check_tunnel_privilege(why: &str) -> anyhow::Result<()> {
    if alias::is_permitted() {
        return Ok(());
    }
    Err(failure(
        format!("{why}, and tunnels need {} to add addresses to this machine", os::PRIVILEGE),
        alias::privilege_help(),
    ))
}
