//! One request, as the policies see it.

use std::any::Any;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::BoxFuture;
use http::header::{EXPECT, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, Uri, Version, request};

use super::{
    Limiter, PathMatch, PeerCertificate, Refusal, Target, Upstream, strip_hop_by_hop, upgrade_of,
};

/// What is known about a client's connection, before any request.
#[derive(Debug)]
pub struct Connection {
    pub address: IpAddr,
    /// `address` as a header value, formatted once per connection.
    pub address_text: HeaderValue,
    pub client_port: u16,
    pub scheme: &'static str,
    /// The listener's port.
    pub port: u16,
    /// The host port that the client came through, if any.
    pub host_port: Option<u16>,
    /// The client's TLS certificate.
    pub certificate: Option<Box<PeerCertificate>>,
}

impl Connection {
    pub fn new(address: IpAddr, scheme: &'static str, port: u16) -> Self {
        let address_text = address.to_string().parse().expect("an address is a header's value");
        Self {
            address,
            address_text,
            client_port: 0,
            scheme,
            port,
            host_port: None,
            certificate: None,
        }
    }

    /// Returns the port that the client has dialled, as far as the proxy can tell without a request.
    pub fn dialled_port(&self) -> u16 {
        self.host_port.unwrap_or(self.port)
    }
}

/// A request's head, as it will be forwarded.
#[derive(Clone)]
pub struct Head {
    pub method: Method,
    pub target: Target,
    pub headers: HeaderMap,
    pub has_body: bool,
    /// The client's original URI and Host, which policies do not change.
    pub uri: Uri,
    pub host: HeaderValue,
    /// How often the request has been matched again after a rewrite.
    pub reroutes: u8,
}

impl Head {
    /// Removes the hop-by-hop headers.
    pub fn new(parts: request::Parts, target: Target, has_body: bool) -> Self {
        let request::Parts { method, uri, version, mut headers, .. } = parts;
        let protocol = upgrade_of(&headers).filter(|_| version == Version::HTTP_11);
        strip_hop_by_hop(&mut headers, protocol);
        headers.remove(EXPECT);
        let host = target.host_header(headers.remove(HOST).as_ref());
        Self { method, target, headers, has_body, uri, host, reroutes: 0 }
    }

    /// Returns the head of a sub-request.
    pub fn for_sub_request(&self, method: Method, target: Target, headers: HeaderMap) -> Self {
        let (uri, host) = (self.uri.clone(), self.host.clone());
        Self { method, target, headers, has_body: false, uri, host, reroutes: 0 }
    }

    /// Returns the head as if a client had sent it so.
    pub fn to_parts(&self) -> Result<request::Parts, Refusal> {
        let built = Request::builder().method(&self.method).uri(self.target.path_and_query());
        let built = built.body(()).map_err(|error| Refusal::bad_request(error.to_string()))?;
        let (mut parts, ()) = built.into_parts();
        parts.headers = self.headers.clone();
        parts.headers.insert(HOST, self.target.host_header(Some(&self.host)));
        Ok(parts)
    }

    /// Returns the path and the query as the client sent them.
    pub fn request_uri(&self) -> &str {
        self.uri.path_and_query().map_or("/", |sent| sent.as_str())
    }
}

/// Who answers a sub-request.
#[derive(Clone, Debug)]
pub enum Callee {
    Upstream(Arc<Upstream>),
    /// The rules on this port of the same balancer, as for a client on the same connection's address.
    OwnPort(u16),
}

/// A request that a policy makes.
pub struct SubRequest<'a> {
    pub callee: &'a Callee,
    pub head: Head,
    pub body: Bytes,
    /// `None` stands for the proxy's default.
    pub timeout: Option<Duration>,
}

/// What a policy can have the proxy do, and keep.
pub trait Transport: Sync {
    /// A long body of the response is cut off, and gRPC's trailers are among the headers.
    fn sub_request<'a>(
        &'a self,
        request: SubRequest<'a>,
    ) -> BoxFuture<'a, Result<Response<Bytes>, Refusal>>;

    /// Sends a copy of the client's request in the background, and throws the answer away.
    fn mirror(&self, upstream: &Arc<Upstream>, head: &Head);

    /// Reads the client's body into memory and returns its length. A body that is too large to buffer
    /// yields `None`, and is streamed.
    fn buffer_body(&self) -> BoxFuture<'_, Result<Option<u64>, Refusal>>;

    /// Returns a copy of the client's whole body, or refuses one that is longer than `limit`.
    fn read_body(&self, limit: u64) -> BoxFuture<'_, Result<Bytes, Refusal>>;

    /// Its counts outlast every change to the rules.
    fn limiter(&self) -> &Limiter;

    /// Runs a check that takes long, such as hashing a password, where it holds up no other request.
    fn run_aside(&self, check: Box<dyn FnOnce() -> bool + Send>) -> BoxFuture<'_, bool>;

    fn now(&self) -> Instant;

    /// The time of day, for what clients carry across restarts.
    fn since_epoch(&self) -> Duration;
}

/// All that a policy knows, and may change.
pub struct RequestContext<'a> {
    pub connection: &'a Connection,
    pub transport: &'a dyn Transport,
    pub path_match: &'a PathMatch,
    /// The rule's route, written `KIND NAMESPACE/NAME`.
    pub route: &'a str,
    /// The rule's first backend.
    pub upstream: Option<&'a Upstream>,
    pub head: Head,
    /// The client's `Origin`, whatever a policy has since done to the headers.
    pub origin: Option<HeaderValue>,
    /// Boxed, so that a request whose policies note nothing does not pay for it.
    pub notes: Option<Box<Notes>>,
}

/// What policies leave for later ones, and for the response.
#[derive(Default)]
pub struct Notes {
    /// The headers before any was replaced.
    pub client_headers: Option<HeaderMap>,
    /// The headers that describe the client's certificate.
    pub certificate_headers: HeaderMap,
    /// The headers of the authentication service's response.
    pub auth_headers: HeaderMap,
    /// These are added to the response, whoever makes that.
    pub for_response: Vec<(HeaderName, HeaderValue)>,
    /// These are dropped only when the response has ended.
    pub held: Vec<Arc<dyn Any + Send + Sync>>,
}

impl RequestContext<'_> {
    pub fn notes_mut(&mut self) -> &mut Notes {
        self.notes.get_or_insert_default()
    }

    /// Returns the headers as the client sent them, if a policy has kept those.
    pub fn client_headers(&self) -> &HeaderMap {
        let kept = self.notes.as_ref().and_then(|notes| notes.client_headers.as_ref());
        kept.unwrap_or(&self.head.headers)
    }

    /// Returns the port in the Host header, or else the dialled one.
    pub fn requested_port(&self) -> u16 {
        self.head.target.authority.port_u16().unwrap_or(self.connection.dialled_port())
    }
}
