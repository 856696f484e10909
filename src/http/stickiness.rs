//! Overrides of the weights and of round robin: an affinity cookie, or a canary's header or cookie.

use http::header::COOKIE;
use http::{HeaderMap, HeaderName, HeaderValue};

use super::{TextMatch, UpstreamEndpoint};

#[derive(Debug)]
pub struct Affinity {
    pub cookie: String,
    /// Appended to the cookie's value. Each attribute starts with a semicolon.
    pub attributes: String,
    /// The cookie is `Secure` even if the request came without TLS.
    pub is_secure: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Canary {
    /// Without a value to match, the header says `always` or `never`, as the cookie does.
    pub header: Option<(HeaderName, Option<TextMatch>)>,
    pub cookie: Option<String>,
    /// An affinity cookie keeps a client with a pod, and not with the canary or away from it.
    pub ignores_affinity: bool,
}

fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a [u8]> {
    let lines = headers.get_all(COOKIE).into_iter();
    let mut pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    pairs.find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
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

impl Affinity {
    pub(super) fn endpoint_id(&self, headers: &HeaderMap) -> Option<u64> {
        u64::from_str_radix(str::from_utf8(cookie(headers, &self.cookie)?).ok()?, 16).ok()
    }

    /// Returns the `Set-Cookie` that brings the client back to this endpoint.
    pub fn pin_to(&self, endpoint: &UpstreamEndpoint, scheme: &str) -> Option<HeaderValue> {
        let secure = if self.is_secure || scheme == "https" { "; Secure" } else { "" };
        format!("{}={:016x}{}{secure}", self.cookie, endpoint.id, self.attributes).parse().ok()
    }
}
