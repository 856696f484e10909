//! The connections to pods that no request is using.

use std::time::Duration;

use foldhash::HashMap;
use tokio::runtime::Handle;
use tokio::time::{Instant, sleep};

use super::connection::Connection;
use crate::model::Front;
use crate::task::Shared;

/// Node.js closes an idle connection after 5 s, and a request that is sent just then is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Key {
    pub front: Front,
    pub is_http2: bool,
    pub tls: Option<u64>,
}

/// Each key's most recently used connection is last. A sweeping task runs for as long as there is a key.
#[derive(Clone, Default)]
pub struct IdleConnections(Shared<HashMap<Key, Vec<Entry>>>);

struct Entry {
    connection: Connection,
    since: Instant,
}

impl IdleConnections {
    pub fn take(&self, key: Key) -> Option<(Connection, ReturnHandle)> {
        let (mut connections, now) = (self.0.lock(), Instant::now());
        let entries = connections.get_mut(&key)?;
        let mut fresh =
            std::iter::from_fn(|| entries.pop().filter(|entry| now < entry.since + IDLE_TIMEOUT));
        let entry = fresh.find(|entry| match &entry.connection {
            Connection::Http1(sender) => sender.is_ready(),
            Connection::Http2(connection) => !connection.sender.is_closed(),
        })?;
        Some((entry.connection, ReturnHandle { key, idle: self.clone(), since: now }))
    }

    /// Tells whether a connection with this key has been here since the last sweep.
    pub fn has_had(&self, key: Key) -> bool {
        self.0.lock().contains_key(&key)
    }

    /// Returns the handle for a connection that has just been opened.
    pub fn return_handle(&self, key: Key) -> ReturnHandle {
        ReturnHandle { key, idle: self.clone(), since: Instant::now() }
    }

    /// Closes expired connections, and exits when none are left.
    async fn sweep(self) {
        loop {
            sleep(IDLE_TIMEOUT / 4).await;
            let mut connections = self.0.lock();
            connections.retain(|_, entries| {
                entries.retain(|entry| entry.since.elapsed() < IDLE_TIMEOUT);
                !entries.is_empty()
            });
            if connections.is_empty() {
                return;
            }
        }
    }
}

/// Returns a connection to the pool.
pub struct ReturnHandle {
    pub key: Key,
    idle: IdleConnections,
    /// When the connection was leased. The pod's idle timer may start long before a slow client is done.
    since: Instant,
}

impl ReturnHandle {
    pub fn put(&self, connection: Connection) {
        let since = match connection {
            Connection::Http1(_) => self.since,
            // An HTTP/2 server sends GOAWAY before it closes, so the idle time can safely start now.
            Connection::Http2(_) => Instant::now(),
        };
        let mut connections = self.idle.0.lock();
        if connections.is_empty() {
            in_background(self.idle.clone().sweep());
        }
        connections.entry(self.key).or_default().push(Entry { connection, since });
    }
}

/// Does nothing without a runtime, because a lease may be dropped during shutdown.
pub fn in_background(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(work);
    }
}
