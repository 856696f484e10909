//! Overrides of the weights and of round robin: a session, or a canary's header or cookie.

use std::time::Duration;

use http::header::SET_COOKIE;
use http::{HeaderMap, HeaderName};

use super::headers::cookie;
use super::{RequestContext, TextMatch, UpstreamEndpoint};

/// Keeps a client with one endpoint, by a token that the client sends back.
#[derive(Clone, Debug)]
pub struct Affinity {
    pub carrier: Carrier,
    /// A token counts for this long after it was given out.
    pub lifetime: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum Carrier {
    Cookie(SessionCookie),
    Header(HeaderName),
}

#[derive(Clone, Debug)]
pub struct SessionCookie {
    pub name: String,
    pub path: Option<String>,
    /// The cookie's other attributes. Each starts with a semicolon.
    pub attributes: String,
    /// The cookie is `Secure` even if the request came without TLS.
    pub is_secure: bool,
}

#[derive(Debug)]
pub struct Canary {
    /// Without a value to match, the header says `always` or `never`, as the cookie does.
    pub header: Option<(HeaderName, Option<TextMatch>)>,
    pub cookie: Option<String>,
    /// An affinity cookie keeps a client with a pod, and not with the canary or away from it.
    pub ignores_affinity: bool,
}

fn always_or_never(value: &[u8]) -> Option<bool> {
    match value {
        b"always" => Some(true),
        b"never" => Some(false),
        _ => None,
    }
}

impl Canary {
    /// Returns `None` for a request that is left to the weights.
    pub(super) fn takes(&self, headers: &HeaderMap) -> Option<bool> {
        let by_header = self.header.as_ref().and_then(|(name, wanted)| {
            let value = headers.get(name)?;
            match wanted {
                Some(wanted) => wanted.matches(value.to_str().ok()?).then_some(true),
                None => always_or_never(value.as_bytes()),
            }
        });
        by_header.or_else(|| always_or_never(cookie(headers, self.cookie.as_ref()?)?))
    }
}

/// A token is the endpoint's ID and, with a lifetime, a dot and its end in milliseconds since the epoch.
impl Affinity {
    pub(super) fn endpoint_id(&self, request: &RequestContext<'_>) -> Option<u64> {
        let headers = &request.head.headers;
        let token = match &self.carrier {
            Carrier::Cookie(own) => cookie(headers, &own.name)?,
            Carrier::Header(name) => headers.get(name)?.as_bytes(),
        };
        let mut numbers =
            str::from_utf8(token).ok()?.split('.').map(|hex| u64::from_str_radix(hex, 16).ok());
        let (id, end) = (numbers.next()?, numbers.next().flatten());
        let is_current =
            || end.is_some_and(|end| request.transport.since_epoch() < Duration::from_millis(end));
        id.filter(|_| self.lifetime.is_none() || is_current())
    }

    /// Adds the token that brings the client back to this endpoint to a response's headers.
    pub(super) fn pin_to(
        &self,
        endpoint: &UpstreamEndpoint,
        request: &RequestContext<'_>,
        headers: &mut HeaderMap,
    ) {
        let end = self.lifetime.map(|lifetime| {
            format!(".{:x}", (request.transport.since_epoch() + lifetime).as_millis())
        });
        let token = format!("{:016x}{}", endpoint.id, end.unwrap_or_default());
        match &self.carrier {
            Carrier::Cookie(SessionCookie { name, path, attributes, is_secure }) => {
                let path = path.as_deref().unwrap_or("/");
                let is_secure = *is_secure || request.connection.scheme == "https";
                let secure = if is_secure { "; Secure" } else { "" };
                let line = format!("{name}={token}; Path={path}{attributes}{secure}");
                if let Ok(value) = line.parse() {
                    headers.append(SET_COOKIE, value);
                }
            }
            Carrier::Header(name) => {
                headers.extend(token.parse().ok().map(|value| (name.clone(), value)))
            }
        }
    }
}
