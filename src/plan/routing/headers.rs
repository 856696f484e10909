//! The headers that a proxy must take out of a message, and those that it adds.

use http::header::{
    CONNECTION, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION, TE, TRANSFER_ENCODING, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue};

static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let lines = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    lines.flat_map(|line| line.split(',')).map(str::trim)
}

/// Returns the protocol that a message asks to switch to. `h2c` does not count, because a client
/// could then send the backend requests that no rule has seen.
pub fn upgrade_of(headers: &HeaderMap) -> Option<HeaderValue> {
    let protocol = headers.get(UPGRADE)?;
    let is_asked = tokens(headers, &CONNECTION).any(|it| it.eq_ignore_ascii_case("upgrade"));
    let is_h2c = tokens(headers, &UPGRADE).any(|it| it.eq_ignore_ascii_case("h2c"));
    (is_asked && !is_h2c).then(|| protocol.clone())
}

fn is_hop_by_hop(name: &HeaderName) -> bool {
    matches!(
        *name,
        CONNECTION | TE | TRANSFER_ENCODING | UPGRADE | PROXY_AUTHENTICATE | PROXY_AUTHORIZATION
    ) || matches!(name.as_str(), "keep-alive" | "proxy-connection")
}

/// Removes what concerns one connection only. `TE: trailers`, which gRPC needs, and `upgrade` are put back.
pub fn strip_hop_by_hop(headers: &mut HeaderMap, upgrade: Option<HeaderValue>) {
    let takes_trailers = tokens(headers, &TE).any(|it| it.eq_ignore_ascii_case("trailers"));
    // Most messages have nothing else there, and that header is removed in any case.
    let named = tokens(headers, &CONNECTION).filter(|it| !it.eq_ignore_ascii_case("keep-alive"));
    for name in named.filter_map(|it| it.parse().ok()).collect::<Vec<HeaderName>>() {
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

/// Tells the backend whom the request is from, and how it came. A client can add to the list of
/// addresses, and can forge nothing else.
pub fn add_forwarded(
    headers: &mut HeaderMap,
    client: &HeaderValue,
    scheme: &'static str,
    host: HeaderValue,
) {
    let mut chain = Vec::from_iter(tokens(headers, &FORWARDED_FOR));
    let longer = (!chain.is_empty()).then(|| {
        chain.extend(client.to_str());
        chain.join(", ").parse().ok()
    });
    headers.insert(&FORWARDED_FOR, longer.flatten().unwrap_or_else(|| client.clone()));
    headers.insert(&FORWARDED_PROTO, HeaderValue::from_static(scheme));
    headers.insert(&FORWARDED_HOST, host);
}
