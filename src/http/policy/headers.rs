//! Sets, adds and removes headers.

use http::header::HOST;
use http::{HeaderMap, HeaderName, HeaderValue, response};

use super::{Policy, Verdict, now};
use crate::http::{Head, RequestContext};

#[derive(Debug, Default)]
pub struct HeaderEdits {
    pub remove: Vec<HeaderName>,
    pub set: Vec<(HeaderName, HeaderValue)>,
    pub add: Vec<(HeaderName, HeaderValue)>,
}

impl HeaderEdits {
    fn apply(&self, headers: &mut HeaderMap) {
        for name in &self.remove {
            headers.remove(name);
        }
        for (name, value) in &self.set {
            headers.insert(name, value.clone());
        }
        for (name, value) in &self.add {
            headers.append(name, value.clone());
        }
    }
}

#[derive(Debug)]
pub struct RequestHeaders(pub HeaderEdits);

impl Policy for RequestHeaders {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        self.0.apply(&mut request.head.headers);
        adopt_host(&mut request.head);
        now(Ok(()))
    }
}

/// The host lives in the target until the request is sent, so a Host among the headers was just set.
pub(super) fn adopt_host(head: &mut Head) {
    let host = head.headers.remove(HOST);
    if let Some(host) = host.and_then(|value| value.as_bytes().try_into().ok()) {
        head.target.authority = host;
    }
}

#[derive(Debug)]
pub struct ResponseHeaders(pub HeaderEdits);

impl Policy for ResponseHeaders {
    fn on_response(&self, _: &RequestContext<'_>, response: &mut response::Parts) {
        self.0.apply(&mut response.headers);
    }
}
