//! The responses that the proxy generates itself.

use http::{HeaderMap, StatusCode};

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

    /// Returns the equivalent gRPC status code.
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

/// What ends a request before it reaches a backend.
#[derive(Debug)]
pub enum Reply {
    Empty(StatusCode, Box<HeaderMap>),
    Refusal(Refusal),
}

impl From<Refusal> for Reply {
    fn from(refusal: Refusal) -> Self {
        Self::Refusal(refusal)
    }
}
