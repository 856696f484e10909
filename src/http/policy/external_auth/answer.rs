//! What the protocols do alike with the authentication service's answer.

use bytes::Bytes;
use http::{HeaderMap, HeaderName, StatusCode};

use crate::http::headers::{is_control_header, is_same_variable, remove_if};
use crate::http::{Refusal, Reply, RequestContext, is_grpc};

/// Removes a header, and each that a backend could take for it.
pub fn remove_with_aliases(headers: &mut HeaderMap, unwanted: &HeaderName) {
    remove_if(headers, |name| is_same_variable(name.as_str(), unwanted.as_str()));
}

pub const DENIED: &str = "its authentication service denies the request";

/// Passes the service's denial on to the client.
pub fn denial(
    status: StatusCode,
    mut headers: HeaderMap,
    body: Bytes,
    request: &RequestContext<'_>,
) -> Reply {
    // A client of gRPC needs a status of its own kind.
    if is_grpc(&request.head.headers) {
        return Refusal::new(status, DENIED).into();
    }
    remove_if(&mut headers, is_control_header);
    Reply::new(status, headers, body)
}

/// Refuses a request because the service's answer is neither yes nor no.
pub fn failure(observed: &str) -> Reply {
    Refusal::internal(format!("its authentication service {observed}")).into()
}
