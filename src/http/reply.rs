//! The responses that the proxy generates itself.

use bytes::Bytes;
use http::header::LOCATION;
use http::{HeaderMap, Response, StatusCode};

/// An error that the proxy answers with. Its cause is the body.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[error("{cause}")]
pub struct Refusal {
    pub status: StatusCode,
    pub cause: String,
}

impl Refusal {
    pub fn new(status: StatusCode, cause: impl Into<String>) -> Self {
        Self { status, cause: cause.into() }
    }

    pub fn bad_request(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, cause)
    }

    pub fn internal(cause: impl Into<String>) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }

    /// Returns the equivalent gRPC status code.
    pub fn grpc_status(&self) -> u8 {
        const DEADLINE_EXCEEDED: u8 = 4;
        const PERMISSION_DENIED: u8 = 7;
        const RESOURCE_EXHAUSTED: u8 = 8;
        const UNIMPLEMENTED: u8 = 12;
        const UNAVAILABLE: u8 = 14;
        const UNAUTHENTICATED: u8 = 16;
        match self.status {
            StatusCode::UNAUTHORIZED => UNAUTHENTICATED,
            StatusCode::FORBIDDEN => PERMISSION_DENIED,
            StatusCode::PAYLOAD_TOO_LARGE => RESOURCE_EXHAUSTED,
            StatusCode::NOT_FOUND => UNIMPLEMENTED,
            StatusCode::GATEWAY_TIMEOUT => DEADLINE_EXCEEDED,
            _ => UNAVAILABLE,
        }
    }
}

/// What ends a request before it reaches a backend.
#[derive(Debug, derive_more::From)]
pub enum Reply {
    Response(Box<Response<Bytes>>),
    #[from]
    Refusal(Refusal),
    /// A policy has changed the path, and the request is to be matched again.
    Reroute,
}

impl Reply {
    pub fn new(status: StatusCode, headers: HeaderMap, body: Bytes) -> Self {
        let mut response = Response::new(body);
        (*response.status_mut(), *response.headers_mut()) = (status, headers);
        Self::Response(Box::new(response))
    }

    pub fn redirect(status: StatusCode, location: &str) -> Self {
        let header = location.parse().ok().map(|value| (LOCATION, value));
        Self::new(status, HeaderMap::from_iter(header), Bytes::new())
    }
}
