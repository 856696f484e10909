//! A request in words, for the log and for `kindlb tap`. They are gathered only while one of them asks.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use hyper::header::HOST;
use hyper::http::request::Parts;
use hyper::{HeaderMap, StatusCode};
use k8s_openapi::jiff::Timestamp;

use super::mask;
use super::watchers::Watchers;
use crate::model::text::{join, printable, shorten};
use crate::model::{Owner, OwnerKind, TappedAttempt, TappedHeader, TappedRequest, pod_and_address};

/// Bounds the memory that a tap's backlog can take.
const LONGEST_TEXT: usize = 1000;
const CLIENT_HAS_GIVEN_UP: &str = "the client has given up";
const UNANSWERED: &str = "no answer yet";

/// All text is as the client sent it.
#[derive(Default)]
pub struct Details {
    method: String,
    host: String,
    path: String,
    query: Option<String>,
    request_headers: Option<HeaderMap>,
    pub response_headers: Option<HeaderMap>,
    pub attempts: Vec<AttemptDetails>,
    /// Why the proxy has answered by itself.
    pub cause: Option<String>,
}

pub struct AttemptDetails {
    pub backend: String,
    pub label: String,
    /// `None` if the request ended first.
    pub outcome: Option<Result<StatusCode, String>>,
    pub time: Duration,
}

/// How a request has ended.
pub struct Summary<'a> {
    pub owner: &'a Owner,
    pub client: IpAddr,
    pub route: Option<&'a str>,
    pub status: u16,
    pub has_client_gone: bool,
    pub time: Duration,
}

impl Details {
    pub fn new(parts: &Parts, with_headers: bool) -> Self {
        let host = match (parts.uri.authority(), parts.headers.get(HOST)) {
            (Some(authority), _) => authority.to_string(),
            (None, Some(header)) => String::from_utf8_lossy(header.as_bytes()).into_owned(),
            (None, None) => String::new(),
        };
        Self {
            method: parts.method.to_string(),
            host,
            path: parts.uri.path().to_owned(),
            query: parts.uri.query().map(str::to_owned),
            request_headers: with_headers.then(|| parts.headers.clone()),
            ..Self::default()
        }
    }

    /// Describes a request that the proxy has refused without reading it.
    pub fn of_unread(cause: &str) -> Self {
        Self { cause: Some(cause.to_owned()), ..Self::default() }
    }

    /// A query may carry a token, so the log leaves it out.
    pub fn log(&self, summary: &Summary<'_>) {
        let Summary { owner, client, status, time, .. } = summary;
        let (method, host, path) = (&self.method, mask::host(&self.host), shorten(&self.path, 200));
        let course = join(self.course(summary), "; ");
        tracing::debug!(
            "{owner}: {method} {host}{path} from {client}: {status} in {time:.1?}: {course}"
        );
    }

    /// Says what each endpoint did, and then who answered.
    fn course(&self, summary: &Summary<'_>) -> Vec<String> {
        let cause = self.cause_of(summary);
        let mut steps = Vec::new();
        for (index, AttemptDetails { label, outcome, .. }) in self.attempts.iter().enumerate() {
            let is_last = index + 1 == self.attempts.len();
            steps.push(match outcome {
                // A refusal names the last endpoint that failed.
                _ if is_last && cause.is_some_and(|cause| cause.contains(label)) => continue,
                Some(Ok(_)) if is_last && cause.is_none() => {
                    format!("{label} by the {}", summary.route.unwrap_or_default())
                }
                Some(Ok(status)) => format!("{label} answered {}", status.as_u16()),
                Some(Err(error)) => format!("{label} failed: {error}"),
                None => format!("{label}: {UNANSWERED}"),
            });
        }
        steps.extend(cause.map(str::to_owned));
        steps
    }

    fn cause_of(&self, summary: &Summary<'_>) -> Option<&str> {
        self.cause.as_deref().or(summary.has_client_gone.then_some(CLIENT_HAS_GIVEN_UP))
    }

    pub fn offer_to_taps(&self, watchers: &Watchers, summary: &Summary<'_>) {
        let host = match self.host.rsplit_once(':') {
            Some((name, port)) if port.parse::<u16>().is_ok() => name,
            _ => &self.host,
        };
        watchers.for_each_tap(|tap| {
            if tap.wants(summary.owner, summary.route, host.trim_end_matches('.'), summary.status) {
                tap.offer(|| self.tapped(summary, tap.query.with_headers));
            }
        });
    }

    fn tapped(&self, summary: &Summary<'_>, with_headers: bool) -> TappedRequest {
        let &Summary { owner, client, route, status, time, .. } = summary;
        let arrival = Timestamp::try_from(SystemTime::now() - time).unwrap_or_default();
        let path = match &self.query {
            Some(query) => format!("{}?{}", mask::text(&self.path), mask::text(query)),
            None => mask::text(&self.path),
        };
        let headers = |headers: &Option<HeaderMap>| {
            with_headers.then(|| headers.as_ref().map(tapped_headers).unwrap_or_default())
        };
        TappedRequest {
            time: format!("{arrival:.3}"),
            cluster: owner.cluster.to_string(),
            gateway: (owner.kind == OwnerKind::Gateway).then(|| owner.object.to_string()),
            route: route.map(str::to_owned),
            client: Some(client),
            method: harmless(&self.method),
            host: harmless(&mask::host(&self.host)),
            path: harmless(&path),
            status,
            duration_ms: milliseconds(time),
            attempts: self.attempts.iter().map(tapped_attempt).collect(),
            cause: self.cause_of(summary).map(|cause| harmless(&mask::text(cause))),
            request_headers: headers(&self.request_headers),
            response_headers: headers(&self.response_headers),
        }
    }
}

fn tapped_attempt(attempt: &AttemptDetails) -> TappedAttempt {
    let (pod, address) = pod_and_address(&attempt.label);
    let (status, error) = match &attempt.outcome {
        Some(Ok(status)) => (Some(status.as_u16()), None),
        Some(Err(error)) => (None, Some(harmless(error))),
        None => (None, Some(UNANSWERED.to_owned())),
    };
    TappedAttempt {
        backend: attempt.backend.clone(),
        pod: pod.map(harmless),
        address: address.to_owned(),
        status,
        error,
        duration_ms: milliseconds(attempt.time),
    }
}

fn tapped_headers(headers: &HeaderMap) -> Vec<TappedHeader> {
    let tapped = headers.iter().map(|(name, value)| {
        let value = mask::header(name.as_str(), &String::from_utf8_lossy(value.as_bytes()));
        TappedHeader { name: harmless(name.as_str()), value: harmless(&value) }
    });
    tapped.collect()
}

/// JSON's own escapes are not enough, because they let C1 controls through, and `jq -r` undoes them.
fn harmless(text: &str) -> String {
    printable(&shorten(text, LONGEST_TEXT))
}

fn milliseconds(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}
