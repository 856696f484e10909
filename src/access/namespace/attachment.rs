//! Where a namespace joins a bridge.

use std::net::IpAddr;

/// Each address comes with the gateway through which it replies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub bridge: String,
    pub addresses: Vec<(IpAddr, IpAddr)>,
}
