//! Connections to pods. Each is known by its private frontend, which belongs to one pod of one cluster.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::HashMap;
use futures::future::Either;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use hyper::client::conn::{TrySendError, http1};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};
use tokio_rustls::TlsConnector;

use super::batching::Batching;
use super::body::Body;
use super::early_answer::IgnoringResets;
use super::multiplex::{Http2Connection, Multiplexed, Stream};
use super::socket::Socket;
use super::tls::Configs;
use crate::http::{ClientTls, Upstream};
use crate::model::Front;
use crate::task::Shared;

/// Node.js closes an idle connection after 5 s, and a request that is sent just then is lost.
const IDLE: Duration = Duration::from_secs(4);
const MOST_TURNS: usize = 65_536;
const CONNECT_TIME: Duration = Duration::from_secs(5);

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}

pub type PodStream = TokioIo<Batching<IgnoringResets<Box<dyn Io>>>>;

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
pub struct Key {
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

/// A connection that no request is using.
struct Spare {
    connection: Connection,
    hold: Hold,
    since: Instant,
}

enum Connection {
    Http1(http1::SendRequest<Body>),
    Http2(Http2Connection),
}

/// What it takes to put a connection back.
pub struct Returning {
    pub key: Key,
    pub hold: Hold,
    idle: Shared<Idle>,
    /// When it was taken. The pod may be done with a request long before a slow client is.
    since: Instant,
}

impl Returning {
    fn put_http1(self, sender: http1::SendRequest<Body>) {
        let Self { key, hold, idle, since } = self;
        put(&idle, key, Spare { connection: Connection::Http1(sender), hold, since });
    }

    /// A server says when it closes an HTTP/2 connection, so that may be idle from now on.
    pub fn put_http2(&self, connection: Http2Connection) {
        let (connection, hold) = (Connection::Http2(connection), self.hold.clone());
        put(&self.idle, self.key, Spare { connection, hold, since: Instant::now() });
    }
}

/// One request's use of a connection.
pub struct Lease {
    /// This is `None` only while the lease is being dropped.
    sender: Option<Sender>,
    pub hold: Hold,
    pub is_reused: bool,
}

enum Sender {
    Http1(http1::SendRequest<Body>, Returning),
    Http2(Stream),
}

impl Lease {
    pub fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Body>>>> + use<> {
        match self.sender.as_mut().expect("the lease has not been dropped") {
            Sender::Http1(sender, _) => Either::Left(sender.try_send_request(request)),
            Sender::Http2(stream) => {
                let request = request.map(|body| keeping(stream, body));
                Either::Right(stream.sender().try_send_request(request))
            }
        }
    }
}

/// Returns the same body, which keeps its stream's place for as long as it is being sent.
fn keeping(stream: &Stream, body: Body) -> Body {
    if body.is_end_stream() {
        return body;
    }
    let stream = stream.clone();
    let keep = move |error| {
        let _kept = &stream;
        error
    };
    body.map_err(keep).boxed_unsync()
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(Sender::Http1(mut sender, returning)) = self.sender.take() else { return };
        if sender.is_ready() {
            return returning.put_http1(sender);
        }
        // One of the two bodies is still on its way, or the connection is closing.
        in_background(async move {
            if sender.ready().await.is_ok() {
                returning.put_http1(sender);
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
    /// The one that was used last is at the end.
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

    pub async fn connect(
        &self,
        to: &Destination<'_>,
        configs: &Configs,
        client: &Multiplexed,
    ) -> Result<Lease> {
        let (stream, hold) = self.dial(to, configs).await?;
        let (stream, held) = (TokioIo::new(Batching::new(IgnoringResets(stream))), hold.clone());
        let connection = if to.is_http2 {
            Connection::Http2(Http2Connection::open(stream, held).await?)
        } else {
            let (sender, driver) = http1::handshake(stream).await?;
            tokio::spawn(async move { (driver.with_upgrades().await, held) });
            Connection::Http1(sender)
        };
        let mut lease =
            self.lease(to.key(), Spare { connection, hold, since: Instant::now() }, client);
        lease.is_reused = false;
        Ok(lease)
    }

    pub fn take_idle(&self, to: &Destination<'_>, client: &Multiplexed) -> Option<Lease> {
        let key = to.key();
        if key.is_http2
            && let Some(stream) = client.join(key)
        {
            let hold = stream.hold();
            return Some(Lease { sender: Some(Sender::Http2(stream)), hold, is_reused: true });
        }
        let (mut idle, now) = (self.idle.lock(), Instant::now());
        let spares = idle.connections.get_mut(&key)?;
        let mut fresh = std::iter::from_fn(|| spares.pop().filter(|it| now < it.since + IDLE));
        let spare = fresh.find(|spare| match &spare.connection {
            Connection::Http1(sender) => sender.is_ready(),
            Connection::Http2(connection) => !connection.sender.is_closed(),
        })?;
        drop(idle);
        Some(self.lease(key, Spare { since: now, ..spare }, client))
    }

    fn lease(&self, key: Key, spare: Spare, client: &Multiplexed) -> Lease {
        let Spare { connection, hold, since } = spare;
        let returning = Returning { key, hold: hold.clone(), idle: self.idle.clone(), since };
        let sender = match connection {
            Connection::Http1(sender) => Sender::Http1(sender, returning),
            Connection::Http2(connection) => Sender::Http2(client.adopt(connection, returning)),
        };
        Lease { sender: Some(sender), hold, is_reused: true }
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
