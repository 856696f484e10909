//! One HTTP request, from its head to the head of its response.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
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
    Arrival, Choice, Entry, Filter, Refusal, Reply, Rule, Security, Target, add_forwarded, is_grpc,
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
    log: Option<Box<LogEntry>>,
    /// A request keeps only what it has matched, so a long one does not hold a whole table in memory.
    entry: Option<Arc<Entry>>,
    status: Option<StatusCode>,
}

struct LogEntry {
    asked: String,
    /// This is the endpoint that has answered, or why none has.
    outcome: String,
}

/// hyper drops a request whose client has gone, and that one is counted too.
impl Drop for Handling {
    fn drop(&mut self) {
        let (client, time) = (&self.client, self.started.elapsed());
        let status = self.status.map_or(CLIENT_HAS_GONE, |status| status.as_u16());
        client.counts.count(self.entry.as_ref().map(|entry| &entry.rule.route), status, time);
        if let Some(LogEntry { asked, outcome }) = self.log.as_deref() {
            tracing::debug!(
                "{}: {asked} from {}: {status} in {time:.1?}: {outcome}",
                client.port.owner,
                client.address
            );
        }
    }
}

pub async fn respond(
    client: Arc<Client>,
    request: Request<Incoming>,
) -> Result<Response<Body>, Infallible> {
    let (parts, body) = request.into_parts();
    let mut handling = Handling::new(client, &parts);
    let (entry, target) = match handling.route(&parts) {
        Ok(routed) => routed,
        Err(refusal) => return Ok(handling.refuse(refusal)),
    };
    let rule = &*entry.rule;
    let choice = rule.choose(&parts.headers, fastrand::u64(..));
    let origin = parts.headers.get(ORIGIN).cloned();
    let body = RequestBody::new(body, rule.body_limit);
    let (mut head, upgrade) = handling.head(parts, target, &body);

    let answered = match (handling.filter(&entry, filters(rule, &choice), &mut head), &choice) {
        (Some(answered), _) => answered,
        (None, Ok(choice)) => handling.forward(rule, *choice, &head, &body, upgrade).await,
        (None, Err(refusal)) => Err(refusal.clone()),
    };
    let mut response = answered.unwrap_or_else(|refusal| handling.refuse(refusal));
    for filter in filters(rule, &choice) {
        filter.edit_response(origin.as_ref(), response.headers_mut());
    }
    handling.status.get_or_insert(response.status());
    Ok(response)
}

/// Yields the rule's filters, and then those of the backend that was chosen.
fn filters<'a>(
    rule: &'a Rule,
    choice: &Result<Choice<'a>, Refusal>,
) -> impl Iterator<Item = &'a Filter> + use<'a> {
    rule.filters.iter().chain(choice.as_ref().map_or(&[][..], |it| &it.backend.filters))
}

impl Handling {
    fn new(client: Arc<Client>, parts: &Parts) -> Self {
        let log = tracing::enabled!(tracing::Level::DEBUG).then(|| {
            let host = parts.uri.host().or_else(|| parts.headers.get(HOST)?.to_str().ok());
            // A query may carry a token, so the log leaves it out.
            let asked = format!(
                "{} {}{}",
                parts.method,
                host.unwrap_or_default(),
                shorten(parts.uri.path(), 200)
            );
            Box::new(LogEntry { asked, outcome: "the client has given up".to_owned() })
        });
        Self {
            client,
            is_grpc: is_grpc(&parts.headers),
            started: Instant::now(),
            log,
            entry: None,
            status: None,
        }
    }

    fn scheme(&self) -> &'static str {
        if self.client.tls.is_some() { "https" } else { "http" }
    }

    fn note_outcome(&mut self, outcome: impl FnOnce() -> String) {
        if let Some(log) = &mut self.log {
            log.outcome = outcome();
        }
    }

    fn route(&mut self, parts: &Parts) -> Result<(Arc<Entry>, Target), Refusal> {
        let target = Target::of(parts)?;
        let (port, tables) = (&self.client.port, self.client.core.tables.borrow());
        let table = tables.ports.get(port).ok_or_else(|| {
            let cause = format!(
                "port {} of the {} {} is no longer served",
                port.number, port.owner.kind, port.owner
            );
            Refusal::new(StatusCode::MISDIRECTED_REQUEST, cause)
        })?;
        let security = match &self.client.tls {
            None => Security::Plain,
            Some((server_name, client_check)) => {
                Security::Tls { server_name, client_check: *client_check }
            }
        };
        let entry = table.route(security, parts, &target)?;
        self.entry = Some(entry.clone());
        entry.rule.check()?;
        Ok((entry.clone(), target))
    }

    /// Returns the head that is to go on, and the client's side if it asks to switch protocols.
    fn head(
        &self,
        mut parts: Parts,
        target: Target,
        body: &RequestBody,
    ) -> (Head, Option<OnUpgrade>) {
        let protocol = upgrade_of(&parts.headers).filter(|_| parts.version == Version::HTTP_11);
        let upgrade = protocol.as_ref().and_then(|_| parts.extensions.remove::<OnUpgrade>());
        let mut headers = parts.headers;
        strip_hop_by_hop(&mut headers, protocol);
        headers.remove(EXPECT);
        let host = target.host_header(headers.remove(HOST).as_ref());
        add_forwarded(&mut headers, &self.client.address_text, self.scheme(), host.clone());
        (
            Head {
                method: parts.method,
                target,
                headers,
                has_body: !body.is_empty(),
                uri: parts.uri,
                host,
            },
            upgrade,
        )
    }

    /// Returns the answer of a filter that takes the backend's place.
    fn filter<'a>(
        &mut self,
        entry: &Entry,
        mut filters: impl Iterator<Item = &'a Filter>,
        head: &mut Head,
    ) -> Option<Result<Response<Body>, Refusal>> {
        let arrival = Arrival {
            client: self.client.address,
            client_text: &self.client.address_text,
            scheme: self.scheme(),
            port: self.client.port.number,
            method: &head.method,
            prefix: entry.prefix(),
        };
        let edited = filters
            .try_for_each(|it| it.edit_request(&arrival, &mut head.target, &mut head.headers));
        Some(match edited.err()? {
            Reply::Refusal(it) => Err(entry.rule.refusal(it.status, &it.cause)),
            Reply::Empty(status, headers) => {
                self.note_outcome(|| format!("answered by a filter of the {}", entry.rule.route));
                let mut response = own_response(status, Body::default());
                response.headers_mut().extend(headers);
                Ok(response)
            }
        })
    }

    /// The body is not read until a backend takes it, so a client that waits for `100 Continue` is spared the upload.
    async fn forward(
        &mut self,
        rule: &Rule,
        choice: Choice<'_>,
        head: &Head,
        body: &RequestBody,
        upgrade: Option<OnUpgrade>,
    ) -> Result<Response<Body>, Refusal> {
        if body.is_too_large() {
            return Err(rule.too_large());
        }
        let core = &self.client.core;
        for filter in filters(rule, &Ok(choice)) {
            if let Filter::Mirror { upstream, share, total } = filter
                && fastrand::u32(..*total) < *share
                && upgrade.is_none()
            {
                exchange::mirror(core, upstream, head, body);
            }
        }

        let Answer { mut response, endpoint, hold } =
            exchange::forward(core, rule, choice, head, body).await?;
        self.note_outcome(|| format!("{} by the {}", endpoint.label, rule.route));
        if let Some(affinity) = rule.affinity.as_ref().filter(|_| !choice.is_pinned_to(endpoint))
            && let Some(cookie) = affinity.pin_to(endpoint, self.scheme())
        {
            response.headers_mut().append(SET_COOKIE, cookie);
        }
        let mut switched_to = None;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let unasked = || {
                rule.refusal(
                    StatusCode::BAD_GATEWAY,
                    &format!("{} has switched protocols unasked", endpoint.label),
                )
            };
            let sides = (upgrade.ok_or_else(unasked)?, hyper::upgrade::on(&mut response));
            tokio::spawn(join(sides, rule.stalls.read, hold, self.client.clone()));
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
        let cause = printable(&shorten(&refusal.cause, 1000));
        let text = format!("kindlb: {cause}");
        self.note_outcome(|| cause);
        self.status = Some(refusal.status);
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
