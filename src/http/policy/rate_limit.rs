//! Limits the requests of each client.

use http::StatusCode;

use super::{Policy, Verdict, now};
use crate::http::{Limits, Refusal, RequestContext};
use crate::model::Sources;

#[derive(Debug)]
pub struct RateLimit {
    /// The rules that have the same zone share their counts.
    pub zone: u64,
    pub limits: Limits,
    pub exempt: Sources,
}

impl Policy for RateLimit {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let (client, transport) = (request.connection.address, request.transport);
        if self.exempt.admit(client) {
            return now(Ok(()));
        }
        match transport.limiter().admit(self.zone, client, &self.limits, transport.now()) {
            Ok(held) if self.limits.concurrent.is_some() => request.notes_mut().held.push(held),
            Ok(_) => {}
            Err(limit) => {
                // The status is ingress-nginx's.
                let cause = format!("{client} is over its limit for the {limit}");
                return now(Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause).into()));
            }
        }
        now(Ok(()))
    }
}
