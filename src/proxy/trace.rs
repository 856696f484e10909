//! Follows a request, and at its end tells the metrics, the log, `kindlb top` and `kindlb tap`.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use hyper::http::request::Parts;
use hyper::{HeaderMap, StatusCode};
use smallvec::SmallVec;
use tokio::time::Instant;

use super::client::Client;
use super::details::{AttemptDetails, Details, Summary};
use super::tally::RouteTally;
use super::watchers::{Interest, Watchers};
use crate::http::{Refusal, Upstream, UpstreamEndpoint};
use crate::model::Owner;

/// nginx's status for a client that has disconnected. No client is ever sent it.
const CLIENT_HAS_GONE: u16 = 499;

pub struct Trace<'a> {
    client: &'a Client,
    pub started: Instant,
    interest: Interest,
    pub route: Option<Arc<str>>,
    pub status: Option<StatusCode>,
    /// The private frontend of the endpoint that answered the last attempt.
    answered_by: Option<SocketAddr>,
    /// Empty unless the request is metered or has details.
    attempts: SmallVec<[Attempt; 1]>,
    /// `None` unless requests are logged or tapped.
    details: Option<Box<Details>>,
}

struct Attempt {
    frontend: SocketAddr,
    started: Instant,
    /// Its duration, and whether it failed. `None` while it is under way.
    end: Option<(Duration, bool)>,
}

impl<'a> Trace<'a> {
    pub fn new(client: &'a Client, parts: &Parts) -> Self {
        let interest = client.core.watchers.interest();
        let has_details = interest.is_tapped() || tracing::enabled!(tracing::Level::DEBUG);
        Self {
            client,
            started: Instant::now(),
            interest,
            route: None,
            status: None,
            answered_by: None,
            attempts: SmallVec::new(),
            details: has_details.then(|| Details::new(parts, interest.wants_headers()).into()),
        }
    }

    pub fn begin_attempt(&mut self, upstream: &Upstream, endpoint: &UpstreamEndpoint) {
        if let Some(details) = &mut self.details {
            let (backend, label) = (upstream.name.clone(), endpoint.label.clone());
            let time = Duration::ZERO;
            details.attempts.push(AttemptDetails { backend, label, outcome: None, time });
        } else if !self.interest.is_metered() {
            return;
        }
        let frontend = endpoint.front.socket();
        self.attempts.push(Attempt { frontend, started: Instant::now(), end: None });
    }

    pub fn end_attempt(&mut self, endpoint: &UpstreamEndpoint, outcome: Result<StatusCode, &str>) {
        self.answered_by = outcome.is_ok().then(|| endpoint.front.socket());
        let Some(attempt) = self.attempts.last_mut() else { return };
        attempt.end = Some((attempt.started.elapsed(), is_error(outcome.ok())));
        if let Some(attempt) = self.details.as_mut().and_then(|all| all.attempts.last_mut()) {
            attempt.outcome = Some(outcome.map_err(str::to_owned));
        }
    }

    /// Notes why the proxy answers by itself.
    pub fn note_cause(&mut self, cause: impl FnOnce() -> String) {
        if let Some(details) = &mut self.details {
            details.cause = Some(cause());
        }
    }

    /// A status that is already set stays, because a refusal for gRPC is sent as 200.
    pub fn note_response(&mut self, status: StatusCode, headers: &HeaderMap) {
        self.status.get_or_insert(status);
        if let Some(details) = self.details.as_mut().filter(|_| self.interest.wants_headers()) {
            details.response_headers = Some(headers.clone());
        }
    }

    /// An attempt that is cut short has failed if the client tired of waiting for it.
    fn end_of(&self, attempt: &Attempt) -> (Duration, bool) {
        attempt.end.unwrap_or_else(|| (attempt.started.elapsed(), self.status.is_none()))
    }

    fn add_to(&self, tally: &mut RouteTally, time: Duration) {
        tally.total.add_request(time, is_error(self.status));
        for attempt in &self.attempts {
            let (time, has_failed) = self.end_of(attempt);
            tally.endpoint(attempt.frontend).add_request(time, has_failed);
        }
    }
}

fn is_error(status: Option<StatusCode>) -> bool {
    status.is_none_or(|status| status.is_server_error())
}

/// Counting on drop includes the requests that hyper cancels when a client disconnects.
impl Drop for Trace<'_> {
    fn drop(&mut self) {
        let (client, time) = (self.client, self.started.elapsed());
        let (owner, watchers) = (&client.port.owner, &client.core.watchers);
        let status = self.status.map_or(CLIENT_HAS_GONE, |status| status.as_u16());
        client.counts.count(self.route.as_ref(), self.answered_by, status, time);
        if self.interest.is_metered() {
            watchers.tally(owner, self.route.as_ref(), |tally| self.add_to(tally, time));
        }

        let Some(mut details) = self.details.take() else { return };
        for (described, attempt) in details.attempts.iter_mut().zip(&self.attempts) {
            described.time = self.end_of(attempt).0;
        }
        let summary = Summary {
            owner,
            client: client.connection.address,
            route: self.route.as_deref(),
            status,
            has_client_gone: self.status.is_none(),
            time,
        };
        if tracing::enabled!(tracing::Level::DEBUG) {
            details.log(&summary);
        }
        if self.interest.is_tapped() {
            details.offer_to_taps(watchers, &summary);
        }
    }
}

/// Shows the watchers a refusal that no parsed request stands behind: a malformed head, or a full proxy.
pub fn unread_request(watchers: &Watchers, owner: &Owner, client: IpAddr, refusal: &Refusal) {
    let (interest, status, time) = (watchers.interest(), refusal.status, Duration::ZERO);
    if interest.is_metered() {
        watchers.tally(owner, None, |tally| tally.total.add_request(time, is_error(Some(status))));
    }
    if interest.is_tapped() {
        let status = status.as_u16();
        let summary = Summary { owner, client, route: None, status, has_client_gone: false, time };
        Details::of_unread(&refusal.cause).offer_to_taps(watchers, &summary);
    }
}

/// Counts a TLS stream, or with `endpoint` one attempt to open it.
pub fn stream(
    client: &Client,
    route: &Arc<str>,
    endpoint: Option<&UpstreamEndpoint>,
    has_failed: bool,
) {
    let watchers = &client.core.watchers;
    if watchers.interest().is_metered() {
        watchers.tally(&client.port.owner, Some(route), |tally| match endpoint {
            Some(endpoint) => tally.endpoint(endpoint.front.socket()).add_connection(has_failed),
            None => tally.total.add_connection(has_failed),
        });
    }
}
