//! nginx's `satisfy any`: a request need pass only one of several guards.

use super::{Policies, Policy, Verdict, later};
use crate::http::RequestContext;

/// If none lets the request pass, the last one's reply is sent. So the guards that ask for
/// credentials come last.
#[derive(Debug)]
pub struct AnyOf(pub Policies);

impl Policy for AnyOf {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        later(async {
            let mut outcome = Ok(());
            for guard in &self.0 {
                outcome = guard.on_request(request).await;
                if outcome.is_ok() {
                    break;
                }
            }
            outcome
        })
    }

    fn is_guard(&self) -> bool {
        true
    }
}
