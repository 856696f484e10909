//! Finds out whether this machine's firewall keeps the bridge's containers from the proxy's own sockets.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::sleep;

use super::native::Namespace;
use crate::task::{Backoff, Shared, Task, Wake, spawn, within};

/// The pass waits for the first check, so that the rules are written only once.
const FIRST_PATIENCE: Duration = Duration::from_millis(100);
/// Long enough for one retransmitted SYN.
const PATIENCE: Duration = Duration::from_millis(1500);
const INTERVAL: Duration = Duration::from_secs(3);
/// The namespace serves clients meanwhile, and each attempt may add a line to the firewall's log.
const LONGEST_INTERVAL_IF_CLOSED: Duration = Duration::from_secs(600);

pub struct FirewallWatch {
    pub sockets: Vec<SocketAddr>,
    is_closed: Shared<bool>,
    _task: Task,
}

impl FirewallWatch {
    /// Keeps connecting to `sockets` from the namespace, as a container would. `wake` is told of each change.
    pub async fn start(namespace: Arc<Namespace>, sockets: Vec<SocketAddr>, wake: Wake) -> Self {
        let is_closed = Shared::new(!accept(&namespace, &sockets, FIRST_PATIENCE).await);
        let (found, targets) = (is_closed.clone(), sockets.clone());
        let _task = spawn(async move {
            let mut while_closed = Backoff::new(Duration::from_secs(1), LONGEST_INTERVAL_IF_CLOSED);
            loop {
                let was_closed = *found.lock();
                sleep(if was_closed { while_closed.fail() } else { INTERVAL }).await;
                if accept(&namespace, &targets, PATIENCE).await == was_closed {
                    *found.lock() = !was_closed;
                    while_closed.reset();
                    wake.now();
                }
            }
        });
        Self { sockets, is_closed, _task }
    }

    pub fn is_closed(&self) -> bool {
        *self.is_closed.lock()
    }
}

async fn accept(namespace: &Namespace, sockets: &[SocketAddr], patience: Duration) -> bool {
    let connect =
        async |socket: &SocketAddr| namespace.socket_like(*socket)?.connect(*socket).await;
    within(patience, try_join_all(sockets.iter().map(connect))).await.is_ok()
}
