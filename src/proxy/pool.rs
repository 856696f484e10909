//! Connections to pods. Each is known by its private frontend, which belongs to one pod of one cluster.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::HashMap;
use futures::future::Either;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

use super::batching::Batching;
use super::body::Body;
use super::socket::Socket;
use super::tls::Configs;
use super::{CONNECTION_WINDOW, LONGEST_HEAD, STREAM_WINDOW};
use crate::model::Front;
use crate::plan::routing::{ClientTls, Upstream};
use crate::task::Shared;

/// Node.js closes an idle connection after 5 s, and a request that is sent just then is lost.
const IDLE: Duration = Duration::from_secs(4);
/// Servers allow 100 streams or more, and make any further one wait. So it gets another connection.
const MOST_STREAMS: usize = 100;
const MOST_TURNS: usize = 65_536;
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
    /// This takes the place of the usual time for a connection.
    pub connect_time: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    front: Front,
    is_http2: bool,
    tls: Option<u64>,
}

impl Destination<'_> {
    fn key(&self) -> Key {
        Key { front: self.front, is_http2: self.is_http2, tls: self.tls.map(|tls| tls.id) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no connection within {0:?}")]
pub struct TooSlow(Duration);

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

/// A connection in the pool.
struct Spare {
    sender: Sender,
    hold: Hold,
    /// When its last request began. The pod may have been done with that long before a slow client was.
    since: Instant,
}

/// One request's use of a connection. An HTTP/1 connection goes back to the pool when this is dropped.
pub struct Lease {
    key: Key,
    /// This is `None` only while the lease is being dropped.
    sender: Option<Sender>,
    idle: Shared<Idle>,
    since: Instant,
    pub hold: Hold,
    pub is_reused: bool,
}

impl Lease {
    pub fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Body>>>> + use<> {
        match self.sender.as_mut().expect("the lease has not been dropped") {
            Sender::Http1(sender) => Either::Left(sender.try_send_request(request)),
            Sender::Http2(sender) => Either::Right(sender.try_send_request(request)),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(Sender::Http1(mut sender)) = self.sender.take() else { return };
        let (key, hold, since) = (self.key, self.hold.clone(), self.since);
        if sender.is_ready() {
            return put(&self.idle, key, Spare { sender: Sender::Http1(sender), hold, since });
        }
        // One of the two bodies is still on its way, or the connection is closing.
        let idle = self.idle.clone();
        in_background(async move {
            if sender.ready().await.is_ok() {
                put(&idle, key, Spare { sender: Sender::Http1(sender), hold, since });
            }
        });
    }
}

/// A lease may be dropped while the runtime is being taken down.
fn in_background(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(work);
    }
}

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
    connections: HashMap<Key, Vec<Spare>>,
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
    pub fn next_turn(&self, upstream: &Upstream) -> usize {
        if upstream.endpoints.as_ref().is_ok_and(|endpoints| endpoints.len() == 1) {
            return 0;
        }
        let mut turns = self.turns.lock();
        // Services come and go for months, and to start the turns anew does no harm.
        if turns.len() > MOST_TURNS {
            turns.clear();
        }
        let turn = turns.entry(upstream.id).or_default();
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
        let limit = to.connect_time.unwrap_or(CONNECT_TIME);
        let stream = timeout(limit, open(to, configs)).await.map_err(|_| TooSlow(limit))??;
        Ok((stream, hold))
    }

    pub async fn connect(&self, to: &Destination<'_>, configs: &Configs) -> Result<Lease> {
        let (stream, hold) = self.dial(to, configs).await?;
        let stream = TokioIo::new(Batching::new(stream));
        let (held, since) = (hold.clone(), Instant::now());
        let sender = if to.is_http2 {
            let mut client = http2::Builder::new(TokioExecutor::new());
            let (sender, driver) = client
                .max_header_list_size(LONGEST_HEAD)
                .initial_stream_window_size(STREAM_WINDOW)
                .initial_connection_window_size(CONNECTION_WINDOW)
                .handshake(stream)
                .await?;
            tokio::spawn(async move { (driver.await, held) });
            let spare = Spare { sender: Sender::Http2(sender.clone()), hold: hold.clone(), since };
            put(&self.idle, to.key(), spare);
            Sender::Http2(sender)
        } else {
            let (sender, driver) = http1::handshake(stream).await?;
            tokio::spawn(async move { (driver.with_upgrades().await, held) });
            Sender::Http1(sender)
        };
        Ok(Lease {
            key: to.key(),
            sender: Some(sender),
            idle: self.idle.clone(),
            since,
            hold,
            is_reused: false,
        })
    }

    pub fn take_idle(&self, to: &Destination<'_>) -> Option<Lease> {
        let (key, now) = (to.key(), Instant::now());
        let mut idle = self.idle.lock();
        let spares = idle.connections.get_mut(&key)?;
        let (sender, hold) = if key.is_http2 {
            spares.iter_mut().find_map(|spare| match &spare.sender {
                Sender::Http2(sender)
                    if !sender.is_closed() && Arc::strong_count(&spare.hold) < MOST_STREAMS =>
                {
                    spare.since = now;
                    Some((Sender::Http2(sender.clone()), spare.hold.clone()))
                }
                Sender::Http1(_) | Sender::Http2(_) => None,
            })?
        } else {
            let mut fresh = std::iter::from_fn(|| spares.pop().filter(|it| now < it.since + IDLE));
            let spare =
                fresh.find(|it| matches!(&it.sender, Sender::Http1(it) if it.is_ready()))?;
            (spare.sender, spare.hold)
        };
        Some(Lease {
            key,
            sender: Some(sender),
            idle: self.idle.clone(),
            since: now,
            hold,
            is_reused: true,
        })
    }
}

async fn open(to: &Destination<'_>, configs: &Configs) -> Result<Box<dyn Io>> {
    let stream = TcpStream::connect(to.way).await.context("cannot connect")?;
    stream.set_nodelay(true)?;
    let stream = Socket(stream);
    let Some(tls) = to.tls else { return Ok(Box::new(stream)) };
    let name = match &tls.check {
        Some(check) => ServerName::try_from(check.server_name.clone())?,
        // An address is not sent as a server name.
        None => to.way.ip().into(),
    };
    let handshake = TlsConnector::from(configs.client(tls, to.is_http2)?).connect(name, stream);
    Ok(Box::new(handshake.await.context("the TLS handshake failed")?))
}

fn put(shared: &Shared<Idle>, key: Key, spare: Spare) {
    let mut idle = shared.lock();
    idle.connections.entry(key).or_default().push(spare);
    if !std::mem::replace(&mut idle.is_being_swept, true) {
        in_background(sweep(shared.clone()));
    }
}

/// Closes what has been idle for too long, and ends with the last connection.
async fn sweep(shared: Shared<Idle>) {
    loop {
        sleep(IDLE / 4).await;
        let mut idle = shared.lock();
        idle.connections.retain(|_, spares| {
            spares.retain(|spare| spare.since.elapsed() < IDLE);
            !spares.is_empty()
        });
        if idle.connections.is_empty() {
            idle.is_being_swept = false;
            return;
        }
    }
}
