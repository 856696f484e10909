//! Finds out whether this machine's firewall keeps the bridge's containers from the proxy's own sockets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;

use super::native::Namespace;
use crate::access::ReachabilityWatch;
use crate::access::inner_listener::socket_like;
use crate::task::{Backoff, Wake, within};

/// The pass waits for the first check, so that the rules are written only once.
const FIRST_TIMEOUT: Duration = Duration::from_millis(100);
/// Long enough for one retransmitted SYN.
const TIMEOUT: Duration = Duration::from_millis(1500);
const INTERVAL: Duration = Duration::from_secs(3);
/// The namespace serves clients meanwhile, and each attempt may add a line to the firewall's log.
const MAX_INTERVAL_IF_CLOSED: Duration = Duration::from_secs(600);

/// Keeps connecting to `sockets` from the namespace, as a container would.
pub async fn watch(
    namespace: Arc<Namespace>,
    sockets: Vec<SocketAddr>,
    wake: Wake,
) -> ReachabilityWatch {
    let is_open = all_accept(namespace.clone(), sockets.clone(), FIRST_TIMEOUT).await;
    let retries = Backoff::new(Duration::from_secs(1), MAX_INTERVAL_IF_CLOSED);
    let check = move || all_accept(namespace.clone(), sockets.clone(), TIMEOUT);
    ReachabilityWatch::start(is_open, INTERVAL, retries, wake, check)
}

async fn all_accept(namespace: Arc<Namespace>, sockets: Vec<SocketAddr>, limit: Duration) -> bool {
    let connect =
        async |socket: &SocketAddr| socket_like(namespace.file(), *socket)?.connect(*socket).await;
    within(limit, try_join_all(sockets.iter().map(connect))).await.is_ok()
}
