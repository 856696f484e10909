//! The route tables, and the other state that all connections share.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::watch;
use tokio::time::timeout;

use super::metrics::Metrics;
use super::overload::Room;
use super::pool::Pool;
use super::tls::Configs;
use super::watchers::Watchers;
use crate::http::{Limiter, PortTable};
use crate::model::{Front, OrdMap, ProxiedPort, RequestFault};

/// Everything that the proxy serves.
#[derive(Default)]
pub struct Tables {
    pub ports: HashMap<ProxiedPort, Arc<PortTable>>,
    /// The address to dial for each private frontend. A frontend is missing until its slot is ready.
    pub dial_addresses: OrdMap<Front, SocketAddr>,
    pub faults: Vec<RequestFault>,
}

/// The state that all connections share.
pub(super) struct Core {
    pub tables: watch::Sender<Arc<Tables>>,
    pub pool: Pool,
    pub configs: Configs,
    pub limiter: Limiter,
    pub metrics: Metrics,
    pub watchers: Arc<Watchers>,
    pub clients: Room,
}

impl Core {
    /// Waits until `find` finds something in the tables, for at most `limit`.
    pub async fn wait_for<T>(
        &self,
        limit: Duration,
        find: impl Fn(&Tables) -> Option<T>,
    ) -> Option<T> {
        let found = find(&self.tables.borrow());
        if found.is_some() {
            return found;
        }
        let mut tables = self.tables.subscribe();
        // The slow path is boxed, so that each request's future stays small.
        let found =
            Box::pin(timeout(limit, tables.wait_for(|tables| find(tables).is_some()))).await;
        let found = found.ok()?.ok()?;
        find(&found)
    }
}
