//! Answers with a redirect.

use http::header::LOCATION;
use http::{HeaderMap, StatusCode};

use super::{Policy, Verdict, now};
use crate::http::{ACME_CHALLENGES, Reply, RequestContext, Template};

#[derive(Clone, Debug)]
pub struct Redirect {
    pub status: StatusCode,
    pub location: Template,
    pub scope: RedirectScope,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RedirectScope {
    Everything,
    /// Requests without TLS, except ACME challenges, which come before there is a certificate.
    PlainHttp,
}

impl Redirect {
    pub fn always(status: StatusCode, location: Template) -> Self {
        Self { status, location, scope: RedirectScope::Everything }
    }
}

pub(super) fn reply(status: StatusCode, location: &str) -> Reply {
    let header = location.parse().ok().map(|value| (LOCATION, value));
    Reply::Empty(status, Box::new(HeaderMap::from_iter(header)))
}

impl Policy for Redirect {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let is_exempt = self.scope == RedirectScope::PlainHttp
            && (request.connection.scheme == "https"
                || request.head.target.path.starts_with(ACME_CHALLENGES));
        now(if is_exempt { Ok(()) } else { Err(reply(self.status, &self.location.fill(request))) })
    }

    fn always_redirects(&self) -> bool {
        self.scope == RedirectScope::Everything
    }
}
