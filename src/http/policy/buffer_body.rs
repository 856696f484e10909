//! Gives a body of unknown length a `Content-Length`. Django and PHP-FPM read no body without one.

use http::header::CONTENT_LENGTH;

use super::{Policy, Verdict, later, now};
use crate::http::{RequestContext, is_grpc};

#[derive(Debug)]
pub struct BufferBody;

impl Policy for BufferBody {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let headers = &request.head.headers;
        if !request.head.has_body || headers.contains_key(CONTENT_LENGTH) || is_grpc(headers) {
            return now(Ok(()));
        }
        later(async {
            if let Some(length) = request.transport.buffer_body().await? {
                request.head.headers.insert(CONTENT_LENGTH, length.into());
            }
            Ok(())
        })
    }
}
