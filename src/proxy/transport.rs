//! The I/O that the policies of one request ask for.

use std::sync::{Arc, LazyLock};
use std::thread::available_parallelism;
use std::time::{Duration, Instant, SystemTime};

use futures::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::body::Bytes;
use hyper::header::CONTENT_LENGTH;
use hyper::{Request, Response, StatusCode};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::body::{Body, RequestBody};
use super::client::Client;
use super::exchange::{self, INTERNAL_REQUEST_TIMEOUT};
use crate::http::{
    Callee, Connection, Head, Limiter, Refusal, SubRequest, Transport, Upstream, is_grpc,
    strip_hop_by_hop,
};
use crate::model::ProxiedPort;

/// The body of a sub-request's response is cut off after this.
const MOST_ANSWER_BYTES: usize = 1024 * 1024;

/// Sub-requests to the proxy's own ports nest on one stack, at most this deep.
const DEEPEST: u8 = 2;

/// Half of the cores hash passwords, so that guessing cannot starve other requests. With at least two
/// permits, guessing at one user leaves room for the others.
static SLOW_CHECKS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(available_parallelism().map_or(0, |cores| cores.get() / 2).max(2))
});

pub struct ClientTransport<'a> {
    pub client: &'a Client,
    pub body: RequestBody,
    /// Serves a request that has no body, as if it had come over a connection.
    pub respond: fn(Client, Request<()>) -> BoxFuture<'static, Response<Body>>,
}

impl ClientTransport<'_> {
    async fn ask(
        &self,
        SubRequest { callee, head, body, .. }: SubRequest<'_>,
    ) -> Result<Response<Bytes>, Refusal> {
        let response = match callee {
            Callee::Upstream(upstream) => {
                exchange::sub_request(self.client, upstream, &head, body).await?
            }
            Callee::OwnPort(_) if self.client.depth >= DEEPEST => {
                let cause = "the rule that serves it asks for authentication itself";
                return Err(Refusal::new(StatusCode::LOOP_DETECTED, cause));
            }
            Callee::OwnPort(number) => {
                let request = Request::from_parts(head.to_parts()?, ());
                (self.respond)(self.own_client(*number, &head), request).await
            }
        };
        read(response).await
    }

    /// Returns a client with the same address, which has connected to another port of the same balancer.
    fn own_client(&self, number: u16, head: &Head) -> Client {
        let Client { core, port, connection, .. } = self.client;
        let port = ProxiedPort { number, ..port.clone() };
        let is_tls = core.tables.borrow().ports.get(&port).is_some_and(|table| table.is_tls);
        let connection =
            Connection::new(connection.address, if is_tls { "https" } else { "http" }, number);
        let tls = is_tls.then(|| (head.target.host().into_owned(), 0));
        Client { tls, depth: self.client.depth + 1, ..Client::new(core.clone(), port, connection) }
    }
}

async fn read(response: Response<Body>) -> Result<Response<Bytes>, Refusal> {
    let ((mut parts, mut body), mut bytes) = (response.into_parts(), Vec::new());
    strip_hop_by_hop(&mut parts.headers, None);
    while bytes.len() < MOST_ANSWER_BYTES
        && let Some(frame) = body.frame().await
    {
        let broken =
            |error| Refusal::new(StatusCode::BAD_GATEWAY, format!("its answer broke off: {error}"));
        match frame.map_err(broken)?.into_data() {
            Ok(data) => bytes.extend_from_slice(&data),
            Err(last) if is_grpc(&parts.headers) => {
                parts.headers.extend(last.into_trailers().unwrap_or_default())
            }
            Err(_) => {}
        }
    }
    parts.headers.remove(CONTENT_LENGTH);
    Ok(Response::from_parts(parts, bytes.into()))
}

impl Transport for ClientTransport<'_> {
    fn sub_request<'a>(
        &'a self,
        request: SubRequest<'a>,
    ) -> BoxFuture<'a, Result<Response<Bytes>, Refusal>> {
        let limit = request.timeout.unwrap_or(INTERNAL_REQUEST_TIMEOUT);
        Box::pin(async move {
            let late = |_| {
                Refusal::new(StatusCode::GATEWAY_TIMEOUT, format!("no answer within {limit:?}"))
            };
            timeout(limit, self.ask(request)).await.map_err(late)?
        })
    }

    fn mirror(&self, upstream: &Arc<Upstream>, head: &Head) {
        exchange::mirror(&self.client.core, upstream, head, &self.body);
    }

    fn buffer_body(&self) -> BoxFuture<'_, Result<Option<u64>, Refusal>> {
        Box::pin(self.body.buffer())
    }

    fn read_body(&self, limit: u64) -> BoxFuture<'_, Result<Bytes, Refusal>> {
        Box::pin(self.body.read_whole(limit))
    }

    fn limiter(&self) -> &Limiter {
        &self.client.core.limiter
    }

    fn run_aside(&self, check: Box<dyn FnOnce() -> bool + Send>) -> BoxFuture<'_, bool> {
        Box::pin(async {
            let permit = SLOW_CHECKS.acquire().await;
            // A client that disconnects does not end the work, so the work holds the permit.
            let checking = tokio::task::spawn_blocking(move || (check(), permit).0);
            checking.await.unwrap_or(false)
        })
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn since_epoch(&self) -> Duration {
        SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
    }
}
