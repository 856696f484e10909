//! Connections to pods. Each is known by its private frontend, which belongs to one pod of one cluster.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};
use tokio_rustls::TlsConnector;

use super::body::Body;
use super::tls::Configs;
use super::{CONNECTION_WINDOW, LONGEST_HEAD, MOST_HEADERS, STREAM_WINDOW};
use crate::model::Front;
use crate::plan::routing::ClientTls;
use crate::task::{Shared, within};

/// Node.js closes an idle connection after 5 s, and a request that is sent just then is lost.
const IDLE: Duration = Duration::from_secs(4);
/// Servers allow 100 streams or more, and make any further one wait. So it gets another connection.
const MOST_STREAMS: usize = 100;
const CONNECT_TIME: Duration = Duration::from_secs(5);

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

/// Each connection has one, of which each of its streams has a copy.
pub type Hold = Arc<Open>;

/// While this exists, the plan keeps the private frontend.
pub struct Open {
    _frontend: Arc<()>,
    _place: OwnedSemaphorePermit,
}

/// One endpoint, and how to speak to it.
pub struct Destination<'a> {
    pub front: Front,
    /// Where that frontend is reached from here.
    pub way: SocketAddr,
    pub is_http2: bool,
    pub tls: Option<&'a ClientTls>,
    /// The caller limits the time for a connection, so the pool does not.
    pub has_own_deadline: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    front: Front,
    is_http2: bool,
    tls: Option<u64>,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

pub struct Connection {
    key: Key,
    sender: Sender,
    pub hold: Hold,
    pub is_reused: bool,
}

impl Connection {
    fn takes_a_request(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => sender.is_ready(),
            Sender::Http2(sender) => {
                !sender.is_closed() && Arc::strong_count(&self.hold) < MOST_STREAMS
            }
        }
    }
}

#[derive(Clone)]
pub struct Pool {
    room: Arc<Semaphore>,
    idle: Shared<Idle>,
    holds: Shared<HashMap<Front, Weak<()>>>,
    /// The key is the upstream's ID.
    turns: Shared<HashMap<u64, usize>>,
}

#[derive(Default)]
struct Idle {
    /// The one that was used last is at the end. One for HTTP/2 stays here while it is in use.
    connections: HashMap<Key, Vec<(Connection, Instant)>>,
    is_being_swept: bool,
}

impl Pool {
    pub fn new(most_connections: usize) -> Self {
        Self {
            room: Arc::new(Semaphore::new(most_connections)),
            idle: Shared::default(),
            holds: Shared::default(),
            turns: Shared::default(),
        }
    }

    pub fn connected(&self) -> BTreeSet<Front> {
        let mut holds = self.holds.lock();
        holds.retain(|_, hold| hold.strong_count() > 0);
        holds.keys().copied().collect()
    }

    fn hold(&self, front: Front) -> Result<Hold> {
        let _place = self.room.clone().try_acquire_owned().ok().context("the proxy has as many connections to pods as its limit allows; raise the hard `ulimit -n`")?;
        let mut holds = self.holds.lock();
        let _frontend = holds.get(&front).and_then(Weak::upgrade).unwrap_or_default();
        holds.insert(front, Arc::downgrade(&_frontend));
        Ok(Arc::new(Open { _frontend, _place }))
    }

    /// Returns a number that goes up by one with each call for the same upstream.
    pub fn next_turn(&self, upstream: u64) -> usize {
        let mut turns = self.turns.lock();
        let turn = turns.entry(upstream).or_default();
        *turn = turn.wrapping_add(1);
        *turn
    }

    /// Opens a connection that is not for the pool.
    pub async fn dial(
        &self,
        to: &Destination<'_>,
        configs: &Configs,
    ) -> Result<(Box<dyn Io>, Hold)> {
        let hold = self.hold(to.front)?;
        let limit = if to.has_own_deadline { Duration::MAX } else { CONNECT_TIME };
        let stream = within(limit, TcpStream::connect(to.way)).await.context("cannot connect")?;
        stream.set_nodelay(true)?;
        let Some(tls) = to.tls else { return Ok((Box::new(stream), hold)) };
        let name = match &tls.check {
            Some(check) => ServerName::try_from(check.server_name.clone())?,
            // An address is not sent as a server name.
            None => to.way.ip().into(),
        };
        let handshake = TlsConnector::from(configs.client(tls, to.is_http2)?).connect(name, stream);
        Ok((Box::new(within(limit, handshake).await.context("the TLS handshake failed")?), hold))
    }

    pub async fn get(&self, to: &Destination<'_>, configs: &Configs) -> Result<Connection> {
        let key = Key { front: to.front, is_http2: to.is_http2, tls: to.tls.map(|tls| tls.id) };
        if let Some(connection) = self.take_idle(key) {
            return Ok(connection);
        }
        let (stream, hold) = self.dial(to, configs).await?;
        let (stream, held) = (TokioIo::new(stream), hold.clone());
        let sender = if to.is_http2 {
            let mut client = http2::Builder::new(TokioExecutor::new());
            let (sender, driver) = client
                .max_header_list_size(LONGEST_HEAD)
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .handshake(stream)
                .await?;
            tokio::spawn(async move { (driver.await, held) });
            self.put(Connection {
                key,
                sender: Sender::Http2(sender.clone()),
                hold: hold.clone(),
                is_reused: true,
            });
            Sender::Http2(sender)
        } else {
            let (sender, driver) =
                http1::Builder::new().max_headers(MOST_HEADERS).handshake(stream).await?;
            tokio::spawn(async move { (driver.with_upgrades().await, held) });
            Sender::Http1(sender)
        };
        Ok(Connection { key, sender, hold, is_reused: false })
    }

    fn take_idle(&self, key: Key) -> Option<Connection> {
        let mut idle = self.idle.lock();
        let connections = idle.connections.get_mut(&key)?;
        if key.is_http2 {
            let (connection, since) =
                connections.iter_mut().find(|(it, _)| it.takes_a_request())?;
            let Sender::Http2(sender) = &connection.sender else { return None };
            *since = Instant::now();
            return Some(Connection {
                key,
                sender: Sender::Http2(sender.clone()),
                hold: connection.hold.clone(),
                is_reused: true,
            });
        }
        let fresh =
            std::iter::from_fn(|| connections.pop().filter(|(_, since)| since.elapsed() < IDLE));
        fresh.map(|(connection, _)| connection).find(Connection::takes_a_request)
    }

    fn put(&self, connection: Connection) {
        let mut idle = self.idle.lock();
        idle.connections.entry(connection.key).or_default().push((connection, Instant::now()));
        if !std::mem::replace(&mut idle.is_being_swept, true) {
            tokio::spawn(self.clone().sweep());
        }
    }

    /// Closes what has been idle for too long, and ends with the last connection.
    async fn sweep(self) {
        loop {
            sleep(IDLE / 4).await;
            let mut idle = self.idle.lock();
            idle.connections.retain(|_, connections| {
                connections.retain(|(_, since)| since.elapsed() < IDLE);
                !connections.is_empty()
            });
            if idle.connections.is_empty() {
                idle.is_being_swept = false;
                return;
            }
        }
    }

    /// An HTTP/1 connection comes back to the pool once both bodies have ended.
    pub async fn send(
        &self,
        connection: Connection,
        request: Request<Body>,
    ) -> Result<Response<Incoming>, TrySendError<Request<Body>>> {
        let mut sender = match connection.sender {
            Sender::Http2(mut sender) => return sender.try_send_request(request).await,
            Sender::Http1(sender) => sender,
        };
        let response = sender.try_send_request(request).await?;
        let (pool, key, hold) = (self.clone(), connection.key, connection.hold);
        tokio::spawn(async move {
            if sender.ready().await.is_ok() {
                pool.put(Connection { key, sender: Sender::Http1(sender), hold, is_reused: true });
            }
        });
        Ok(response)
    }
}
