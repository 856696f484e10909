//! The state that all requests of a client's connection share.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::metrics::Counts;
use super::multiplex::Multiplexed;
use super::shared::Core;
use crate::http::{Connection, Security};
use crate::model::ProxiedPort;
use crate::task::Shared;

pub struct Client {
    pub core: Arc<Core>,
    pub port: ProxiedPort,
    pub connection: Connection,
    pub multiplexed: Multiplexed,
    pub counts: Counts,
    /// The SNI name, and the ID of the client certificate check that the handshake passed.
    pub tls: Option<(String, u64)>,
    /// How many sub-requests to the proxy's own ports have led here. It is 0 for a real client.
    pub depth: u8,
    /// Set before a response to close the connection gracefully, so that the client reconnects.
    pub is_outdated: AtomicBool,
    /// A second handle on the socket of a connection that is new under a fault with resets.
    pub resettable: Option<Shared<Option<socket2::Socket>>>,
    /// Set with `is_outdated` to end the connection at once.
    pub is_reset: AtomicBool,
    /// A request has been read, and has no response yet. `ClientStream` needs this to detect disconnects.
    pub awaits_response: AtomicBool,
}

impl Client {
    pub fn new(core: Arc<Core>, port: ProxiedPort, connection: Connection) -> Self {
        Self {
            counts: core.metrics.counts_of(&port.owner),
            core,
            port,
            connection,
            multiplexed: Multiplexed::default(),
            tls: None,
            depth: 0,
            is_outdated: AtomicBool::new(false),
            resettable: None,
            is_reset: AtomicBool::new(false),
            awaits_response: AtomicBool::new(false),
        }
    }

    pub fn security(&self) -> Security<'_> {
        match &self.tls {
            None => Security::Plain,
            Some((server_name, client_check)) => {
                Security::Tls { server_name, client_check: *client_check }
            }
        }
    }
}
