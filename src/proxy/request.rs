//! One HTTP request, from its head to the head of its response.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::BoxFuture;
use hyper::body::Incoming;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, SERVER, SET_COOKIE, TRANSFER_ENCODING, UPGRADE,
};
use hyper::http::request::Parts;
use hyper::http::{HeaderValue, response};
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::body::{Body, RequestBody};
use super::client::Client;
use super::error_body::Refused;
use super::trace::Trace;
use super::{exchange, stall};
use crate::http::{
    Choice, Head, Matched, PolicyChain, Refusal, Reply, Target, Transport, Upstream, is_grpc,
    may_switch_protocols, strip_hop_by_hop, upgrade_of,
};
use crate::model::text::{printable, shorten};

const ESCAPED_IN_GRPC: &AsciiSet = &CONTROLS.add(b'%');

struct InFlight<'a> {
    client: &'a Client,
    is_grpc: bool,
    may_switch: bool,
    trace: Trace<'a>,
}

pub async fn respond(
    client: Arc<Client>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let (mut parts, body) = request.into_parts();
    let mut in_flight = InFlight::new(&client, &parts);
    // A request keeps only what it has matched, so a long one does not hold a whole table in memory.
    let (matched, target) = match in_flight.route(&parts) {
        Ok(routed) => routed,
        Err(refusal) => {
            let response = in_flight.refuse(refusal, (&parts).into());
            return Ok(in_flight.finish(response));
        }
    };
    let upgrade = parts.extensions.remove::<OnUpgrade>();
    let transport = ClientTransport {
        client: &client,
        body: RequestBody::new(body, matched.entry.rule.body_limit),
    };
    let head = Head::new(parts, target, !transport.body.is_empty());
    let upgrade = upgrade.filter(|_| head.headers.contains_key(UPGRADE));
    let mut chain = PolicyChain::new(&client.connection, &transport, &matched, head);

    let response = match chain.apply_policies(fastrand::u64(..)).await {
        Ok(choice) => match in_flight.forward(&chain, choice, &transport.body, upgrade).await {
            Ok(response) => response,
            Err(refusal) => {
                in_flight.refuse(chain.rule().name_in(refusal), (&chain.request.head).into())
            }
        },
        Err(Reply::Refusal(refusal)) => in_flight.refuse(refusal, (&chain.request.head).into()),
        Err(Reply::Empty(status, headers)) => {
            let cause = || format!("answered by a filter of the {}", chain.rule().route);
            in_flight.trace.note_cause(cause);
            let mut response = own_response(status, Body::default());
            response.headers_mut().extend(*headers);
            response
        }
    };
    let (mut parts, body) = response.into_parts();
    chain.edit_response(&mut parts);
    Ok(in_flight.finish(Response::from_parts(parts, body)))
}

struct ClientTransport<'a> {
    client: &'a Client,
    body: RequestBody,
}

impl Transport for ClientTransport<'_> {
    fn sub_request<'a>(
        &'a self,
        upstream: &'a Upstream,
        head: &'a Head,
    ) -> BoxFuture<'a, Result<response::Parts, Refusal>> {
        Box::pin(exchange::sub_request(self.client, upstream, head))
    }

    fn mirror(&self, upstream: &Arc<Upstream>, head: &Head) {
        exchange::mirror(&self.client.core, upstream, head, &self.body);
    }

    fn buffer_body(&self) -> BoxFuture<'_, Result<Option<u64>, Refusal>> {
        Box::pin(self.body.buffer())
    }
}

impl<'a> InFlight<'a> {
    fn new(client: &'a Client, parts: &Parts) -> Self {
        let mut upgrades = parts.headers.get_all(UPGRADE).iter();
        client.awaits_response.store(true, Ordering::Relaxed);
        Self {
            client,
            may_switch: upgrades.any(|value| may_switch_protocols(value.as_bytes())),
            is_grpc: is_grpc(&parts.headers),
            trace: Trace::new(client, parts),
        }
    }

    fn finish(mut self, mut response: Response<Body>) -> Response<Body> {
        self.client.awaits_response.store(false, Ordering::Relaxed);
        // Framing is not checked after an upgrade request, so the connection cannot be reused.
        if self.may_switch && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        self.trace.note_response(response.status(), response.headers());
        response
    }

    fn route(&mut self, parts: &Parts) -> Result<(Matched, Target), Refusal> {
        let (port, tables) = (&self.client.port, self.client.core.tables.borrow());
        let table = tables.ports.get(port).ok_or_else(|| {
            let cause = format!(
                "port {} of the {} {} is no longer served",
                port.number, port.owner.kind, port.owner
            );
            Refusal::new(StatusCode::MISDIRECTED_REQUEST, cause)
        })?;
        let (matched, target) = table.route(self.client.security(), parts)?;
        self.trace.route = Some(matched.entry.rule.route.clone());
        Ok((matched, target))
    }

    /// The body is not read until a backend takes it, so a client that waits for `100 Continue` is spared the upload.
    async fn forward(
        &mut self,
        chain: &PolicyChain<'_>,
        choice: Choice<'_>,
        body: &RequestBody,
        upgrade: Option<OnUpgrade>,
    ) -> Result<Response<Body>, Refusal> {
        let (rule, request) = (chain.rule(), &chain.request);
        let (mut response, endpoint) =
            exchange::forward(self.client, rule, choice, &request.head, body, &mut self.trace)
                .await?;
        if let Some(affinity) = rule.affinity.as_ref().filter(|_| !choice.is_pinned_to(endpoint))
            && let Some(cookie) = affinity.pin_to(endpoint, request.connection.scheme)
        {
            response.headers_mut().append(SET_COOKIE, cookie);
        }
        let mut switched_to = None;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(client) = upgrade else {
                let cause = format!("{} has switched protocols unasked", endpoint.label);
                return Err(Refusal::new(StatusCode::BAD_GATEWAY, cause));
            };
            let backend = hyper::upgrade::on(&mut response);
            tokio::spawn(stall::join(client, backend, rule.timeouts.stalls.read));
            switched_to = upgrade_of(response.headers());
        }
        if response.headers().contains_key(TRANSFER_ENCODING) {
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        strip_hop_by_hop(response.headers_mut(), switched_to);
        *response.version_mut() = Version::default();
        Ok(response)
    }

    fn refuse(&mut self, refusal: Refusal, request: Refused<'_>) -> Response<Body> {
        let cause = printable(&shorten(&refusal.cause, 1000));
        let text = format!("kindlb: {cause}");
        self.trace.note_cause(|| cause.clone());
        self.trace.status = Some(refusal.status);
        if refusal.status == StatusCode::MISDIRECTED_REQUEST {
            self.client.is_outdated.store(true, Ordering::Relaxed);
        }

        if self.is_grpc {
            let mut response = own_response(StatusCode::OK, Body::default());
            let headers = response.headers_mut();
            headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
            headers.insert("grpc-status", u16::from(refusal.grpc_status()).into());
            if let Ok(message) = utf8_percent_encode(&text, ESCAPED_IN_GRPC).to_string().parse() {
                headers.insert("grpc-message", message);
            }
            return response;
        }
        let mut response = own_response(refusal.status, Body::default());
        request.explain(self.client, &cause, &mut response);
        if refusal.status == StatusCode::BAD_REQUEST {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

fn own_response(status: StatusCode, body: Body) -> Response<Body> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response.headers_mut().insert(SERVER, HeaderValue::from_static("kindlb"));
    response
}
