//! Header inspection, and the removal of hop-by-hop headers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, COOKIE, EXPECT, HOST,
    PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRAILER, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue};
use itertools::Itertools;

pub fn is_grpc(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).map(|value| value.as_bytes());
    let rest = kind.and_then(|kind| kind.strip_prefix(b"application/grpc"));
    // gRPC-Web has a hyphen here, and is plain HTTP to a proxy.
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

pub(super) fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

/// Returns all lines of a header as one text, if there are any.
pub(super) fn joined_lines(headers: &HeaderMap, name: &HeaderName, glue: &str) -> Option<String> {
    let lines = headers.get_all(name).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let mut lines = lines.peekable();
    lines.peek().is_some().then(|| lines.join(glue))
}

pub(super) fn cookie<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a [u8]> {
    let lines = headers.get_all(COOKIE).into_iter();
    let mut pairs = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    pairs.find_map(|pair| pair.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// Returns what follows this scheme in the header `Authorization`.
pub(super) fn credentials<'a>(headers: &'a HeaderMap, scheme: &str) -> Option<&'a str> {
    let (given, rest) =
        str::from_utf8(headers.get(AUTHORIZATION)?.as_bytes()).ok()?.split_once(' ')?;
    given.eq_ignore_ascii_case(scheme).then(|| rest.trim())
}

/// Reads the credentials of basic authentication.
pub(super) fn name_and_password(headers: &HeaderMap) -> Option<(Vec<u8>, Vec<u8>)> {
    let mut name = STANDARD_PAD_INDIFFERENT.decode(credentials(headers, "Basic")?).ok()?;
    let password = name.split_off(name.iter().position(|byte| *byte == b':')? + 1);
    name.pop();
    Some((name, password))
}

/// Tells whether a header steers the connection or the framing, so that only the proxy may set it.
pub fn is_control_header(name: &HeaderName) -> bool {
    is_hop_by_hop(name)
        || matches!(*name, CONTENT_LENGTH | EXPECT | HOST | TRAILER)
        || matches!(name.as_str(), "http2-settings" | "authority")
}

/// Removes each header for which `is_unwanted` holds.
pub(super) fn remove_if(headers: &mut HeaderMap, is_unwanted: impl Fn(&HeaderName) -> bool) {
    for name in Vec::from_iter(headers.keys().filter(|name| is_unwanted(name)).cloned()) {
        headers.remove(name);
    }
}

/// Tells whether two names are one to CGI, WSGI and PHP, as `X_Real_IP` and `X-Real-IP` are.
pub(super) fn is_same_variable(one: &str, other: &str) -> bool {
    let plain = |byte: u8| if byte.is_ascii_alphanumeric() { byte } else { b'-' };
    one.len() == other.len() && one.bytes().map(plain).eq(other.bytes().map(plain))
}

/// Tells whether a value of `Upgrade` is passed on. `h2c` and TLS are not, because a client could
/// then send the backend requests that no rule has seen.
pub fn may_switch_protocols(upgrade: &[u8]) -> bool {
    let mut protocols = upgrade.split(|byte| *byte == b',').map(<[u8]>::trim_ascii);
    !protocols.any(|protocol| {
        let name = protocol.split(|byte| *byte == b'/').next().unwrap_or_default();
        name.eq_ignore_ascii_case(b"h2c") || name.eq_ignore_ascii_case(b"tls")
    })
}

/// Returns the protocol that a message asks to switch to.
pub fn upgrade_of(headers: &HeaderMap) -> Option<HeaderValue> {
    let protocol = headers.get(UPGRADE)?;
    let is_asked = tokens(headers, &CONNECTION).any(|token| token.eq_ignore_ascii_case("upgrade"));
    (is_asked && may_switch_protocols(protocol.as_bytes())).then(|| protocol.clone())
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        *name,
        CONNECTION | TE | TRANSFER_ENCODING | UPGRADE | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION
    ) || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// Removes hop-by-hop headers. Restores `TE: trailers`, which gRPC needs, and `upgrade`.
pub fn strip_hop_by_hop(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    let takes_trailers = tokens(headers, &TE).any(|token| token.eq_ignore_ascii_case("trailers"));
    // `Connection` usually lists only `keep-alive`, which is removed below anyway.
    let named =
        tokens(headers, &CONNECTION).filter(|token| !token.eq_ignore_ascii_case("keep-alive"));
    for name in named.filter_map(|token| token.parse().ok()).collect::<Vec<HeaderName>>() {
        headers.remove(name);
    }
    while let Some(name) = headers.keys().find(|name| is_hop_by_hop(name)).cloned() {
        headers.remove(name);
    }
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if let Some(protocol) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, protocol);
    }
}
