//! The [link](crate::model::LinkEnd) that gives this machine direct access to a rootless engine.
//!
//! Such an engine shares this kernel, but nothing is routed to its network namespaces. The link ends
//! in the forwarder container rather than on the bridge, so no other container has a raw link to this
//! machine. It goes with that container, and so outlives a restart of kindlb.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod native;

pub use self::native::{Link, remove_links};

/// The name of every link's end on this machine begins so. This is a stored format.
pub const LINK_PREFIX: &str = "kindlb-";

/// Returns the name of the end on this machine, which may have 15 characters.
pub fn link_name(network_id: &str) -> String {
    let id = network_id.chars().filter(char::is_ascii_alphanumeric);
    LINK_PREFIX.chars().chain(id).take(15).collect()
}
