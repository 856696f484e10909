//! One request, as the policies see it.

use std::net::IpAddr;
use std::sync::Arc;

use futures::future::BoxFuture;
use http::header::{EXPECT, HOST};
use http::{HeaderMap, HeaderValue, Method, Uri, Version, request, response};
use rustls::pki_types::CertificateDer;

use super::{PathMatch, Refusal, Target, Upstream, strip_hop_by_hop, upgrade_of};

/// What is known about a client's connection, before any request.
#[derive(Debug)]
pub struct Connection {
    pub address: IpAddr,
    /// `address` as a header value, formatted once per connection.
    pub address_text: HeaderValue,
    pub scheme: &'static str,
    /// The listener's port.
    pub port: u16,
    /// The host port that the client came through, if any.
    pub host_port: Option<u16>,
    /// The client's TLS certificate.
    pub certificate: Option<CertificateDer<'static>>,
}

impl Connection {
    pub fn new(address: IpAddr, scheme: &'static str, port: u16) -> Self {
        let address_text = address.to_string().parse().expect("an address is a header's value");
        Self { address, address_text, scheme, port, host_port: None, certificate: None }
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
}

impl Head {
    /// Removes the hop-by-hop headers.
    pub fn new(parts: request::Parts, target: Target, has_body: bool) -> Self {
        let request::Parts { method, uri, version, mut headers, .. } = parts;
        let protocol = upgrade_of(&headers).filter(|_| version == Version::HTTP_11);
        strip_hop_by_hop(&mut headers, protocol);
        headers.remove(EXPECT);
        let host = target.host_header(headers.remove(HOST).as_ref());
        Self { method, target, headers, has_body, uri, host }
    }
}

/// The I/O that a policy can have the proxy do.
pub trait Transport: Sync {
    /// Sends a request of the policy's own, without a body, and returns the head of the response.
    fn sub_request<'a>(
        &'a self,
        upstream: &'a Upstream,
        head: &'a Head,
    ) -> BoxFuture<'a, Result<response::Parts, Refusal>>;

    /// Sends a copy of the client's request in the background, and throws the answer away.
    fn mirror(&self, upstream: &Arc<Upstream>, head: &Head);

    /// Reads the client's body into memory and returns its length. A body that is too large to buffer
    /// yields `None`, and is streamed.
    fn buffer_body(&self) -> BoxFuture<'_, Result<Option<u64>, Refusal>>;
}

/// All that a policy knows, and may change.
pub struct RequestContext<'a> {
    pub connection: &'a Connection,
    pub transport: &'a dyn Transport,
    pub path_match: &'a PathMatch,
    pub head: Head,
    /// The client's `Origin`, whatever a policy has since done to the headers.
    pub origin: Option<HeaderValue>,
}

impl RequestContext<'_> {
    /// Returns the port in the Host header, or else the dialled one.
    pub fn requested_port(&self) -> u16 {
        self.head.target.authority.port_u16().unwrap_or(self.connection.dialled_port())
    }
}
