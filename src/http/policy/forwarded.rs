//! Tells the backend the client's address, and the original host and scheme.

use http::header::{CONTENT_TYPE, SERVER};
use http::{HeaderMap, HeaderName, HeaderValue, response};

use super::{Policy, Verdict, now};
use crate::http::RequestContext;
use crate::http::headers::{is_control_header, is_grpc, remove_if, tokens};
use crate::http::template::REQUEST_ID;

static FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
static PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
static FORWARDED_SCHEME: HeaderName = HeaderName::from_static("x-forwarded-scheme");
static SCHEME: HeaderName = HeaderName::from_static("x-scheme");
static REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");
static ORIGINAL_FOR: HeaderName = HeaderName::from_static("x-original-forwarded-for");
static ORIGINAL_HOST: HeaderName = HeaderName::from_static("x-original-forwarded-host");

/// Appends to the client's `X-Forwarded-For`, and overwrites `X-Forwarded-Proto` and `X-Forwarded-Host`.
#[derive(Debug)]
pub struct AppendForwarded;

impl Policy for AppendForwarded {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let (connection, headers) = (request.connection, &mut request.head.headers);
        remove_if(headers, is_cgi_alias);
        let client = &connection.address_text;
        let longer = joined(headers, &FOR).and_then(|chain| {
            format!("{}, {}", chain.to_str().ok()?, client.to_str().ok()?).parse().ok()
        });
        headers.insert(&FOR, longer.unwrap_or_else(|| client.clone()));
        headers.insert(&PROTO, HeaderValue::from_static(connection.scheme));
        headers.insert(&HOST, request.head.host.clone());
        now(Ok(()))
    }
}

/// Sets ingress-nginx's forwarding headers, overwriting any that the client sent.
#[derive(Debug)]
pub struct ReplaceForwarded {
    /// As in nginx, drops headers whose names contain anything but letters, digits and hyphens.
    pub drops_unusual_names: bool,
}

impl Policy for ReplaceForwarded {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let mut headers = std::mem::take(&mut request.head.headers);
        self.apply(request, &mut headers);
        request.head.headers = headers;
        now(Ok(()))
    }

    fn on_response(&self, _: &RequestContext<'_>, response: &mut response::Parts) {
        response.headers.entry(SERVER).or_insert(HeaderValue::from_static("kindlb"));
    }
}

impl ReplaceForwarded {
    fn apply(&self, request: &RequestContext<'_>, headers: &mut HeaderMap) {
        // Few requests have reserved headers, so one scan is cheaper than a look-up for each.
        let is_unwanted = |name: &HeaderName| {
            is_reserved(name.as_str())
                || if self.drops_unusual_names { is_unusual(name) } else { is_cgi_alias(name) }
        };
        if headers.keys().any(is_unwanted) {
            let claims = [(&ORIGINAL_FOR, &FOR), (&ORIGINAL_HOST, &HOST)]
                .map(|(original, name)| Some((original.clone(), joined(headers, name)?)));
            remove_if(headers, is_unwanted);
            headers.extend(claims.into_iter().flatten());
        }

        let connection = request.connection;
        headers.reserve(7);
        headers.insert(&PORT, request.requested_port().into());
        headers.insert(&HOST, request.head.host.clone());
        for name in [&FOR, &REAL_IP] {
            headers.insert(name, connection.address_text.clone());
        }
        for name in [&PROTO, &FORWARDED_SCHEME, &SCHEME] {
            headers.insert(name, HeaderValue::from_static(connection.scheme));
        }
        if let Some(notes) = &request.notes {
            headers.extend(notes.certificate_headers.clone());
        }
    }
}

/// Returns the request's headers for a sub-request without a body, with nothing that a client has forged.
pub(super) fn for_sub_request(request: &RequestContext<'_>) -> HeaderMap {
    let mut headers = request.head.headers.clone();
    ReplaceForwarded { drops_unusual_names: true }.apply(request, &mut headers);
    remove_if(&mut headers, |name| {
        is_control_header(name) || [&ORIGINAL_FOR, &ORIGINAL_HOST].contains(&name)
    });
    // For gRPC a refusal has the status 200, which would pass for consent.
    if is_grpc(&headers) {
        headers.remove(CONTENT_TYPE);
    }
    headers
}

/// Gives a request that has no `X-Request-ID` a random one.
#[derive(Debug)]
pub struct RequestId;

impl Policy for RequestId {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let headers = &mut request.head.headers;
        if headers.get(&REQUEST_ID).is_none_or(HeaderValue::is_empty) {
            let mut digits = [0; 32];
            hex::encode_to_slice(fastrand::u128(..).to_ne_bytes(), &mut digits)
                .expect("16 bytes have 32 digits");
            headers.insert(
                &REQUEST_ID,
                HeaderValue::from_bytes(&digits).expect("digits are a header's value"),
            );
        }
        now(Ok(()))
    }
}

/// Returns all of a header's lines as one.
fn joined(headers: &HeaderMap, name: &HeaderName) -> Option<HeaderValue> {
    let entries = Vec::from_iter(tokens(headers, name));
    (!entries.is_empty()).then(|| entries.join(", ").parse().ok())?
}

/// Tells whether a backend would trust this header as set by the proxy. `Proxy` is included because CGI
/// turns it into `HTTP_PROXY`, which redirects the backend's own requests (httpoxy).
fn is_reserved(name: &str) -> bool {
    matches!(
        name,
        "x-forwarded-for"
            | "x-forwarded-proto"
            | "x-forwarded-host"
            | "x-forwarded-port"
            | "x-forwarded-scheme"
            | "x-scheme"
            | "x-real-ip"
            | "x-original-forwarded-for"
            | "x-original-forwarded-host"
            | "proxy"
    ) || name.starts_with("ssl-client-")
}

fn is_unusual(name: &HeaderName) -> bool {
    !name.as_str().bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// CGI, WSGI and PHP give `X_Real_IP` and `X-Real-IP` the same variable.
fn is_cgi_alias(name: &HeaderName) -> bool {
    let with_hyphens =
        || name.as_str().replace(|character: char| !character.is_ascii_alphanumeric(), "-");
    is_unusual(name) && is_reserved(&with_hyphens())
}
