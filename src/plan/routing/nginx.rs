//! The filters of an Ingress, which behave as ingress-nginx does where Gateway API differs.

use std::net::IpAddr;

use http::header::{ACCESS_CONTROL_ALLOW_ORIGIN, ORIGIN, SERVER, VARY};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use regex::bytes::Regex;

use super::{Arrival, Refusal, Reply, Target, Template, normalise};
use crate::model::Sources;

/// An ACME server fetches its challenge from here, before there is a certificate.
const ACME_CHALLENGES: &str = "/.well-known/acme-challenge/";

static FORWARDED_PORT: HeaderName = HeaderName::from_static("x-forwarded-port");
static REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

#[derive(Clone, Debug)]
pub enum NginxFilter {
    /// Adds the headers that every request and response gets.
    UsualHeaders,
    Clients(ClientRanges),
    /// `host_ports` are the local ports of HTTP and of HTTPS, if both have one.
    ToHttps {
        host_ports: Option<(u16, u16)>,
    },
    Cors(NginxCors),
    Redirect(StatusCode, Template),
    /// Sets `X-Forwarded-Prefix`, with the captures of the pattern if the path is one.
    ForwardedPrefix(Option<Regex>, Template),
    /// The template takes the place of the whole path, with the captures of the pattern.
    Rewrite(Regex, Template),
}

impl NginxFilter {
    pub(super) fn edit_request(
        &self,
        arrival: &Arrival<'_>,
        target: &mut Target,
        headers: &mut HeaderMap,
    ) -> Result<(), Reply> {
        match self {
            Self::UsualHeaders => {
                let port = target.authority.port_u16().unwrap_or(arrival.port);
                headers.insert(&FORWARDED_PORT, port.into());
                headers.insert(&REAL_IP, arrival.client_text.clone());
            }
            Self::Clients(ranges) => ranges.check(arrival.client).map_err(Reply::Refusal)?,
            Self::ToHttps { host_ports } => {
                if arrival.scheme == "http" && !target.path.starts_with(ACME_CHALLENGES) {
                    let came_by_it =
                        |(http, _): &(u16, u16)| *http == target.authority.port_u16().unwrap_or(80);
                    let port = match host_ports.filter(came_by_it) {
                        // A client on port 80 may as well have come to the address itself.
                        None | Some((80, _) | (_, 443)) => String::new(),
                        Some((_, https)) => format!(":{https}"),
                    };
                    let location = format!(
                        "https://{}{port}{}",
                        target.authority.host(),
                        target.path_and_query()
                    );
                    return Err(Reply::redirect(StatusCode::PERMANENT_REDIRECT, &location));
                }
            }
            Self::Cors(cors) => {
                if arrival.method == Method::OPTIONS && cors.allowed(headers.get(ORIGIN)).is_some()
                {
                    return Err(Reply::Empty(StatusCode::NO_CONTENT, HeaderMap::new()));
                }
            }
            Self::Redirect(status, location) => {
                return Err(Reply::redirect(*status, &location.fill(arrival.scheme, target, None)));
            }
            Self::ForwardedPrefix(pattern, template) => {
                let captures = pattern.as_ref().and_then(|it| it.captures(target.path.as_bytes()));
                if let Ok(prefix) = template.fill(arrival.scheme, target, captures.as_ref()).parse()
                {
                    headers.insert("x-forwarded-prefix", prefix);
                }
            }
            Self::Rewrite(pattern, template) => rewrite(pattern, template, arrival.scheme, target)?,
        }
        Ok(())
    }

    pub(super) fn edit_response(&self, origin: Option<&HeaderValue>, headers: &mut HeaderMap) {
        match self {
            Self::UsualHeaders => {
                headers.entry(SERVER).or_insert(HeaderValue::from_static("kindlb"));
            }
            Self::Cors(cors) => {
                if cors.origins.is_some() {
                    headers.append(VARY, HeaderValue::from_static("Origin"));
                }
                if let Some(allowed) = cors.allowed(origin) {
                    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, allowed);
                    headers.extend(cors.headers.clone());
                }
            }
            Self::Clients(_)
            | Self::ToHttps { .. }
            | Self::Redirect(..)
            | Self::ForwardedPrefix(..)
            | Self::Rewrite(..) => {}
        }
    }
}

fn rewrite(
    pattern: &Regex,
    template: &Template,
    scheme: &str,
    target: &mut Target,
) -> Result<(), Reply> {
    let filled = template.fill(scheme, target, pattern.captures(target.path.as_bytes()).as_ref());
    // The request's own query follows that of the template, unless a question mark ends the template.
    let (filled, own) = match filled.strip_suffix('?') {
        Some(filled) => (filled, None),
        None => (filled.as_str(), target.query.take()),
    };
    let (path, query) = match (filled.split_once('?'), own) {
        (Some((path, added)), Some(own)) => (path, Some(format!("{added}&{own}"))),
        (Some((path, added)), None) => (path, Some(added.to_owned())),
        (None, own) => (filled, own),
    };
    target.query = query;
    if template.has_scheme() {
        target.path = path.to_owned();
        return Err(Reply::redirect(StatusCode::FOUND, &target.path_and_query()));
    }
    target.path = if path.starts_with('/') { path.to_owned() } else { format!("/{path}") };
    // A capture can begin in the middle of a segment, and so make `..` out of `/app..`.
    let decoded = target.path.replace("%2F", "/");
    if normalise(&decoded).is_ok_and(|normal| normal.len() == decoded.len()) {
        return Ok(());
    }
    let cause = "the rewritten path would have a dot segment, or a stray escape";
    Err(Reply::Refusal(Refusal::new(StatusCode::BAD_REQUEST, cause)))
}

#[derive(Clone, Debug)]
pub struct ClientRanges {
    pub allowed: Sources,
    pub denied: Sources,
    /// A client at one of these addresses, or on loopback, also counts as each of `gateways`.
    pub own: Vec<IpAddr>,
    pub gateways: Vec<IpAddr>,
}

impl ClientRanges {
    pub(super) fn check(&self, client: IpAddr) -> Result<(), Refusal> {
        let is_own = client.is_loopback() || self.own.contains(&client);
        let is_in = |ranges: &Sources| {
            ranges.admit(client) || (is_own && self.gateways.iter().any(|it| ranges.admit(*it)))
        };
        if is_in(&self.allowed) && !is_in(&self.denied) {
            return Ok(());
        }
        Err(Refusal::new(StatusCode::FORBIDDEN, format!("its source ranges keep out {client}")))
    }
}

#[derive(Clone, Debug)]
pub struct NginxCors {
    /// They are in lower case, and a `*` in one stands for one label. `None` is any origin.
    pub origins: Option<Vec<String>>,
    /// A response to an allowed origin gets all of these.
    pub headers: HeaderMap,
}

impl NginxCors {
    /// Returns the value for `Access-Control-Allow-Origin`. For any origin that is `*`, with
    /// which a browser sends no credentials.
    fn allowed(&self, origin: Option<&HeaderValue>) -> Option<HeaderValue> {
        let Some(origins) = &self.origins else { return Some(HeaderValue::from_static("*")) };
        let given = origin?.to_str().ok()?.to_ascii_lowercase();
        let is_label = |it: &str| {
            !it.is_empty() && it.chars().all(|it| it.is_ascii_alphanumeric() || it == '-')
        };
        let covers = |allowed: &String| match allowed.split_once('*') {
            Some((start, end)) => {
                given.strip_prefix(start).and_then(|it| it.strip_suffix(end)).is_some_and(is_label)
            }
            None => *allowed == given,
        };
        origin.filter(|_| origins.iter().any(covers)).cloned()
    }
}
