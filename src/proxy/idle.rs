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

#[derive(Clone, Default)]
pub struct IdleConnections(Shared<State>);

#[derive(Default)]
struct State {
    /// The most recently used connection is last.
    connections: HashMap<Key, Vec<Entry>>,
    is_being_swept: bool,
}

struct Entry {
    connection: Connection,
    since: Instant,
}

impl IdleConnections {
    pub fn take(&self, key: Key) -> Option<(Connection, ReturnHandle)> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let entries = state.connections.get_mut(&key)?;
        let mut fresh =
            std::iter::from_fn(|| entries.pop().filter(|entry| now < entry.since + IDLE_TIMEOUT));
        let entry = fresh.find(|entry| match &entry.connection {
            Connection::Http1(sender) => sender.is_ready(),
            Connection::Http2(connection) => !connection.sender.is_closed(),
        })?;
        Some((entry.connection, ReturnHandle { key, idle: self.clone(), since: now }))
    }

    /// Returns the handle for a connection that has just been opened.
    pub fn return_handle(&self, key: Key) -> ReturnHandle {
        ReturnHandle { key, idle: self.clone(), since: Instant::now() }
    }

    /// Closes expired connections, and exits when none are left.
    async fn sweep(self) {
        loop {
            sleep(IDLE_TIMEOUT / 4).await;
            let mut state = self.0.lock();
            state.connections.retain(|_, entries| {
                entries.retain(|entry| entry.since.elapsed() < IDLE_TIMEOUT);
                !entries.is_empty()
            });
            if state.connections.is_empty() {
                state.is_being_swept = false;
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
        let mut state = self.idle.0.lock();
        state.connections.entry(self.key).or_default().push(Entry { connection, since });
        if !std::mem::replace(&mut state.is_being_swept, true) {
            in_background(self.idle.clone().sweep());
        }
    }
}

/// Does nothing without a runtime, because a lease may be dropped during shutdown.
pub fn in_background(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(work);
    }
}
