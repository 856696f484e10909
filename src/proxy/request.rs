//! One HTTP request, from its head to the head of its response.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use futures::future::BoxFuture;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, SERVER, TRANSFER_ENCODING, UPGRADE};
use hyper::http::HeaderValue;
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Version};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::body::{Body, RequestBody, full, keeping};
use super::client::Client;
use super::error_body::Refused;
use super::faults::Faults;
use super::trace::Trace;
use super::transport::ClientTransport;
use super::{exchange, stall};
use crate::http::{
    Choice, Head, Matched, PolicyChain, Refusal, Reply, Target, is_grpc, may_switch_protocols,
    strip_hop_by_hop, upgrade_of,
};
use crate::model::text::{printable, shorten};

const ESCAPED_IN_GRPC: &AsciiSet = &CONTROLS.add(b'%');

/// The limit is nginx's.
const MOST_REROUTES: u8 = 10;

struct InFlight<'a> {
    client: &'a Client,
    is_grpc: bool,
    may_switch: bool,
    trace: Trace<'a>,
    faults: Faults,
}

/// The body is `None` for a sub-request.
pub async fn respond(
    client: Arc<Client>,
    request: Request<Option<Incoming>>,
) -> Result<Response<Body>, Infallible> {
    let (mut parts, body) = request.into_parts();
    let mut in_flight = InFlight::new(&client, &parts);
    // A request keeps only what it has matched, so a long one does not hold a whole table in memory.
    let mut routed = in_flight.route(&parts);
    if !in_flight.faults.is_empty() {
        routed = Box::pin(in_flight.faults.strike(&client, None)).await.and(routed);
    }
    let (mut matched, target) = match routed {
        Ok(routed) => routed,
        Err(refusal) => {
            in_flight.stay_silent_if_reset().await;
            let response = in_flight.refuse(refusal, (&parts).into());
            return Ok(in_flight.finish(response));
        }
    };
    let upgrade = parts.extensions.remove::<OnUpgrade>();
    let body = RequestBody::new(body);
    let transport = ClientTransport { client: &client, body, respond: respond_to_self };
    let mut head = Head::new(parts, target, !transport.body.is_empty());
    let upgrade = upgrade.filter(|_| head.headers.contains_key(UPGRADE));
    loop {
        transport.body.set_limit(matched.entry.rule.body_limit);
        let mut chain = PolicyChain::new(&client.connection, &transport, &matched, head);
        let mut answer = match chain.apply_policies(fastrand::u64(..)).await {
            Ok(choice) => (in_flight.forward(&chain, choice, &transport.body, upgrade).await)
                .map_err(|refusal| chain.rule().name_in(refusal)),
            Err(Reply::Refusal(refusal)) => Err(refusal),
            Err(Reply::Response(own)) => Ok(in_flight.pass_on(*own, &chain)),
            Err(Reply::Reroute) => match in_flight.reroute(&mut chain.request.head) {
                Ok(rematched) => {
                    (head, matched) = (chain.request.head, rematched);
                    continue;
                }
                Err(refusal) => Err(chain.rule().name_in(refusal)),
            },
        };
        in_flight.stay_silent_if_reset().await;
        let status = answer.as_ref().map_or_else(|refusal| refusal.status, Response::status);
        if status.as_u16() >= 300
            && !in_flight.is_grpc
            && let Some(replacing) = chain.replace_error(status)
        {
            answer = match (replacing.await, answer) {
                (Ok(page), _) => Ok(in_flight.pass_on(page, &chain)),
                // The first cause says more than that its page is missing too.
                (Err(_), Err(refusal)) | (Err(refusal), Ok(_)) => Err(refusal),
            };
        }
        let response = answer
            .unwrap_or_else(|refusal| in_flight.refuse(refusal, (&chain.request.head).into()));
        let (mut parts, mut body) = response.into_parts();
        chain.edit_response(&mut parts);
        if let Some(notes) = chain.request.notes.filter(|notes| !notes.held.is_empty()) {
            body = keeping(body, notes.held);
        }
        return Ok(in_flight.finish(Response::from_parts(parts, body)));
    }
}

fn respond_to_self(client: Client, request: Request<()>) -> BoxFuture<'static, Response<Body>> {
    Box::pin(async {
        let Ok(response) = respond(Arc::new(client), request.map(|()| None)).await;
        response
    })
}

impl<'a> InFlight<'a> {
    fn new(client: &'a Client, parts: &Parts) -> Self {
        let mut upgrades = parts.headers.get_all(UPGRADE).iter();
        client.awaits_response.store(true, Ordering::Relaxed);
        Self {
            client,
            may_switch: upgrades.any(|value| may_switch_protocols(value.as_bytes())),
            is_grpc: is_grpc(&parts.headers) && client.depth == 0,
            trace: Trace::new(client, parts),
            faults: Faults::default(),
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
        let routed = table.route(self.client.security(), parts);
        if let Ok((matched, _)) = &routed {
            self.trace.route = Some(matched.entry.rule.route.clone());
        }
        self.faults = Faults::find(&tables, self.client, self.trace.route.as_ref());
        routed
    }

    /// A connection that a fault has reset gets no response. hyper drops its requests with it.
    async fn stay_silent_if_reset(&self) {
        if !self.faults.is_empty() && self.client.is_reset.load(Ordering::Relaxed) {
            std::future::pending().await
        }
    }

    /// Matches a request again, after a policy has changed its path.
    fn reroute(&mut self, head: &mut Head) -> Result<Matched, Refusal> {
        head.reroutes += 1;
        if head.reroutes > MOST_REROUTES {
            let cause = format!(
                "its path has been rewritten {MOST_REROUTES} times, and still matches a rewrite"
            );
            return Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, cause));
        }
        Ok(self.route(&head.to_parts()?)?.0)
    }

    /// Takes a response that a policy has made or fetched.
    fn pass_on(&mut self, response: Response<Bytes>, chain: &PolicyChain<'_>) -> Response<Body> {
        self.trace.note_cause(|| format!("answered by a filter of the {}", chain.rule().route));
        let (parts, body) = response.into_parts();
        // hyper leaves out the body by itself only in HTTP/1.
        let has_body = chain.request.head.method != Method::HEAD && !body.is_empty();
        let mut response =
            own_response(parts.status, if has_body { full(body) } else { Body::default() });
        response.headers_mut().extend(parts.headers);
        response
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
        let Self { client, trace, faults, .. } = self;
        let (mut response, endpoint) =
            exchange::forward(client, rule, choice, &request.head, body, trace, faults).await?;
        chain.edit_backend_response(endpoint, response.headers_mut());
        let mut switched_to = None;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let Some(client) = upgrade else {
                let cause = format!("{} has switched protocols unasked", endpoint.label);
                return Err(Refusal::new(StatusCode::BAD_GATEWAY, cause));
            };
            let backend = hyper::upgrade::on(&mut response);
            let held = request.notes.as_ref().map(|notes| notes.held.clone());
            let delay = self.faults.delay_in_stream(&self.client.core, &endpoint.front);
            let joining = stall::join(client, backend, rule.timeouts.stalls.read, delay);
            tokio::spawn(async move { (joining.await, held) });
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
