//! nginx's `satisfy any`: a request need pass only one of several guards.

use http::StatusCode;
use http::header::WWW_AUTHENTICATE;

use super::{Policies, Policy, Verdict, later};
use crate::http::{Reply, RequestContext};

/// If none lets the request pass, the first 401 is sent, so that the client can log in, or else the last reply.
#[derive(Debug)]
pub struct AnyOf(pub Policies);

impl Policy for AnyOf {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        later(async {
            let mut outcome = Ok(());
            for guard in &self.0 {
                let Err(reply) = guard.on_request(request).await else {
                    request.notes_mut().for_response.retain(|(name, _)| name != WWW_AUTHENTICATE);
                    return Ok(());
                };
                if !matches!(&outcome, Err(Reply::Refusal(first)) if first.status == StatusCode::UNAUTHORIZED)
                {
                    outcome = Err(reply);
                }
            }
            outcome
        })
    }

    fn is_guard(&self) -> bool {
        true
    }
}
