//! The proxy's route tables, and every decision about a request. The proxy only carries them out.

mod cors;
mod filters;
mod headers;
mod hosts;
mod matching;
mod nginx;
mod path;
mod retry;
mod stickiness;
mod table;
mod template;

pub use self::cors::Cors;
pub use self::filters::{Arrival, Filter, HeaderEdits, PathEdit, Redirect, Reply};
pub use self::headers::{add_forwarded, strip_hop_by_hop, upgrade_of};
pub use self::hosts::{HostMap, Hostname};
pub use self::matching::{Entry, Match, PathIndex, PathMatch, TextMatch};
pub use self::nginx::{ClientRanges, NginxCors, NginxFilter};
pub use self::path::normalise;
pub use self::retry::{Attempts, Outcome};
pub use self::stickiness::{Affinity, Canary, Choice};
pub use self::table::*;
pub use self::template::Template;

use std::borrow::Cow;
use std::sync::Arc;

use http::header::{CONTENT_TYPE, HOST, HeaderMap, HeaderValue, TRANSFER_ENCODING};
use http::request::Parts;
use http::uri::Authority;
use http::{Method, StatusCode, Version};

use crate::model::OwnerKind;

/// An answer that the proxy gives itself. Its cause is the body.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Refusal {
    pub status: StatusCode,
    pub cause: String,
}

impl Refusal {
    pub fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self { status, cause: cause.into() }
    }

    /// Returns the code by which a gRPC client is told the same.
    pub fn grpc_status(&self) -> u8 {
        const DEADLINE_EXCEEDED: u8 = 4;
        const PERMISSION_DENIED: u8 = 7;
        const RESOURCE_EXHAUSTED: u8 = 8;
        const UNIMPLEMENTED: u8 = 12;
        const UNAVAILABLE: u8 = 14;
        match self.status {
            StatusCode::FORBIDDEN => PERMISSION_DENIED,
            StatusCode::PAYLOAD_TOO_LARGE => RESOURCE_EXHAUSTED,
            StatusCode::NOT_FOUND => UNIMPLEMENTED,
            StatusCode::GATEWAY_TIMEOUT => DEADLINE_EXCEEDED,
            _ => UNAVAILABLE,
        }
    }
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    let kind = headers.get(CONTENT_TYPE).map(|value| value.as_bytes());
    let rest = kind.and_then(|kind| kind.strip_prefix(b"application/grpc"));
    // gRPC-Web has a hyphen here, and is plain HTTP to a proxy.
    rest.is_some_and(|rest| matches!(rest.first(), None | Some(b'+' | b';')))
}

/// What a request asks for, in the form in which it is both matched and forwarded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub authority: Authority,
    pub path: String,
    pub query: Option<String>,
}

impl Target {
    /// Refuses a request that a backend could read in another way than the proxy does.
    pub fn of(request: &Parts) -> Result<Self, Refusal> {
        let bad = |cause: &str| Refusal::new(StatusCode::BAD_REQUEST, cause);
        if request.method == Method::CONNECT {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not served"));
        }
        let mut codings = request.headers.get_all(TRANSFER_ENCODING).iter();
        if codings.next().is_some_and(|it| !it.as_bytes().eq_ignore_ascii_case(b"chunked"))
            || codings.next().is_some()
        {
            return Err(bad("the only Transfer-Encoding that is served is chunked"));
        }
        let mut hosts = request.headers.get_all(HOST).iter();
        let authority = match (request.uri.authority(), hosts.next(), hosts.next()) {
            (.., Some(_)) => return Err(bad("the request has more than one Host")),
            (Some(authority), ..) => authority.clone(),
            (None, Some(host), _) => {
                host.as_bytes().try_into().map_err(|_| bad("the Host is no host"))?
            }
            // Health checks still use HTTP/1.0, which needs no Host.
            (None, None, _) if request.version == Version::HTTP_10 => {
                Authority::from_static("localhost")
            }
            (None, None, _) => return Err(bad("the request has no Host")),
        };
        if authority.as_str().contains('@') {
            return Err(bad("the Host has a user name in it"));
        }
        let path = normalise(request.uri.path()).map_err(bad)?;
        Ok(Self { authority, path, query: request.uri.query().map(str::to_owned) })
    }

    pub fn path_and_query(&self) -> String {
        match &self.query {
            Some(query) => format!("{}?{query}", self.path),
            None => self.path.clone(),
        }
    }

    /// Returns the host as hostnames are written: in lower case, and without a port or a final dot.
    pub fn host(&self) -> Cow<'_, str> {
        let host = self.authority.host().trim_end_matches('.');
        if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
            host.to_ascii_lowercase().into()
        } else {
            host.into()
        }
    }

    /// Returns the authority as a header's value. `known` is taken if it says the same.
    pub fn host_header(&self, known: Option<&HeaderValue>) -> HeaderValue {
        let text = self.authority.as_str();
        let new = || HeaderValue::from_str(text).expect("an authority has only visible ASCII");
        known.filter(|it| *it == text).cloned().unwrap_or_else(new)
    }
}

/// How a client has connected.
#[derive(Clone, Copy, Debug)]
pub enum Security<'a> {
    Plain,
    /// `client_check` is that of the listener which `server_name` chose at the handshake.
    Tls {
        server_name: &'a str,
        client_check: u64,
    },
}

impl ListenerTable {
    fn has(&self, routes: &Arc<HostMap<PathIndex>>) -> bool {
        matches!(&self.handling, Handling::Https(_, own) if Arc::ptr_eq(own, routes))
    }
}

impl PortTable {
    /// Returns the listener for a host or a server name. Only the most specific one is ever asked.
    pub fn listener(&self, host: &str) -> Option<&ListenerTable> {
        self.listeners.matching(host).next()
    }

    /// Finds the rule for a request.
    pub fn route(
        &self,
        security: Security<'_>,
        request: &Parts,
        target: &Target,
    ) -> Result<&Arc<Entry>, Refusal> {
        let (gateway, host) = (&self.port.owner.object, target.host());
        let not_found = |cause| Refusal::new(StatusCode::NOT_FOUND, cause);
        let listener = self.listener(&host).ok_or_else(|| {
            not_found(format!(
                "no listener of the Gateway {gateway} on port {} is for the host {host}",
                self.port.number
            ))
        })?;
        let misdirected = || {
            let cause = format!("this connection was not made for the host {host}; open another");
            Refusal::new(StatusCode::MISDIRECTED_REQUEST, cause)
        };
        let routes = match (&listener.handling, security) {
            (Handling::Http(routes), Security::Plain) => routes,
            (Handling::Https(tls, routes), Security::Tls { server_name, client_check })
                if self.listener(server_name).is_some_and(|it| it.has(routes))
                    && tls.client_check == client_check =>
            {
                routes
            }
            (Handling::Broken(cause), Security::Plain) => {
                return Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, cause));
            }
            _ => return Err(misdirected()),
        };
        let find =
            |target: &Target| routes.matching(&host).find_map(|paths| paths.find(request, target));
        let found = find(target);
        // ingress-nginx would take `//admin` for `/admin`, and its guards were written with that in mind.
        if self.port.owner.kind == OwnerKind::Ingress
            && let Some(path) = path::flatten(&target.path)
        {
            let flat = Target { path, ..target.clone() };
            let other = find(&flat).map(|it| &it.rule).filter(|it| it.is_guarded());
            if let Some(rule) =
                other.filter(|it| found.is_none_or(|found| found.rule.route != it.route))
            {
                return Err(rule.refusal(
                    StatusCode::BAD_REQUEST,
                    "the path is another spelling of one that it guards",
                ));
            }
        }
        found.ok_or_else(|| {
            let holder = match self.port.owner.kind {
                OwnerKind::Ingress => {
                    format!("an Ingress in the cluster {}", self.port.owner.cluster)
                }
                _ => format!("a route on the listener {} of the Gateway {gateway}", listener.name),
            };
            not_found(format!(
                "no rule of {holder} matches {} {host}{}",
                request.method, target.path
            ))
        })
    }
}
