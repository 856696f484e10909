//! The proxy for HTTP, gRPC and TLS. It reads a snapshot of the route tables, and decides nothing itself.

mod accept;
mod batching;
mod body;
mod client;
mod connection;
mod details;
mod error_body;
mod exchange;
mod faults;
mod http1;
mod idle;
mod issuing;
mod limits;
mod mask;
mod metrics;
mod multiplex;
mod overload;
mod pool;
mod request;
mod response_body;
mod shared;
mod socket;
mod stall;
mod tally;
mod tap;
mod threads;
mod tls;
mod trace;
mod transport;
mod verify;
mod watchers;
mod x509v1;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use futures::future::join_all;
use prometheus_client::metrics::counter::Counter;
use tokio::sync::watch;

pub use self::metrics::Metrics;
use self::overload::{Alerts, Room};
use self::pool::Pool;
use self::shared::Core;
pub use self::shared::Tables;
pub use self::tally::{RouteTally, Tallies, Tally};
use self::threads::Threads;
use self::tls::Configs;
pub use self::verify::BackendVerifier;
pub use self::watchers::{Meter, Tap, Watchers};
use crate::authority::Authority;
use crate::handover::Handover;
use crate::http::Limiter;
use crate::model::{Health, ProxySocket, ProxyState, Reason};
use crate::os;
use crate::stream::Workers;
use crate::task::Task;

/// Beyond this many connections from clients, or to pods, new ones are refused.
const MOST_CLIENTS: usize = 32_768;

pub struct Proxy {
    /// They start with the first socket.
    threads: Option<Arc<Threads>>,
    workers: Vec<Workers>,
    core: Arc<Core>,
    handover: Handover,
    alerts: Alerts,
    sockets: BTreeMap<ProxySocket, Result<(u16, Task), String>>,
}

impl Proxy {
    pub fn new(metrics: Metrics, handover: Handover) -> Self {
        // Many clients are idle and need no connection to a pod. Some descriptors stay free for the rest of kindlb.
        let limit = os::raise_descriptor_limit();
        let usable = limit - (limit / 10).max(512).min(limit / 2);
        let [clients, pods] = [3, 2].map(|fifths| MOST_CLIENTS.min(usable / 5 * fifths));
        Self::with_room(metrics, handover, clients, pods)
    }

    pub fn with_room(metrics: Metrics, handover: Handover, clients: usize, pods: usize) -> Self {
        let alerts = Alerts::default();
        let core = Core {
            tables: watch::Sender::default(),
            pool: Pool::new(Room::new(pods, &alerts)),
            configs: Configs::default(),
            limiter: Limiter::default(),
            metrics,
            watchers: Arc::default(),
            clients: Room::new(clients, &alerts),
        };
        let (workers, sockets) = (threads::workers(), BTreeMap::new());
        Self { threads: None, workers, core: Arc::new(core), handover, alerts, sockets }
    }

    /// Without an authority, the hosts that have no Secret get self-signed certificates.
    pub fn sign_with(&self, authority: Arc<Authority>) {
        self.core.configs.sign_with(authority);
    }

    pub fn watchers(&self) -> Arc<Watchers> {
        self.core.watchers.clone()
    }

    /// Opens and closes sockets, and returns whether [`state`](Self::state) has changed. Closing a
    /// socket leaves its connections open.
    pub fn listen(&mut self, wanted: &BTreeSet<&ProxySocket>) -> bool {
        self.sockets.retain(|socket, _| wanted.contains(socket));
        let mut has_changed = false;
        for &socket in wanted {
            if !matches!(self.sockets.get(socket), Some(Ok(_))) {
                let opened = self.open(socket).map_err(|error| error.to_string());
                has_changed |= opened.is_ok() || !self.sockets.contains_key(socket);
                self.sockets.insert(socket.clone(), opened);
            }
        }
        has_changed
    }

    fn open(&mut self, wanted: &ProxySocket) -> io::Result<(u16, Task)> {
        let threads = match &self.threads {
            Some(threads) => threads,
            None => self.threads.insert(Arc::new(Threads::start(&mut self.workers)?)),
        };
        accept::listen(wanted, &self.handover, &self.core, threads)
    }

    /// Closes every connection, from clients and to pods.
    pub async fn stop(mut self) {
        join_all(self.workers.iter_mut().map(Workers::stop)).await;
    }

    pub fn state(&self) -> ProxyState {
        let port = |opened: &Result<(u16, Task), String>| {
            opened.as_ref().map(|(port, _)| *port).map_err(String::clone)
        };
        let sockets = self.sockets.iter().map(|(socket, opened)| (socket.clone(), port(opened)));
        ProxyState { sockets: sockets.collect(), connected: self.core.pool.connected() }
    }

    /// Counts the connections, from clients or to pods, for which there was no room.
    pub fn refusals(&self) -> Counter {
        self.alerts.refusals.clone()
    }

    pub async fn became_full(&self) {
        self.alerts.wake.wait().await;
    }

    /// Returns `None` while there is room. Without room for more pods, the open connections still serve.
    pub fn overload(&self) -> Option<Health> {
        let full = |room: &Room, whose: &str| {
            room.is_full().then(|| {
                Reason::ProxyFull.because(format!(
                    "the proxy is full, with {} connections {whose}, and answers 503 or 502 beyond those; \
                     close idle ones, or raise the hard `ulimit -n` and restart kindlb",
                    room.limit
                ))
            })
        };
        let for_pods = || Some(Health::answering([full(&self.core.pool.room, "to pods")?]));
        full(&self.core.clients, "from clients").map(Health::failing).or_else(for_pods)
    }

    /// Each request uses the tables that are current when its head arrives.
    pub fn serve(&self, tables: Tables) {
        self.core.tables.send_replace(Arc::new(tables));
    }

    /// Drops the metrics and the TLS configurations that no table needs. This visits every route that
    /// has counts. A request that outlasts its route is counted again, and goes in a later call.
    pub fn forget_unused(&self) {
        let tables = self.core.tables.borrow().clone();
        self.core.metrics.keep_only(tables.ports.values().map(Arc::as_ref), &tables.dial_addresses);
        self.core.configs.keep_only(tables.ports.values().map(Arc::as_ref));
    }
}
