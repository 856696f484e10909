//! Takes a request, or a stream, to one of a backend's endpoints.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONTENT_LENGTH, COOKIE, HOST, TRANSFER_ENCODING, UPGRADE};
use hyper::http::HeaderValue;
use hyper::http::uri::{PathAndQuery, Scheme};
use hyper::{Method, Request, Response, StatusCode, Uri, Version};
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::body::{Body, RequestBody, full};
use super::client::Client;
use super::connection::Io;
use super::faults::Faults;
use super::multiplex::Multiplexed;
use super::pool::{Destination, Failure, Lease};
use super::response_body::ResponseBody;
use super::shared::Core;
use super::stall;
use super::trace::{self, Trace};
use crate::error::describe;
use crate::http::{
    Attempts, Choice, Head, Outcome, Refusal, Rule, Stalls, Target, Timeouts, Upstream,
    UpstreamEndpoint,
};
use crate::model::Front;

/// A new pool of slots takes seconds to start, and a request waits for it.
const SLOT_WAIT: Duration = Duration::from_secs(15);
const NO_SLOT: &str = "the engine has published no port that leads to its pods";
/// The timeout of a mirror request, and by default of a sub-request.
pub const INTERNAL_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Limits the mirror requests in flight, so that a slow mirror costs little.
static MIRRORS: Semaphore = Semaphore::const_new(1024);

/// Reuses the client's URI and Host unless a policy has changed the target.
fn request_for(
    head: &Head,
    to: &Destination<'_>,
    body: Body,
) -> Result<Request<Body>, hyper::http::Error> {
    let Target { authority, path, query } = &head.target;
    let is_unchanged =
        |given: &&PathAndQuery| given.path() == path && given.query() == query.as_deref();
    let path = match head.uri.path_and_query().filter(is_unchanged) {
        Some(given) => given.clone(),
        None => head.target.path_and_query().try_into()?,
    };
    let mut request = Request::new(body);
    let mut headers = head.headers.clone();
    if to.is_http2 {
        let scheme = if to.tls.is_some() { Scheme::HTTPS } else { Scheme::HTTP };
        *request.uri_mut() = Uri::builder()
            .scheme(scheme)
            .authority(authority.clone())
            .path_and_query(path)
            .build()?;
        *request.version_mut() = Version::HTTP_2;
    } else {
        *request.uri_mut() = path.into();
        headers.insert(HOST, head.target.host_header(Some(&head.host)));
        // HTTP/2 lets a client split its cookies, and HTTP/1 allows one header only.
        let cookies = head.headers.get_all(COOKIE);
        if cookies.iter().nth(1).is_some() {
            let cookies: Vec<&[u8]> = cookies.iter().map(HeaderValue::as_bytes).collect();
            headers.insert(COOKIE, HeaderValue::from_bytes(&cookies.join(&b"; "[..]))?);
        }
        // Otherwise hyper omits the body of a GET without a Content-Length.
        if head.has_body && !headers.contains_key(CONTENT_LENGTH) {
            headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }
    (*request.method_mut(), *request.headers_mut()) = (head.method.clone(), headers);
    Ok(request)
}

fn refusal(upstream: &Upstream, status: StatusCode, cause: &str) -> Refusal {
    Refusal::new(status, format!("the backend {}: {cause}", upstream.name))
}

/// Returns the refusal for a last attempt that has failed.
fn give_up(upstream: &Upstream, to: &Destination<'_>, (outcome, cause): Failure) -> Refusal {
    let status = match outcome {
        Outcome::TimedOut | Outcome::NotConnectedInTime => StatusCode::GATEWAY_TIMEOUT,
        _ => StatusCode::BAD_GATEWAY,
    };
    refusal(upstream, status, &format!("{}: {cause}", to.endpoint.label))
}

fn endpoints(upstream: &Upstream) -> Result<&[UpstreamEndpoint], Refusal> {
    upstream.endpoints.as_deref().map_err(|error| refusal(upstream, error.status, &error.cause))
}

/// Returns the first reachable endpoint from `index` on, wrapping around.
async fn reachable<'a>(
    core: &Core,
    upstream: &'a Upstream,
    index: usize,
    limit: Option<Duration>,
) -> Result<Destination<'a>, Refusal> {
    let endpoints = endpoints(upstream)?;
    let (earlier, later) = endpoints.split_at(index.checked_rem(endpoints.len()).unwrap_or(0));
    let found = core.wait_for(limit.map_or(SLOT_WAIT, |limit| limit.min(SLOT_WAIT)), |tables| {
        let mut in_turn = later.iter().chain(earlier);
        in_turn.find_map(|endpoint| Some((endpoint, *tables.dial_addresses.get(&endpoint.front)?)))
    });
    let (endpoint, address) =
        found.await.ok_or_else(|| refusal(upstream, StatusCode::SERVICE_UNAVAILABLE, NO_SLOT))?;
    let (is_http2, tls) = (upstream.is_http2, upstream.tls.as_deref());
    Ok(Destination { endpoint, address, is_http2, tls, stalls: Stalls::default() })
}

/// Returns the response, and the endpoint that it came from.
pub async fn forward<'a>(
    client: &Client,
    rule: &Rule,
    choice: Choice<'a>,
    head: &Head,
    body: &RequestBody,
    trace: &mut Trace<'_>,
    faults: &Faults,
) -> Result<(Response<Body>, &'a UpstreamEndpoint), Refusal> {
    body.check()?;
    let (core, upstream) = (&*client.core, &*choice.backend.upstream);
    let Timeouts { request: request_timeout, backend: backend_timeout, stalls } = rule.timeouts;
    let mut attempts =
        Attempts::new(rule.retry.as_deref(), &head.method, endpoints(upstream)?.len());
    if attempts.may_replay() || upstream.is_http2 {
        body.keep_for_replay();
    }
    // Only HTTP/1.1 can switch protocols.
    let is_http2 = upstream.is_http2 && !head.headers.contains_key(UPGRADE);
    let overall = request_timeout.map(|limit| trace.started + limit);
    let within = rule.retry.as_ref().and_then(|retry| retry.conditions?.within);
    let retries_end = within.map(|limit| Instant::now() + limit).or(overall);
    let mut index = choice.pinned.unwrap_or_else(|| core.pool.next_index(upstream));
    let mut next_body = body.attempt().unwrap_or_default();
    loop {
        let mut to = reachable(core, upstream, index, request_timeout).await?;
        (to.is_http2, to.stalls) = (is_http2, stalls);
        let deadline =
            backend_timeout.map(|limit| Instant::now() + limit).into_iter().chain(overall).min();
        trace.begin_attempt(upstream, to.endpoint);
        if !faults.is_empty() {
            Box::pin(faults.strike_until(deadline, client, &to.endpoint.front)).await?;
        }
        let sending = send(core, &client.multiplexed, &to, head, next_body, body);
        let sent = match deadline {
            Some(deadline) => {
                (Box::pin(timeout_at(deadline, sending)).await).unwrap_or_else(|_| {
                    Err((Outcome::TimedOut, "no answer within the rule's timeout".to_owned()))
                })
            }
            None => sending.await,
        };

        let outcome = match &sent {
            Ok((response, _)) => {
                trace.end_attempt(to.endpoint, Ok(response.status()));
                Outcome::Answered(response.status())
            }
            Err((outcome, cause)) => {
                // A fault in the client's body is not the pod's.
                body.check()?;
                trace.end_attempt(to.endpoint, Err(cause));
                *outcome
            }
        };
        if let Some(pause) = attempts.next(outcome)
            && retries_end.is_none_or(|end| Instant::now() + pause < end)
            && let Some(replayed) = body.attempt()
        {
            drop(sent);
            Box::pin(sleep(pause)).await;
            (index, next_body) = (index.wrapping_add(1), replayed);
            continue;
        }
        let (response, lease) = sent.map_err(|failure| give_up(upstream, &to, failure))?;
        // After a redirect or an error, the pod does not need the rest of the body.
        let aborter = (response.status().as_u16() >= 300).then(|| body.abort_on_drop());
        let response = response
            .map(|inner| ResponseBody::boxed(inner, deadline, stalls.read, (lease, aborter)));
        return Ok((response, to.endpoint));
    }
}

/// Makes one attempt. `source` tells how far `body` has got.
async fn send(
    core: &Core,
    multiplexed: &Multiplexed,
    to: &Destination<'_>,
    head: &Head,
    body: Body,
    source: &RequestBody,
) -> Result<(Response<Incoming>, Lease), Failure> {
    let mut request =
        request_for(head, to, body).map_err(|error| (Outcome::NotSent, error.to_string()))?;
    loop {
        let mut lease = match core.pool.take_idle(to, multiplexed) {
            Some(lease) => lease,
            None => Box::pin(core.pool.connect(to, &core.configs, multiplexed)).await?,
        };
        let sent = if to.stalls.send.or(to.stalls.read).is_none() {
            lease.send(request).await
        } else {
            Box::pin(stall::unless_stalled(lease.send(request), to.stalls, source))
                .await
                .map_err(|cause| (Outcome::TimedOut, cause))?
        };
        let mut error = match sent {
            Ok(response) => return Ok((response, lease)),
            Err(error) => error,
        };
        // hyper hands back a request that it has not begun to write.
        match error.take_message() {
            Some(unsent) if lease.is_reused => request = unsent,
            unsent => {
                let error = error.into_error();
                let outcome = if unsent.is_some() { Outcome::NotSent } else { outcome_of(&error) };
                return Err((outcome, describe(&error.into())));
            }
        }
    }
}

fn outcome_of(error: &hyper::Error) -> Outcome {
    let is_declined = |error: &h2::Error| {
        error.is_remote()
            && (error.reason() == Some(h2::Reason::REFUSED_STREAM)
                || (error.is_go_away() && error.reason() == Some(h2::Reason::NO_ERROR)))
    };
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
    if cause.is_some_and(is_declined) { Outcome::Declined } else { Outcome::Broken }
}

/// Sends a mirror request to the next endpoint, without retries.
async fn send_mirror(core: &Core, upstream: &Upstream, head: &Head, body: Body) -> Option<()> {
    let to = reachable(core, upstream, core.pool.next_index(upstream), None).await.ok()?;
    let multiplexed = Multiplexed::default();
    let (mut response, _lease) =
        send(core, &multiplexed, &to, head, body, &RequestBody::NONE).await.ok()?;
    // A connection can be used again only once its response has been read.
    while let Some(Ok(_)) = response.body_mut().frame().await {}
    Some(())
}

/// A sub-request only asks, so it is repeated as an idempotent request is.
pub async fn sub_request(
    client: &Client,
    upstream: &Upstream,
    head: &Head,
    body: Bytes,
) -> Result<Response<Body>, Refusal> {
    let core = &*client.core;
    let mut attempts = Attempts::new(None, &Method::GET, endpoints(upstream)?.len());
    let mut index = core.pool.next_index(upstream);
    loop {
        let to = reachable(core, upstream, index, None).await?;
        let body = full(body.clone());
        match send(core, &client.multiplexed, &to, head, body, &RequestBody::NONE).await {
            Ok((response, lease)) => {
                let with_lease = |inner| ResponseBody::boxed(inner, None, None, (lease, None));
                return Ok(response.map(with_lease));
            }
            Err((outcome, _)) if attempts.next(outcome).is_some() => index = index.wrapping_add(1),
            Err(failure) => return Err(give_up(upstream, &to, failure)),
        }
    }
}

pub fn mirror(core: &Arc<Core>, upstream: &Arc<Upstream>, head: &Head, body: &RequestBody) {
    let Ok(permit) = MIRRORS.try_acquire() else { return };
    let (core, upstream, head, body) =
        (core.clone(), upstream.clone(), head.clone(), body.mirror());
    tokio::spawn(timeout(INTERNAL_REQUEST_TIMEOUT, async move {
        let _permit = permit;
        send_mirror(&core, &upstream, &head, body).await
    }));
}

/// Connects to a backend of a TLSRoute, and says through which private frontend.
/// A BackendTLSPolicy applies only if the client's TLS was terminated.
pub async fn open_stream(
    client: &Client,
    route: &Arc<str>,
    upstream: &Upstream,
    is_terminated: bool,
) -> Result<(Box<dyn Io>, Front), Refusal> {
    let core = &*client.core;
    let mut attempts = Attempts::new(None, &Method::CONNECT, endpoints(upstream)?.len());
    let mut index = core.pool.next_index(upstream);
    loop {
        let mut to = reachable(core, upstream, index, None).await?;
        (to.is_http2, to.tls) = (false, to.tls.filter(|_| is_terminated));
        let dialled = core.pool.dial(&to, &core.configs).await;
        trace::stream(client, route, Some(to.endpoint), dialled.is_err());
        match dialled {
            Ok(stream) => return Ok((stream, to.endpoint.front)),
            Err((_, cause)) if attempts.next(Outcome::NotSent).is_some() => {
                let (owner, label) = (&client.port.owner, &to.endpoint.label);
                tracing::debug!("{owner}: {label} failed a TLS connection by the {route}: {cause}");
                index = index.wrapping_add(1);
            }
            Err(failure) => return Err(give_up(upstream, &to, failure)),
        }
    }
}
