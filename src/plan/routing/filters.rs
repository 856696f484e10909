//! What filters do to a request and to its response.

use std::net::IpAddr;
use std::sync::Arc;

use http::header::{HOST, LOCATION};
use http::uri::Authority;
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};

use super::{ClientRanges, Cors, NginxFilter, Refusal, Rule, Target, Upstream};

/// How a request has come, and what it has matched.
pub struct Arrival<'a> {
    pub client: IpAddr,
    /// This is the same address, written once for all of a connection's requests.
    pub client_text: &'a HeaderValue,
    pub scheme: &'static str,
    /// This is the listener's.
    pub port: u16,
    pub method: &'a Method,
    /// The part of the path that the rule has matched.
    pub prefix: &'a str,
}

/// The answer of a filter that takes the backend's place.
#[derive(Debug)]
pub enum Reply {
    Empty(StatusCode, HeaderMap),
    Refusal(Refusal),
}

impl Reply {
    pub(super) fn redirect(status: StatusCode, location: &str) -> Self {
        Self::Empty(status, location.parse().ok().map(|it| (LOCATION, it)).into_iter().collect())
    }
}

#[derive(Debug)]
pub enum Filter {
    RequestHeaders(HeaderEdits),
    ResponseHeaders(HeaderEdits),
    Redirect(Redirect),
    Rewrite {
        host: Option<Authority>,
        path: Option<PathEdit>,
    },
    /// It gets a copy of `share` in `total` of the requests.
    Mirror {
        upstream: Arc<Upstream>,
        share: u32,
        total: u32,
    },
    Cors(Cors),
    Nginx(Arc<NginxFilter>),
}

impl Filter {
    pub fn edit_request(
        &self,
        arrival: &Arrival<'_>,
        target: &mut Target,
        headers: &mut HeaderMap,
    ) -> Result<(), Reply> {
        match self {
            Self::RequestHeaders(edits) => {
                edits.apply(headers);
                // The target has the host until the request leaves, so one that is here was just set.
                if let Some(host) =
                    headers.remove(HOST).and_then(|it| it.as_bytes().try_into().ok())
                {
                    target.authority = host;
                }
            }
            Self::Rewrite { host, path } => {
                if let Some(host) = host {
                    target.authority = host.clone();
                }
                if let Some(edit) = path {
                    target.path = edit.apply(arrival.prefix, &target.path);
                }
            }
            Self::Redirect(redirect) => {
                return Err(Reply::redirect(redirect.status, &redirect.location(arrival, target)));
            }
            Self::Cors(cors) => {
                if let Some(answer) = cors.preflight(arrival.method, headers) {
                    return Err(Reply::Empty(StatusCode::NO_CONTENT, answer));
                }
            }
            Self::Nginx(filter) => filter.edit_request(arrival, target, headers)?,
            Self::ResponseHeaders(_) | Self::Mirror { .. } => {}
        }
        Ok(())
    }

    /// Tells whether no request gets past it to a backend.
    pub fn always_redirects(&self) -> bool {
        match self {
            Self::Nginx(filter) => matches!(**filter, NginxFilter::Redirect(..)),
            other => matches!(other, Self::Redirect(_)),
        }
    }

    /// `origin` is the request's header of that name.
    pub fn edit_response(&self, origin: Option<&HeaderValue>, headers: &mut HeaderMap) {
        match self {
            Self::ResponseHeaders(edits) => edits.apply(headers),
            Self::Cors(cors) => cors.edit_response(origin, headers),
            Self::Nginx(filter) => filter.edit_response(origin, headers),
            Self::RequestHeaders(_)
            | Self::Redirect(_)
            | Self::Rewrite { .. }
            | Self::Mirror { .. } => {}
        }
    }
}

impl Rule {
    fn client_ranges(&self) -> Option<&ClientRanges> {
        self.filters.iter().find_map(|filter| match filter {
            Filter::Nginx(filter) => {
                if let NginxFilter::Clients(ranges) = &**filter {
                    Some(ranges)
                } else {
                    None
                }
            }
            _ => None,
        })
    }

    /// Tells whether it keeps out some clients, or all.
    pub fn is_guarded(&self) -> bool {
        self.fault.is_some() || self.client_ranges().is_some()
    }

    /// Applies the one filter that needs no request, to a connection whose TLS is passed through.
    pub fn check_client(&self, client: IpAddr) -> Result<(), Refusal> {
        let checked = self.client_ranges().map_or(Ok(()), |ranges| ranges.check(client));
        checked.map_err(|it| self.refusal(it.status, &it.cause))
    }
}

#[derive(Debug, Default)]
pub struct HeaderEdits {
    pub remove: Vec<HeaderName>,
    pub set: Vec<(HeaderName, HeaderValue)>,
    pub add: Vec<(HeaderName, HeaderValue)>,
}

impl HeaderEdits {
    fn apply(&self, headers: &mut HeaderMap) {
        for name in &self.remove {
            headers.remove(name);
        }
        for (name, value) in &self.set {
            headers.insert(name, value.clone());
        }
        for (name, value) in &self.add {
            headers.append(name, value.clone());
        }
    }
}

#[derive(Debug)]
pub enum PathEdit {
    Whole(String),
    Prefix(String),
}

impl PathEdit {
    fn apply(&self, prefix: &str, path: &str) -> String {
        let edited = match self {
            Self::Whole(whole) => whole.clone(),
            Self::Prefix(new) => {
                format!(
                    "{}{}",
                    new.trim_end_matches('/'),
                    path.strip_prefix(prefix).unwrap_or(path)
                )
            }
        };
        if edited.starts_with('/') { edited } else { format!("/{edited}") }
    }
}

#[derive(Debug)]
pub struct Redirect {
    pub status: StatusCode,
    pub scheme: Option<String>,
    pub host: Option<Authority>,
    pub port: Option<u16>,
    pub path: Option<PathEdit>,
}

impl Redirect {
    fn location(&self, arrival: &Arrival<'_>, target: &Target) -> String {
        let Arrival { scheme, port, prefix, .. } = *arrival;
        let usual_port = |scheme: &str| if scheme == "https" { 443 } else { 80 };
        // A client that came through a host port or a portmap cannot reach the listener's own port.
        let port_in_use =
            target.authority.port_u16().filter(|_| self.host.is_none()).unwrap_or(port);
        let port = self.port.or(self.scheme.as_deref().map(usual_port)).unwrap_or(port_in_use);
        let scheme = self.scheme.as_deref().unwrap_or(scheme);
        let port = if port == usual_port(scheme) { String::new() } else { format!(":{port}") };
        let host = self.host.as_ref().unwrap_or(&target.authority).host();
        let mut edited = target.clone();
        if let Some(edit) = &self.path {
            edited.path = edit.apply(prefix, &target.path);
        }
        format!("{scheme}://{host}{port}{}", edited.path_and_query())
    }
}
