//! Sends another backend a copy of some of the requests.

use std::sync::Arc;

use http::header::UPGRADE;

use super::{Policy, Verdict, now};
use crate::http::{RequestContext, Upstream};

/// Mirrors `share` out of every `total` requests.
#[derive(Debug)]
pub struct Mirror {
    pub upstream: Arc<Upstream>,
    pub share: u32,
    pub total: u32,
}

impl Policy for Mirror {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        if fastrand::u32(..self.total) < self.share && !request.head.headers.contains_key(UPGRADE) {
            request.transport.mirror(&self.upstream, &request.head);
        }
        now(Ok(()))
    }
}
