//! One HTTP request, from its head to the head of its response.

use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{
    CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, EXPECT, HOST, ORIGIN, SERVER, SET_COOKIE,
    TRANSFER_ENCODING, X_CONTENT_TYPE_OPTIONS,
};
use hyper::http::HeaderValue;
use hyper::http::request::Parts;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Version};
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use tokio::time::Instant;

use super::accept::Client;
use super::body::{Body, RequestBody, full};
use super::exchange::{self, Answer, Head};
use super::pool::Hold;
use super::stall;
use crate::model::text::{printable, shorten};
use crate::plan::routing::{
    Arrival, Choice, Entry, Filter, Refusal, Reply, Security, Target, add_forwarded, is_grpc,
    strip_hop_by_hop, upgrade_of,
};

/// nginx has made this status the custom. No client is ever sent it.
const CLIENT_HAS_GONE: u16 = 499;
const ESCAPED_IN_GRPC: &AsciiSet = &CONTROLS.add(b'%');

/// A request on its way, and what the log and the metrics will say of it.
struct Handling {
    client: Arc<Client>,
    is_grpc: bool,
    started: Instant,
    /// This is `None` unless requests are logged.
    asked: Option<String>,
    route: Option<Arc<str>>,
    /// This is the endpoint that has answered, or why none has.
    outcome: String,
    status: Option<StatusCode>,
}

/// hyper drops a request whose client has gone, and that one is counted too.
impl Drop for Handling {
    fn drop(&mut self) {
        let (client, time) = (&self.client, self.started.elapsed());
        let status = self.status.map_or(CLIENT_HAS_GONE, |status| status.as_u16());
        client.core.metrics.count(&client.port.owner, self.route.as_deref(), status, time);
        if let Some(asked) = &self.asked {
            let outcome =
                if self.status.is_some() { &self.outcome } else { "the client has given up" };
            tracing::debug!(
                "{}: {asked} from {}: {status} in {time:.1?}: {outcome}",
                client.port.owner,
                client.address
            );
        }
    }
}

pub async fn respond(client: Arc<Client>, request: Request<Incoming>) -> Response<Body> {
    let started = Instant::now();
    let (parts, body) = request.into_parts();
    // A query may carry a token, so the log leaves it out.
    let asked = tracing::enabled!(tracing::Level::DEBUG).then(|| {
        let host = parts.uri.host().or_else(|| parts.headers.get(HOST)?.to_str().ok());
        format!("{} {}{}", parts.method, host.unwrap_or_default(), shorten(parts.uri.path(), 200))
    });
    let is_grpc = is_grpc(&parts.headers);
    let mut handling = Handling {
        client,
        is_grpc,
        started,
        asked,
        route: None,
        outcome: String::new(),
        status: None,
    };
    let response =
        handling.route(parts, body).await.unwrap_or_else(|refusal| handling.refuse(refusal));
    handling.status.get_or_insert(response.status());
    response
}

impl Handling {
    fn scheme(&self) -> &'static str {
        if self.client.tls.is_some() { "https" } else { "http" }
    }

    async fn route(&mut self, parts: Parts, body: Incoming) -> Result<Response<Body>, Refusal> {
        let target = Target::of(&parts)?;
        let port = &self.client.port;
        let table = self.client.core.table(port).ok_or_else(|| {
            Refusal::new(
                StatusCode::MISDIRECTED_REQUEST,
                format!(
                    "port {} of the {} {} is no longer served",
                    port.number, port.owner.kind, port.owner
                ),
            )
        })?;
        let security = match &self.client.tls {
            None => Security::Plain,
            Some((server_name, client_check)) => {
                Security::Tls { server_name, client_check: *client_check }
            }
        };
        let entry = table.route(security, &parts, &target)?;
        self.route = Some(entry.rule.route.clone());
        entry.rule.check()?;

        let choice = entry.rule.choose(&parts.headers, fastrand::u64(..));
        let of_backend = choice.iter().flat_map(|choice| &choice.backend.filters);
        let filters: Vec<&Filter> = entry.rule.filters.iter().chain(of_backend).collect();
        let origin = parts.headers.get(ORIGIN).cloned();
        let answered = self.answer(entry, choice.clone(), &filters, (parts, target), body).await;
        let mut response = answered.unwrap_or_else(|refusal| self.refuse(refusal));
        for filter in filters {
            filter.edit_response(origin.as_ref(), response.headers_mut());
        }
        Ok(response)
    }

    /// The body is not read until a backend takes it, so a client that waits for `100 Continue` is spared the upload.
    async fn answer(
        &mut self,
        entry: &Entry,
        choice: Result<Choice<'_>, Refusal>,
        filters: &[&Filter],
        (mut parts, target): (Parts, Target),
        body: Incoming,
    ) -> Result<Response<Body>, Refusal> {
        let protocol = upgrade_of(&parts.headers).filter(|_| parts.version == Version::HTTP_11);
        let upgrade = protocol.as_ref().and_then(|_| parts.extensions.remove::<OnUpgrade>());
        let body = RequestBody::new(body, entry.rule.body_limit);
        let mut head = Head {
            method: parts.method,
            target,
            headers: parts.headers,
            has_body: !body.is_empty(),
        };
        strip_hop_by_hop(&mut head.headers, protocol);
        head.headers.remove(HOST);
        head.headers.remove(EXPECT);
        add_forwarded(&mut head.headers, self.client.address, self.scheme(), &head.target);

        let arrival = Arrival {
            client: self.client.address,
            scheme: self.scheme(),
            port: self.client.port.number,
            method: &head.method,
            prefix: entry.prefix(),
        };
        for filter in filters {
            match filter.edit_request(&arrival, &mut head.target, &mut head.headers) {
                Ok(()) => {}
                Err(Reply::Refusal(it)) => return Err(entry.rule.refusal(it.status, &it.cause)),
                Err(Reply::Empty(status, headers)) => {
                    self.outcome = format!("answered by a filter of the {}", entry.rule.route);
                    let mut response = own_response(status, Body::default());
                    response.headers_mut().extend(headers);
                    return Ok(response);
                }
            }
        }
        if body.is_too_large() {
            return Err(entry.rule.too_large());
        }
        let core = &self.client.core;
        for filter in filters {
            if let Filter::Mirror { upstream, share, total } = filter
                && fastrand::u32(..*total) < *share
                && upgrade.is_none()
            {
                exchange::mirror(core, upstream, &head, &body);
            }
        }

        let choice = choice?;
        let Answer { mut response, endpoint, hold } =
            exchange::forward(core, &entry.rule, choice, &head, &body).await?;
        if let Some(affinity) =
            entry.rule.affinity.as_ref().filter(|_| !choice.is_pinned_to(endpoint))
            && let Some(cookie) = affinity.pin_to(endpoint, self.scheme())
        {
            response.headers_mut().append(SET_COOKIE, cookie);
        }
        self.outcome = format!("{} by the {}", endpoint.label, entry.rule.route);
        let mut switched_to = None;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let unasked = || {
                entry.rule.refusal(
                    StatusCode::BAD_GATEWAY,
                    &format!("{} has switched protocols unasked", endpoint.label),
                )
            };
            let sides = (upgrade.ok_or_else(unasked)?, hyper::upgrade::on(&mut response));
            tokio::spawn(join(sides, entry.rule.stalls.read, hold, self.client.clone()));
            switched_to = upgrade_of(response.headers());
        }
        if response.headers().contains_key(TRANSFER_ENCODING) {
            response.headers_mut().remove(CONTENT_LENGTH);
        }
        strip_hop_by_hop(response.headers_mut(), switched_to);
        *response.version_mut() = Version::default();
        Ok(response)
    }

    fn refuse(&mut self, refusal: Refusal) -> Response<Body> {
        self.outcome = printable(&shorten(&refusal.cause, 1000));
        self.status = Some(refusal.status);
        if refusal.status == StatusCode::MISDIRECTED_REQUEST {
            self.client.is_outdated.now();
        }
        let text = format!("kindlb: {}", self.outcome);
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
        let mut response = own_response(refusal.status, full(text + "\n"));
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        // The text quotes the request, so no browser may take it for a page.
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        if refusal.status == StatusCode::BAD_REQUEST {
            headers.insert(CONNECTION, HeaderValue::from_static("close"));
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

/// Copies between the client and the backend once both have switched protocols.
async fn join(
    (client, backend): (OnUpgrade, OnUpgrade),
    longest_stall: Option<Duration>,
    _hold: Hold,
    _place: Arc<Client>,
) {
    if let Ok((client, backend)) = tokio::try_join!(client, backend) {
        stall::join(TokioIo::new(client), TokioIo::new(backend), longest_stall).await;
    }
}
