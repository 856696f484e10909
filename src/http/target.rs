//! The request target, and the checks that come before any rule.

use std::borrow::Cow;

use http::header::{AUTHORIZATION, HOST, HeaderValue};
use http::request::Parts;
use http::uri::Authority;
use http::{Method, StatusCode, Version};

use super::{Refusal, path};

/// How a route table reads requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Syntax {
    /// A path is matched and forwarded in RFC 3986's normal form.
    Rfc3986,
    /// A path is matched decoded, and forwarded unchanged. Requests that nginx considers malformed are refused.
    Nginx,
}

/// What a request asks for, in the form in which it is forwarded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub authority: Authority,
    pub path: String,
    pub query: Option<String>,
}

impl Target {
    /// Refuses a request whose host is ambiguous, because a backend might read it differently.
    pub fn of(request: &Parts) -> Result<Self, Refusal> {
        let bad = Refusal::bad_request;
        if request.method == Method::CONNECT {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "CONNECT is not served"));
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
        let (path, query) = (request.uri.path(), request.uri.query());
        Ok(Self { authority, path: path.to_owned(), query: query.map(str::to_owned) })
    }

    /// Sets `self.path` to the form that is forwarded, and returns the form that is matched.
    pub(super) fn read_path<'r>(
        &mut self,
        request: &'r Parts,
        syntax: Syntax,
    ) -> Result<Cow<'r, [u8]>, Refusal> {
        let sent = request.uri.path();
        if syntax == Syntax::Rfc3986 {
            return Ok(match path::normalise(sent).map_err(Refusal::bad_request)? {
                Cow::Borrowed(same) => same.as_bytes().into(),
                Cow::Owned(normal) => {
                    self.path.clone_from(&normal);
                    normal.into_bytes().into()
                }
            });
        }
        self.check_as_nginx(request)?;
        let decoded = path::decode(sent).map_err(Refusal::bad_request)?;
        // Forward dot segments resolved: a pod that resolves them differently could serve a guarded path.
        if decoded.had_dot_segment {
            self.path = path::encode(&decoded.bytes);
        }
        Ok(decoded.bytes)
    }

    fn check_as_nginx(&self, request: &Parts) -> Result<(), Refusal> {
        if request.method == Method::TRACE {
            return Err(Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "TRACE is not served"));
        }
        let cause = if request.method.as_str().bytes().any(|byte| byte.is_ascii_lowercase()) {
            "the method must be in capitals"
        } else if self.authority.as_str().as_bytes().windows(2).any(|pair| pair == b"..") {
            "the Host has an empty label"
        } else if request.headers.get_all(AUTHORIZATION).iter().nth(1).is_some() {
            "the request has more than one Authorization"
        } else {
            return Ok(());
        };
        Err(Refusal::bad_request(cause))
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

    /// Returns the authority as a header value, reusing `known` if it is equal.
    pub fn host_header(&self, known: Option<&HeaderValue>) -> HeaderValue {
        let text = self.authority.as_str();
        let new = || HeaderValue::from_str(text).expect("an authority has only visible ASCII");
        known.filter(|value| *value == text).cloned().unwrap_or_else(new)
    }
}
