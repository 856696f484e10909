//! Cross-origin resource sharing.

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_REQUEST_HEADERS, ACCESS_CONTROL_REQUEST_METHOD,
    VARY,
};
use http::{HeaderMap, HeaderValue, Method, StatusCode, response};

use super::{Policy, Verdict, now};
use crate::http::{Reply, RequestContext};

#[derive(Clone, Debug)]
pub struct Cors {
    pub origins: Origins,
    pub preflights: Preflights,
    /// Added to each response to an allowed origin.
    pub response_headers: HeaderMap,
    /// Also added to the response to a preflight.
    pub preflight_headers: HeaderMap,
}

/// Listed origins are in lower case, and may have one `*`.
#[derive(Clone, Debug)]
pub enum Origins {
    /// Always answers `*`, so browsers send no credentials.
    Anonymous,
    /// A `*` stands for one label.
    ByLabel(Vec<String>),
    /// A `*` stands for any text.
    ByText(Vec<String>),
}

/// Which requests the policy answers itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preflights {
    /// Every OPTIONS with an origin and a requested method. The backend's CORS headers are overridden.
    All,
    /// Each OPTIONS from an allowed origin. The backend may allow other origins.
    OfAllowedOrigins,
}

/// A browser omits the scheme's default port, but a manifest may include it.
fn without_default_port(origin: &str) -> &str {
    let default_port = if origin.starts_with("https:") { ":443" } else { ":80" };
    origin.strip_suffix(default_port).unwrap_or(origin)
}

fn is_label(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

impl Origins {
    /// Returns the value for `Access-Control-Allow-Origin`, if the origin is allowed.
    fn allow(&self, origin: Option<&HeaderValue>) -> Option<HeaderValue> {
        let (listed, matches_wildcard): (_, fn(&str) -> bool) = match self {
            Self::Anonymous => return Some(HeaderValue::from_static("*")),
            Self::ByLabel(listed) => (listed, is_label),
            Self::ByText(listed) => (listed, |_| true),
        };
        let given = origin?.to_str().ok()?.to_ascii_lowercase();
        let given = without_default_port(&given);
        let covers = |allowed: &str| match allowed.split_once('*') {
            Some((start, end)) => {
                let middle = given.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
                middle.is_some_and(matches_wildcard)
            }
            None => allowed == given,
        };
        origin
            .filter(|_| listed.iter().any(|allowed| covers(without_default_port(allowed))))
            .cloned()
    }
}

impl Cors {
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
        let is_allowed = self.origins.allow(origin).is_some();
        let is_ours = match self.preflights {
            Preflights::All => {
                origin.is_some() && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
            }
            Preflights::OfAllowedOrigins => is_allowed,
        };
        if !is_ours {
            return now(Ok(()));
        }
        let answer = if is_allowed { self.preflight_response(headers) } else { HeaderMap::new() };
        now(Err(Reply::Empty(StatusCode::NO_CONTENT, Box::new(answer))))
    }

    fn on_response(&self, request: &RequestContext<'_>, response: &mut response::Parts) {
        let headers = &mut response.headers;
        if self.preflights == Preflights::All {
            headers.remove(ACCESS_CONTROL_ALLOW_ORIGIN);
            headers.remove(ACCESS_CONTROL_ALLOW_CREDENTIALS);
        }
        if !matches!(self.origins, Origins::Anonymous) {
            headers.append(VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(allowed) = self.origins.allow(request.origin.as_ref()) {
            headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, allowed);
            headers.extend(self.response_headers.clone());
        }
    }
}
