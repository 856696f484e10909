//! Accepts clients' connections, and serves each as HTTP or TLS.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::batching::{AfterReset, Batching};
use super::client::Client;
use super::connection::Io;
use super::faults::{self, Faults};
use super::http1::{ClientStream, last_response};
use super::limits::{CONNECTION_WINDOW, MAX_HEAD_BYTES, STREAM_WINDOW};
use super::shared::Core;
use super::socket::Socket;
use super::threads::{Threads, move_to};
use super::tls::Hello;
use super::{exchange, request, trace};
use crate::error::describe;
use crate::handover::Handover;
use crate::http::{Connection, Handling, HostMap, PortTable, Refusal, Rule};
use crate::model::{ProxiedPort, ProxySocket};
use crate::stream::{Accepted, Listener, join};
use crate::task::{Shared, Task, spawn, within};

/// The timeout for a handshake and for each request's head, and so also HTTP/1's idle timeout. Bodies and
/// streams have none.
const HEAD_TIMEOUT: Duration = Duration::from_secs(75);
/// A new port's kernel rules are installed just before its route table reaches the proxy.
const TABLE_WAIT: Duration = Duration::from_secs(2);
const MAX_STREAMS: u32 = 1024;
/// After a start, the Secrets of thousands of hosts take some seconds to read.
const SECRET_WAIT: Duration = Duration::from_secs(30);
const AT_CONNECTION_LIMIT: &str = "the proxy has as many connections as its limit allows; close some, or raise the hard `ulimit -n`";

/// Returns the port that the system has picked, and the task that serves it.
pub fn listen(
    wanted: &ProxySocket,
    handover: &Handover,
    core: &Arc<Core>,
    threads: &Arc<Threads>,
) -> io::Result<(u16, Task)> {
    let _there = threads.next().enter();
    let listener = Listener::open((wanted.address, 0).into(), handover)?;
    let port = listener.address.port();
    Ok((port, spawn(serve(listener, wanted.port.clone(), core.clone(), threads.clone()))))
}

async fn serve(mut listener: Listener, port: ProxiedPort, core: Arc<Core>, threads: Arc<Threads>) {
    let log_prefix = format!("{}: ", port.owner);
    loop {
        let Accepted { stream, from, host_port } = listener.accept(&log_prefix).await;
        let Some(_permit) = core.clients.take() else {
            let is_plain = core.tables.borrow().ports.get(&port).is_some_and(|table| !table.is_tls);
            let refusal = Refusal::new(StatusCode::SERVICE_UNAVAILABLE, AT_CONNECTION_LIMIT);
            trace::unread_request(&core.watchers, &port.owner, from.ip().to_canonical(), &refusal);
            if is_plain {
                timeout(Duration::from_millis(10), reject(stream, &refusal)).await.ok();
            }
            continue;
        };
        let (owner, address) = (port.owner.clone(), from.ip().to_canonical());
        let connection = Connection {
            host_port,
            client_port: from.port(),
            ..Connection::new(address, "http", port.number)
        };
        let mut client = Client::new(core.clone(), port.clone(), connection);
        if faults::may_reset(&core.tables.borrow(), &port) {
            client.resettable = Some(Shared::new(SockRef::from(&stream).try_clone().ok()));
        }
        let thread = threads.next();
        let Ok(stream) = move_to(thread, stream) else { continue };
        let socket = Socket { stream, _permit, _frontend: None };
        thread.spawn(async move {
            if let Err(error) = client.serve(socket).await {
                tracing::debug!(
                    "{owner}: the connection from {from} has ended: {}",
                    describe(&error)
                );
            }
        });
    }
}

/// Reads the request before closing, because closing with unread data sends a reset.
async fn reject(mut stream: TcpStream, refusal: &Refusal) -> io::Result<()> {
    stream.write_all(&last_response(refusal)).await?;
    stream.read(&mut [0; 4096]).await.map(drop)
}

impl Client {
    async fn serve(self, socket: Socket) -> Result<()> {
        let stream = &socket.stream;
        // A probe closes without sending anything, which is not worth logging.
        if !matches!(timeout(HEAD_TIMEOUT, stream.peek(&mut [0])).await, Ok(Ok(1))) {
            return Ok(());
        }
        stream.set_nodelay(true)?;
        // Keep-alives free the permit of a client that has disappeared.
        SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(HEAD_TIMEOUT))?;
        let is_tls = self
            .core
            .wait_for(TABLE_WAIT, |tables| Some(tables.ports.get(&self.port)?.is_tls))
            .await;
        // Both futures are boxed, so that a plain connection does not pay for the size of the TLS one.
        match is_tls.context("the port is not served")? {
            true => Box::pin(self.serve_tls(socket)).await,
            false => Box::pin(self.serve_http(socket)).await,
        }
    }

    async fn serve_tls(mut self, mut stream: Socket) -> Result<()> {
        let hello = within(HEAD_TIMEOUT, Hello::read(&mut stream))
            .await
            .context("cannot read a TLS ClientHello")?;
        let name = hello.server_name();
        let table = self.core.wait_for(SECRET_WAIT, |tables| match tables.ports.get(&self.port) {
            Some(table) if table.awaits_certificate(&name) => None,
            table => Some(table.cloned()),
        });
        let table: Option<Arc<PortTable>> = table.await.context("its Secret is still unread")?;
        let table = table.context("the port is not served")?;
        let listener = table
            .listener(&name)
            .with_context(|| format!("no listener is for the server name {name:?}"))?;
        let rule_for = |routes: &HostMap<Arc<Rule>>| {
            let rule = routes.matching(&name).next().cloned();
            rule.with_context(|| format!("no TLSRoute is for the server name {name:?}"))
        };
        match listener {
            Handling::Https(tls, _) => {
                let served = table.has_rules_for(listener, &name).then_some(&*name);
                let config = self.core.configs.server(tls, true, served)?;
                self.tls = Some((name, tls.client_check));
                let checking = tls.client_authorities.is_some().then(|| Box::new(tls.clone()));
                drop(table);
                let stream = within(HEAD_TIMEOUT, hello.accept(stream, config)).await?;
                let shown = checking.zip(stream.get_ref().1.peer_certificates());
                let judged = shown.and_then(|(tls, chain)| self.core.configs.judge(&tls, chain));
                (self.connection.scheme, self.connection.certificate) =
                    ("https", judged.map(Box::new));
                self.serve_http(stream).await
            }
            Handling::Terminate(tls, routes) => {
                let rule = rule_for(routes)?;
                let config = self.core.configs.server(tls, false, Some(&name))?;
                drop(table);
                let stream = within(HEAD_TIMEOUT, hello.accept(stream, config)).await?;
                self.relay(rule, stream, None).await
            }
            Handling::Passthrough(routes) => {
                let rule = rule_for(routes)?;
                drop(table);
                self.relay(rule, stream, Some(hello.bytes)).await
            }
            Handling::Broken(cause) => bail!("{cause}"),
            Handling::Http(_) => bail!("the port has changed to HTTP"),
        }
    }

    /// `hello` is set for TLS passthrough, where the backend connection needs no TLS of its own.
    async fn relay(&self, rule: Arc<Rule>, stream: impl Io, hello: Option<Vec<u8>>) -> Result<()> {
        rule.check_stream(self.connection.address)?;
        let upstream = &rule.pick(fastrand::u64(..))?.upstream;
        let faults = Faults::find(&self.core.tables.borrow(), self, Some(&rule.route));
        let at_once = faults.without_delays();
        at_once.strike(self, None).await?;
        let opened = exchange::open_stream(self, &rule.route, upstream, hello.is_none()).await;
        trace::stream(self, &rule.route, None, opened.is_err());
        let (mut backend, pod) = opened.map_err(|refusal| rule.name_in(refusal))?;
        at_once.strike(self, Some(&pod)).await?;
        tracing::debug!(
            "{}: a TLS connection from {} goes by the {}",
            self.port.owner,
            self.connection.address,
            rule.route
        );
        drop(rule);
        backend.write_all(&hello.unwrap_or_default()).await?;
        Ok(join(stream, backend, faults.delay_in_stream(&self.core, &pod)).await?)
    }

    async fn serve_http(self, stream: impl Io) -> Result<()> {
        let mut server = auto::Builder::new(TokioExecutor::new());
        // Keep hyper's default of 100 headers, which is Envoy's too. Any other limit moves parsing to the
        // heap, which costs time and 5 kB per idle connection.
        (server.http1())
            .timer(TokioTimer::new())
            .half_close(true)
            .header_read_timeout(HEAD_TIMEOUT)
            .max_buf_size(MAX_HEAD_BYTES as usize);
        server
            .http2()
            .max_header_list_size(MAX_HEAD_BYTES)
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);

        let (client, has_request) = (Arc::new(self), AtomicBool::new(false));
        let stream =
            ClientStream::new(Batching::new(stream, AfterReset::Fail), Some(client.clone()));
        let service = service_fn(|request: Request<Incoming>| {
            has_request.store(true, Ordering::Relaxed);
            request::respond(client.clone(), request.map(Some))
        });
        // hyper's own timeout starts only once it has detected the HTTP version.
        let mut first_request_timeout = pin!(sleep(HEAD_TIMEOUT));
        let mut connection =
            pin!(server.serve_connection_with_upgrades(TokioIo::new(stream), service));
        // This runs for every event of the connection, and costs less than a `select!` of three futures.
        poll_fn(|context| {
            let mut served = connection.as_mut().poll(context);
            if served.is_pending() && client.is_outdated.swap(false, Ordering::Relaxed) {
                if client.is_reset.load(Ordering::Relaxed) {
                    return Poll::Ready(Err(anyhow!("`kindlb fault` has reset it")));
                }
                connection.as_mut().graceful_shutdown();
                served = connection.as_mut().poll(context);
            }
            if served.is_pending() && !has_request.load(Ordering::Relaxed) {
                return first_request_timeout
                    .as_mut()
                    .poll(context)
                    .map(|()| Err(anyhow!("it has sent no request")));
            }
            served.map_err(|error| anyhow!(error))
        })
        .await
    }
}
