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
    /// Each response to an allowed origin gets these.
    pub response_headers: HeaderMap,
    /// The answer to a preflight gets these too.
    pub preflight_headers: HeaderMap,
}

/// Listed origins are in lower case, and may have one `*`.
#[derive(Clone, Debug)]
pub enum Origins {
    /// The answer names no origin but `*`, with which a browser sends no credentials.
    Anonymous,
    /// A `*` stands for one label.
    ByLabel(Vec<String>),
    /// A `*` stands for any text.
    ByText(Vec<String>),
}

/// Which requests the policy answers itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preflights {
    /// Each OPTIONS that names a method and an origin. The backend then has no say in CORS at all.
    All,
    /// Each OPTIONS from an allowed origin. The backend may allow other origins.
    OfAllowedOrigins,
}

/// A browser leaves out the port that is usual for the scheme, and a manifest need not.
fn without_usual_port(origin: &str) -> &str {
    let usual = if origin.starts_with("https:") { ":443" } else { ":80" };
    origin.strip_suffix(usual).unwrap_or(origin)
}

fn is_label(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

impl Origins {
    /// Returns the value for `Access-Control-Allow-Origin`, if the origin is allowed.
    fn allow(&self, origin: Option<&HeaderValue>) -> Option<HeaderValue> {
        let (listed, fits_star): (_, fn(&str) -> bool) = match self {
            Self::Anonymous => return Some(HeaderValue::from_static("*")),
            Self::ByLabel(listed) => (listed, is_label),
            Self::ByText(listed) => (listed, |_| true),
        };
        let given = origin?.to_str().ok()?.to_ascii_lowercase();
        let given = without_usual_port(&given);
        let covers = |allowed: &str| match allowed.split_once('*') {
            Some((start, end)) => {
                let middle = given.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
                middle.is_some_and(fits_star)
            }
            None => allowed == given,
        };
        origin.filter(|_| listed.iter().any(|allowed| covers(without_usual_port(allowed)))).cloned()
    }
}

impl Cors {
    fn preflight_answer(&self, request: &HeaderMap) -> HeaderMap {
        let mut answer = self.preflight_headers.clone();
        // To a request with credentials a browser takes `*` literally, so it gets what it asked for.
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
        let answer = if is_allowed { self.preflight_answer(headers) } else { HeaderMap::new() };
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
