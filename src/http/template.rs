//! A URL, a path or a header's value with parts of the request in it, written with nginx's variables.

use std::borrow::Cow;
use std::cell::LazyCell;

use http::header::COOKIE;
use http::uri::Authority;
use http::{HeaderMap, HeaderName, StatusCode};
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use super::headers::{cookie, joined_lines, name_and_password};
use super::{PathMatch, Reply, RequestContext, path};
use crate::model::text::shorten;

/// A part of the path must not add parameters to a query.
const ESCAPED_IN_QUERY: &AsciiSet = &path::ESCAPED.add(b'&').add(b'+');
/// All but RFC 3986's unreserved characters.
pub(super) const ESCAPED_AS_ARGUMENT: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// Variables that are defined by others could otherwise grow without bound.
const MOST_PARTS: usize = 128;
pub(super) static REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    /// A group of the pattern that the path has matched.
    Capture(usize),
    Scheme,
    Method,
    /// The host that the client has asked for, without and with any port.
    Host,
    HostAndPort,
    /// `:PORT`, or nothing for the default port of the request's scheme.
    FixedPort(u16),
    /// Like `FixedPort`, with the port that the client dialled.
    DialledPort,
    /// Like `DialledPort`, but a port in the Host header wins, because a portmap is visible only there.
    Port,
    /// The number of that port.
    PortNumber,
    Path,
    /// The path, with this text in place of the prefix that it has matched.
    PathWithPrefix(String),
    Query,
    /// A question mark, if there is a query.
    QueryMark,
    /// The path and the query as the client sent them.
    RequestUri,
    EscapedRequestUri,
    ClientAddress,
    ClientPort,
    /// The name in the credentials of basic authentication.
    User,
    /// The seconds since the epoch, to the millisecond.
    Time,
    EscapedCertificate,
    /// The client's `X-Forwarded-For`, with its address added.
    ForwardedFor,
    RequestId,
    Header(String),
    Cookie(String),
    Argument(String),
    /// A header of the response that is being edited.
    ResponseHeader(String),
    /// A header of the authentication service's response.
    AuthHeader(String),
    /// A header that describes the client's certificate.
    CertificateHeader(&'static str),
    Namespace,
    RouteName,
    ServiceName,
    ServicePort,
}

/// What a template may refer to beside the request.
#[derive(Clone, Copy, Default)]
pub(super) struct Scope<'a> {
    /// These stand in for the groups of the rule's own pattern.
    pub captures: Option<&'a [&'a [u8]]>,
    /// The captures are from a URL that has not been decoded, and so are used as they are.
    pub is_escaped: bool,
    pub response: Option<&'a HeaderMap>,
}

fn variable(written: &str) -> Result<Part, String> {
    let name = written.to_ascii_lowercase();
    let after = |prefix: &str| name.strip_prefix(prefix).map(str::to_owned);
    Ok(match name.as_str() {
        "scheme" | "pass_access_scheme" => Part::Scheme,
        "request_method" => Part::Method,
        "host" | "server_name" => Part::Host,
        "http_host" | "best_http_host" => Part::HostAndPort,
        "server_port" | "pass_port" | "pass_server_port" => Part::PortNumber,
        "uri" => Part::Path,
        "args" | "query_string" => Part::Query,
        "is_args" => Part::QueryMark,
        "request_uri" => Part::RequestUri,
        "escaped_request_uri" => Part::EscapedRequestUri,
        "remote_addr" | "binary_remote_addr" | "the_real_ip" => Part::ClientAddress,
        "proxy_add_x_forwarded_for" => Part::ForwardedFor,
        "remote_port" => Part::ClientPort,
        "remote_user" => Part::User,
        "msec" => Part::Time,
        "ssl_client_escaped_cert" => Part::EscapedCertificate,
        "req_id" | "request_id" => Part::RequestId,
        "ssl_client_verify" => Part::CertificateHeader("ssl-client-verify"),
        "ssl_client_s_dn" => Part::CertificateHeader("ssl-client-subject-dn"),
        "ssl_client_i_dn" => Part::CertificateHeader("ssl-client-issuer-dn"),
        "namespace" => Part::Namespace,
        "ingress_name" => Part::RouteName,
        "service_name" => Part::ServiceName,
        "service_port" => Part::ServicePort,
        _ if let Ok(number @ 1..=9) = name.parse() => Part::Capture(number),
        _ if let Some(header) = after("http_") => Part::Header(header),
        _ if let Some(header) = after("upstream_http_").or(after("sent_http_")) => {
            Part::ResponseHeader(header)
        }
        _ if name.starts_with("cookie_") => Part::Cookie(written["cookie_".len()..].to_owned()),
        _ if let Some(argument) = after("arg_") => Part::Argument(argument),
        _ => return Err(format!("kindlb has no variable ${}", shorten(written, 40))),
    })
}

impl Part {
    pub fn text(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    /// Returns `:PORT`, or nothing for the scheme's default port.
    pub fn port_suffix(scheme: &str, port: u16) -> String {
        let default_port = if scheme == "https" { 443 } else { 80 };
        if port == default_port { String::new() } else { format!(":{port}") }
    }
}

impl Template {
    pub fn parse_url(text: &str) -> Result<Self, String> {
        let is_allowed =
            |character: char| character.is_ascii_graphic() && !"\"<>`\\".contains(character);
        if !text.chars().all(is_allowed) {
            return Err("it has a character that a URL cannot have; write that with %".to_owned());
        }
        Self::parse(text, &[])
    }

    /// `defined` has further variables, by their names in lower case.
    pub fn parse(text: &str, defined: &[(String, Self)]) -> Result<Self, String> {
        let mut pieces = text.split('$');
        let mut parts = vec![Part::text(pieces.next().unwrap_or_default())];
        for piece in pieces {
            let (name, rest) = if let Some(braced) = piece.strip_prefix('{') {
                braced.split_once('}').ok_or("it has a ${ without a }")?
            } else if piece.starts_with(|first: char| first.is_ascii_digit()) {
                piece.split_at(1)
            } else {
                let is_after_name =
                    |character: char| !character.is_ascii_alphanumeric() && character != '_';
                piece.split_at(piece.find(is_after_name).unwrap_or(piece.len()))
            };
            match defined.iter().rfind(|(own, _)| own.eq_ignore_ascii_case(name)) {
                Some((_, value)) => parts.extend(value.0.iter().cloned()),
                None => parts.push(variable(name)?),
            }
            parts.push(Part::text(rest));
            if parts.len() > MOST_PARTS {
                return Err(format!("it has more than the limit of {} variables", MOST_PARTS / 2));
            }
        }
        parts.retain(|part| *part != Part::text(""));
        Ok(Self(parts))
    }

    /// Tells whether the template is an absolute URL.
    pub fn has_scheme(&self) -> bool {
        match self.0.first() {
            Some(Part::Scheme) => true,
            Some(Part::Text(start)) => {
                let start = start.to_ascii_lowercase();
                start.starts_with("http://") || start.starts_with("https://")
            }
            _ => false,
        }
    }

    pub(super) fn fill(&self, request: &RequestContext<'_>) -> String {
        self.fill_in(Scope::default(), request)
    }

    /// Answers with a redirect to this location, which may be only a path.
    pub(super) fn redirect(&self, status: StatusCode, request: &RequestContext<'_>) -> Reply {
        Reply::redirect(status, &absolute(self.fill(request), request))
    }

    pub(super) fn fill_in(&self, scope: Scope<'_>, request: &RequestContext<'_>) -> String {
        // Most templates have no capture, and the others match the pattern only once.
        let decoded = LazyCell::new(|| path::decode(&request.head.target.path).ok());
        let captures = LazyCell::new(|| match request.path_match {
            PathMatch::Pattern(pattern) => pattern.captures(&decoded.as_ref()?.bytes).ok()?,
            _ => None,
        });
        let mut text = String::new();
        for part in &self.0 {
            let Part::Capture(number) = part else {
                text += &part.value(scope, request).unwrap_or_default();
                continue;
            };
            let escaped = if text.contains('?') { ESCAPED_IN_QUERY } else { path::ESCAPED };
            let groups = scope.captures.or_else(|| captures.as_deref());
            match groups.and_then(|groups| groups.get(*number)) {
                Some(group) if scope.is_escaped => text += &String::from_utf8_lossy(group),
                Some(group) => text.extend(percent_encode(group, escaped)),
                None => {}
            }
        }
        text
    }
}

impl Part {
    /// Returns `None` for what the request lacks.
    fn value<'a>(
        &'a self,
        scope: Scope<'a>,
        request: &'a RequestContext<'_>,
    ) -> Option<Cow<'a, str>> {
        let RequestContext { connection, head, notes, .. } = request;
        let query = head.target.query.as_deref();
        let object = || request.route.split_once(' ')?.1.split_once('/');
        Some(match self {
            Self::Text(fixed) => fixed.into(),
            Self::Capture(_) => return None,
            Self::Scheme => connection.scheme.into(),
            Self::Method => head.method.as_str().into(),
            Self::Host => {
                let sent = Authority::try_from(head.host.as_bytes()).ok()?;
                sent.host().trim_end_matches('.').to_ascii_lowercase().into()
            }
            Self::HostAndPort => head.host.to_str().ok()?.into(),
            Self::FixedPort(port) => Self::port_suffix(connection.scheme, *port).into(),
            Self::DialledPort => {
                Self::port_suffix(connection.scheme, connection.dialled_port()).into()
            }
            Self::Port => Self::port_suffix(connection.scheme, request.requested_port()).into(),
            Self::PortNumber => request.requested_port().to_string().into(),
            Self::Path => (&head.target.path).into(),
            Self::PathWithPrefix(new) => with_prefix(request, new).into(),
            Self::Query => query?.into(),
            Self::QueryMark => query.map(|_| "?")?.into(),
            Self::RequestUri => head.request_uri().into(),
            Self::EscapedRequestUri => {
                percent_encode(head.request_uri().as_bytes(), ESCAPED_AS_ARGUMENT).into()
            }
            Self::ClientAddress => connection.address_text.to_str().ok()?.into(),
            Self::ClientPort => connection.client_port.to_string().into(),
            Self::User => {
                String::from_utf8(name_and_password(request.client_headers())?.0).ok()?.into()
            }
            Self::Time => format!("{:.3}", request.transport.since_epoch().as_secs_f64()).into(),
            Self::EscapedCertificate => {
                percent_encode(connection.certificate.as_ref()?.pem.as_bytes(), ESCAPED_AS_ARGUMENT)
                    .into()
            }
            Self::ForwardedFor => {
                let claimed = header(request.client_headers(), "x_forwarded_for");
                claimed.into_iter().chain([connection.address.to_string()]).join(", ").into()
            }
            Self::RequestId => head.headers.get(&REQUEST_ID)?.to_str().ok()?.into(),
            Self::Header(name) => header(request.client_headers(), name)?.into(),
            Self::Cookie(name) => String::from_utf8_lossy(cookie(request.client_headers(), name)?),
            Self::Argument(name) => {
                let mut arguments = query?.split('&').filter_map(|pair| pair.split_once('='));
                arguments.find(|(key, _)| key.eq_ignore_ascii_case(name))?.1.into()
            }
            Self::ResponseHeader(name) => header(scope.response?, name)?.into(),
            Self::AuthHeader(name) => {
                let headers = &notes.as_ref()?.auth_headers;
                header(headers, name)
                    .or_else(|| Some(headers.get(name)?.to_str().ok()?.to_owned()))?
                    .into()
            }
            Self::CertificateHeader(name) => {
                header(&notes.as_ref()?.certificate_headers, name)?.into()
            }
            Self::Namespace => object()?.0.into(),
            Self::RouteName => object()?.1.into(),
            Self::ServiceName => request.upstream?.service_and_port().0.into(),
            Self::ServicePort => request.upstream?.service_and_port().1.into(),
        })
    }
}

/// Returns all lines of the header that a variable stands for. A name with anything but letters,
/// digits and hyphens counts for none, as in nginx, or a client could slip in a second value.
fn header(headers: &HeaderMap, variable: &str) -> Option<String> {
    let name: HeaderName = variable.replace('_', "-").parse().ok()?;
    joined_lines(headers, &name, if name == COOKIE { "; " } else { ", " })
}

fn with_prefix(request: &RequestContext<'_>, new: &str) -> String {
    let path = &request.head.target.path;
    let rest = match request.path_match {
        PathMatch::Prefix(prefix) => path.strip_prefix(prefix).unwrap_or(path),
        _ => path,
    };
    let edited = format!("{}{rest}", new.trim_end_matches('/'));
    if edited.starts_with('/') { edited } else { format!("/{edited}") }
}

/// Puts the request's own origin before a location that is only a path, as nginx does. A browser
/// would take the path `//host` for another site.
pub(super) fn absolute(location: String, request: &RequestContext<'_>) -> String {
    if !location.starts_with('/') {
        return location;
    }
    let host = request.head.host.to_str().unwrap_or_default();
    format!("{}://{host}{location}", request.connection.scheme)
}
