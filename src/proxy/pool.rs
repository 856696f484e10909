//! The pool of connections to pods, keyed by private frontend, which belongs to one pod of one cluster.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use foldhash::HashMap;
use futures::future::Either;
use hyper::body::Incoming;
use hyper::client::conn::{TrySendError, http1};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use thread_local::ThreadLocal;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use super::batching::{AfterReset, Batching};
use super::body::{Body, keeping};
use super::connection::{Connection, Http2Connection, Io};
use super::idle::{IdleConnections, Key, ReturnHandle, in_background};
use super::multiplex::{Multiplexed, Stream};
use super::overload::Room;
use super::socket::Socket;
use super::tls::Configs;
use crate::error::describe;
use crate::http::{ClientTls, Outcome, Stalls, Upstream, UpstreamEndpoint};
use crate::model::Front;
use crate::task::Shared;

const MAX_POSITIONS: usize = 65_536;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const AT_CONNECTION_LIMIT: &str =
    "the proxy has as many connections to pods as its limit allows; raise the hard `ulimit -n`";

/// One endpoint, and how to speak to it.
pub struct Destination<'a> {
    pub endpoint: &'a UpstreamEndpoint,
    /// The address to dial: the endpoint's private frontend, or its slot.
    pub address: SocketAddr,
    pub is_http2: bool,
    pub tls: Option<&'a ClientTls>,
    pub stalls: Stalls,
}

impl Destination<'_> {
    fn key(&self) -> Key {
        Key { front: self.endpoint.front, is_http2: self.is_http2, tls: self.tls.map(|tls| tls.id) }
    }
}

/// How an attempt has failed, and the cause.
pub type Failure = (Outcome, String);

fn not_sent(error: impl Into<anyhow::Error>) -> Failure {
    (Outcome::NotSent, describe(&error.into()))
}

/// One request's use of a connection.
pub struct Lease {
    /// `None` only while the lease is being dropped.
    sender: Option<Sender>,
    pub is_reused: bool,
}

enum Sender {
    Http1(http1::SendRequest<Body>, ReturnHandle),
    Http2(Arc<Stream>),
}

impl Sender {
    fn new(connection: Connection, return_handle: ReturnHandle, client: &Multiplexed) -> Self {
        match connection {
            Connection::Http1(sender) => Self::Http1(sender, return_handle),
            Connection::Http2(connection) => Self::Http2(client.adopt(connection, return_handle)),
        }
    }
}

impl Lease {
    pub fn send(
        &mut self,
        request: Request<Body>,
    ) -> impl Future<Output = Result<Response<Incoming>, TrySendError<Request<Body>>>> + use<> {
        match self.sender.as_mut().expect("the lease has not been dropped") {
            Sender::Http1(sender, _) => Either::Left(sender.try_send_request(request)),
            Sender::Http2(stream) => {
                let request = request.map(|body| keeping(body, stream.clone()));
                Either::Right(stream.sender().try_send_request(request))
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Some(Sender::Http1(mut sender, return_handle)) = self.sender.take() else { return };
        if sender.is_ready() {
            return return_handle.put(Connection::Http1(sender));
        }
        // One of the two bodies is still on its way, or the connection is closing.
        in_background(async move {
            if sender.ready().await.is_ok() {
                return_handle.put(Connection::Http1(sender));
            }
        });
    }
}

pub struct Pool {
    pub room: Room,
    /// A connection returns to the thread that opened it, which is the one that waits for its events.
    idle: ThreadLocal<IdleConnections>,
    /// Each open socket holds a clone of its frontend's value.
    frontends_in_use: Shared<HashMap<Front, Arc<()>>>,
    /// The round-robin position of each upstream, by its ID.
    positions: Shared<HashMap<u64, usize>>,
}

impl Pool {
    pub fn new(room: Room) -> Self {
        Self {
            room,
            idle: ThreadLocal::new(),
            frontends_in_use: Shared::default(),
            positions: Shared::default(),
        }
    }

    pub fn connected(&self) -> BTreeSet<Front> {
        let mut frontends_in_use = self.frontends_in_use.lock();
        frontends_in_use.retain(|_, holders| Arc::strong_count(holders) > 1);
        frontends_in_use.keys().copied().collect()
    }

    /// Advances the upstream's round-robin position.
    pub fn next_index(&self, upstream: &Upstream) -> usize {
        if upstream.endpoints.as_ref().is_ok_and(|endpoints| endpoints.len() == 1) {
            return 0;
        }
        let mut positions = self.positions.lock();
        // Bounds the map as Services come and go. Restarting the round robin is harmless.
        if positions.len() > MAX_POSITIONS {
            positions.clear();
        }
        let index = positions.entry(upstream.id).or_default();
        *index = index.wrapping_add(1);
        *index
    }

    /// Opens an unpooled connection.
    pub async fn dial(
        &self,
        to: &Destination<'_>,
        configs: &Configs,
    ) -> Result<Box<dyn Io>, Failure> {
        let (limit, if_late) = match to.stalls.connect {
            Some(limit) => (limit, Outcome::NotConnectedInTime),
            None => (CONNECT_TIMEOUT, Outcome::NotSent),
        };
        let opened = timeout(limit, self.open(to, configs)).await;
        opened.map_err(|_| (if_late, format!("no connection within {limit:?}")))?.map_err(not_sent)
    }

    async fn open(&self, to: &Destination<'_>, configs: &Configs) -> Result<Box<dyn Io>> {
        let _permit = self.room.take().context(AT_CONNECTION_LIMIT)?;
        let _frontend =
            Some(self.frontends_in_use.lock().entry(to.endpoint.front).or_default().clone());
        let stream = TcpStream::connect(to.address).await.context("cannot connect")?;
        stream.set_nodelay(true)?;
        let stream = Socket { stream, _permit, _frontend };
        let Some(tls) = to.tls else { return Ok(Box::new(stream)) };
        let name = ServerName::try_from(tls.server_name.clone())?;
        let handshake = TlsConnector::from(configs.client(tls, to.is_http2)?).connect(name, stream);
        Ok(Box::new(handshake.await.context("the TLS handshake failed")?))
    }

    pub async fn connect(
        &self,
        to: &Destination<'_>,
        configs: &Configs,
        client: &Multiplexed,
    ) -> Result<Lease, Failure> {
        let stream = self.dial(to, configs).await?;
        let stream = TokioIo::new(Batching::new(stream, AfterReset::Discard));
        let connection = if to.is_http2 {
            Connection::Http2(Http2Connection::open(stream).await.map_err(not_sent)?)
        } else {
            let (sender, driver) = http1::handshake(stream).await.map_err(not_sent)?;
            tokio::spawn(driver.with_upgrades());
            Connection::Http1(sender)
        };
        let return_handle = self.idle.get_or_default().return_handle(to.key());
        let sender = Sender::new(connection, return_handle, client);
        Ok(Lease { sender: Some(sender), is_reused: false })
    }

    pub fn take_idle(&self, to: &Destination<'_>, client: &Multiplexed) -> Option<Lease> {
        let sender = if to.is_http2
            && let Some(stream) = client.join(to.key())
        {
            Sender::Http2(stream)
        } else {
            let (connection, return_handle) = self.take_connection(to.key())?;
            Sender::new(connection, return_handle, client)
        };
        Some(Lease { sender: Some(sender), is_reused: true })
    }

    /// Using another thread's connection wakes that thread, so a thread that has some to this pod rather
    /// opens one more. Any other borrows, because some pods serve only one connection at a time.
    fn take_connection(&self, key: Key) -> Option<(Connection, ReturnHandle)> {
        let own = self.idle.get_or_default();
        own.take(key).or_else(|| {
            let may_borrow = !own.has_had(key) || self.room.is_full();
            self.idle.iter().filter(|_| may_borrow).find_map(|other| other.take(key))
        })
    }
}
