//! Ends a request that keeps coming back, as when an ExternalName leads to the proxy itself.

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::{Policy, Verdict, now};
use crate::http::headers::tokens;
use crate::http::{Refusal, RequestContext};

/// RFC 8586 has each proxy add its name here.
static CDN_LOOP: HeaderName = HeaderName::from_static("cdn-loop");
const NAME: &str = "kindlb";
/// One cluster's Ingress may well lead to another's.
const MOST_PASSES: usize = 4;

#[derive(Debug)]
pub struct LoopGuard;

impl LoopGuard {
    pub(super) fn note_pass(headers: &mut HeaderMap) -> Result<(), Refusal> {
        if tokens(headers, &CDN_LOOP).filter(|name| *name == NAME).count() >= MOST_PASSES {
            let cause = "the request keeps coming back to the proxy; check where its backend leads";
            return Err(Refusal::new(StatusCode::LOOP_DETECTED, cause));
        }
        headers.append(&CDN_LOOP, HeaderValue::from_static(NAME));
        Ok(())
    }
}

impl Policy for LoopGuard {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        now(Self::note_pass(&mut request.head.headers).map_err(Into::into))
    }
}
