//! Cross-origin resource sharing.

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD,
    VARY,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, response};

use super::{Policy, Verdict, now};
use crate::http::{Reply, RequestContext};

#[derive(Debug)]
pub struct Cors {
    pub dialect: CorsDialect,
    /// These are in lower case, and may have one `*`.
    pub origins: Vec<String>,
    /// Added to each response to an allowed origin.
    pub response_headers: HeaderMap,
    /// Also added to the response to a preflight.
    pub preflight_headers: HeaderMap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CorsDialect {
    /// A `*` stands for any text. Every preflight is answered, and the backend's CORS headers are overridden.
    GatewayApi,
    /// A `*` stands for one label. Each OPTIONS from an allowed origin is answered, and the backend may allow others.
    Nginx,
}

/// A browser omits the scheme's default port, but a manifest may include it.
fn without_default_port(origin: &str) -> &str {
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    origin.strip_suffix(default_port).unwrap_or(origin)
}

fn is_label(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

impl Cors {
    /// Tells whether the allowed origin is always `*`, so that browsers send no credentials.
    fn is_anonymous(&self) -> bool {
        self.dialect == CorsDialect::Nginx && self.origins.iter().any(|origin| origin == "*")
    }

    /// Returns the value for `Access-Control-Allow-Origin`, if the origin is allowed.
    fn allow(&self, origin: Option<&HeaderValue>) -> Option<HeaderValue> {
        if self.is_anonymous() {
            return Some(HeaderValue::from_static("*"));
        }
        let given = origin?.to_str().ok()?.to_ascii_lowercase();
        let given = without_default_port(&given);
        let covers = |allowed: &str| match allowed.split_once('*') {
            Some((start, end)) => {
                let middle = given.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
                middle.is_some_and(|text| self.dialect == CorsDialect::GatewayApi || is_label(text))
            }
            None => allowed == given,
        };
        let is_listed = self.origins.iter().any(|allowed| covers(without_default_port(allowed)));
        origin.filter(|_| is_listed).cloned()
    }

    fn preflight_response(&self, request: &HeaderMap) -> HeaderMap {
        let mut answer = self.preflight_headers.clone();
        // With credentials a browser takes `*` literally, so echo the requested values.
        for (allowed, asked) in [
            (ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_REQUEST_METHOD),
            (ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_REQUEST_HEADERS),
        ] {
            if answer.get(&allowed).is_some_and(|value| value == "*") {
                answer.remove(&allowed);
                answer.extend(request.get(asked).map(|value| (allowed, value.clone())));
            }
        }
        answer
    }
}

impl Policy for Cors {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        if request.head.method != Method::OPTIONS {
            return now(Ok(()));
        }
        let (origin, headers) = (request.origin.as_ref(), &request.head.headers);
        let is_allowed = self.allow(origin).is_some();
        let is_ours = match self.dialect {
            CorsDialect::GatewayApi => {
                origin.is_some() && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
            }
            CorsDialect::Nginx => is_allowed,
        };
        if !is_ours {
            return now(Ok(()));
        }
        let answer = if is_allowed { self.preflight_response(headers) } else { HeaderMap::new() };
        now(Err(Reply::new(StatusCode::NO_CONTENT, answer, Bytes::new())))
    }

    fn on_response(&self, request: &RequestContext<'_>, response: &mut response::Parts) {
        let headers = &mut response.headers;
        if self.dialect == CorsDialect::GatewayApi {
            headers.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
            headers.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
        }
        if !self.is_anonymous() {
            headers.append(VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(allowed) = self.allow(request.origin.as_ref()) {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, allowed);
            headers.extend(self.response_headers.clone());
        }
    }
}
