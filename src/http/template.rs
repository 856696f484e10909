//! A URL or a path with parts of the request in it, written with nginx's variables.

use std::cell::LazyCell;

use percent_encoding::{AsciiSet, percent_encode};

use super::{PathMatch, RequestContext, path};

/// A part of the path must not add parameters to a query.
const ESCAPED_IN_QUERY: &AsciiSet = &path::ESCAPED.add(b'&').add(b'+');

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template(pub Vec<Part>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Text(String),
    /// A group of the pattern that the path has matched.
    Capture(usize),
    Scheme,
    Host,
    HostAndPort,
    /// `:PORT`, or nothing for the default port of the request's scheme.
    FixedPort(u16),
    /// Like `FixedPort`, with the port that the client dialled.
    DialledPort,
    /// Like `DialledPort`, but a port in the Host header wins, because a portmap is visible only there.
    Port,
    /// A colon and the host port `https`, for a client that has come by the host port `http`.
    HostPortOfHttps {
        http: u16,
        https: u16,
    },
    Path,
    /// The path, with this text in place of the prefix that it has matched.
    PathWithPrefix(String),
    Query,
    /// A question mark, if there is a query.
    QueryMark,
}

fn variable(name: &str) -> Result<Vec<Part>, String> {
    Ok(vec![match name.to_ascii_lowercase().as_str() {
        "request_uri" => return Ok(Template::REQUEST_URI.into()),
        "scheme" => Part::Scheme,
        "host" => Part::Host,
        "http_host" | "best_http_host" => Part::HostAndPort,
        "uri" => Part::Path,
        "args" | "query_string" => Part::Query,
        "is_args" => Part::QueryMark,
        _ => match name.parse() {
            Ok(number @ 1..=9) => Part::Capture(number),
            _ => return Err(format!("kindlb has no variable ${name}")),
        },
    }])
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
    pub const REQUEST_URI: [Part; 3] = [Part::Path, Part::QueryMark, Part::Query];

    pub fn parse(text: &str) -> Result<Self, String> {
        if !text
            .chars()
            .all(|character| character.is_ascii_graphic() && !"\"<>`\\".contains(character))
        {
            return Err("it has a character that a URL cannot have; write that with %".to_owned());
        }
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
            parts.extend(variable(name)?);
            parts.push(Part::text(rest));
        }
        Ok(Self(parts))
    }

    /// Returns the URL of the same path and query, at the origin that these parts make.
    pub fn same_request_at(origin: impl IntoIterator<Item = Part>) -> Self {
        Self(origin.into_iter().chain(Self::REQUEST_URI).collect())
    }

    /// Tells whether the template is an absolute URL.
    pub fn has_scheme(&self) -> bool {
        match &self.0[..] {
            [Part::Text(start), Part::Scheme, ..] if start.is_empty() => true,
            [Part::Text(start), ..] => {
                let start = start.to_ascii_lowercase();
                start.starts_with("http://") || start.starts_with("https://")
            }
            _ => false,
        }
    }

    pub(super) fn fill(&self, request: &RequestContext<'_>) -> String {
        let (connection, target) = (request.connection, &request.head.target);
        // Most templates have no capture, and the others match the pattern only once.
        let decoded = LazyCell::new(|| path::decode(request.head.uri.path()).ok());
        let captures = LazyCell::new(|| match request.path_match {
            PathMatch::Pattern(pattern) => pattern.captures(&decoded.as_ref()?.bytes),
            _ => None,
        });
        let mut text = String::new();
        for part in &self.0 {
            match part {
                Part::Text(fixed) => text += fixed,
                Part::Capture(number) => {
                    let escaped = if text.contains('?') { ESCAPED_IN_QUERY } else { path::ESCAPED };
                    if let Some(group) = captures.as_ref().and_then(|groups| groups.get(*number)) {
                        text.extend(percent_encode(group.as_bytes(), escaped));
                    }
                }
                Part::Scheme => text += connection.scheme,
                Part::Host => text += &target.host(),
                Part::HostAndPort => text += target.authority.as_str(),
                Part::FixedPort(port) => text += &Part::port_suffix(connection.scheme, *port),
                Part::DialledPort => {
                    text += &Part::port_suffix(connection.scheme, connection.dialled_port());
                }
                Part::Port => {
                    text += &Part::port_suffix(connection.scheme, request.requested_port())
                }
                Part::HostPortOfHttps { http, https } => {
                    // Without a host port, port 80 may simply be the load balancer's own.
                    let is_by_host_port = connection.host_port.is_some() || *http != 80;
                    if is_by_host_port && request.requested_port() == *http {
                        text += &Part::port_suffix("https", *https);
                    }
                }
                Part::Path => text += &target.path,
                Part::PathWithPrefix(new) => text += &with_prefix(request, new),
                Part::Query => text += target.query.as_deref().unwrap_or_default(),
                Part::QueryMark => text.extend(target.query.as_ref().map(|_| '?')),
            }
        }
        text
    }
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
