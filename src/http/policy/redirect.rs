//! Answers with a redirect.

use http::StatusCode;

use super::{Policy, Verdict, now};
use crate::http::{ACME_CHALLENGES, Part, Reply, RequestContext, Template};

#[derive(Debug)]
pub struct Redirect {
    pub status: StatusCode,
    pub location: Template,
}

impl Policy for Redirect {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        now(Err(Reply::redirect(self.status, &self.location.fill(request))))
    }

    fn always_redirects(&self) -> bool {
        true
    }
}

/// Redirects requests without TLS, except ACME challenges, which come before there is a certificate.
#[derive(Clone, Debug)]
pub struct RedirectToHttps {
    /// The host ports of HTTP and of HTTPS. A client that has come by the first is sent to the second.
    pub host_ports: Option<(u16, u16)>,
}

impl RedirectToHttps {
    pub(super) fn reply(&self, request: &RequestContext<'_>) -> Reply {
        let mut origin = format!("https://{}", request.head.target.host());
        if let Some((http, https)) = self.host_ports
            && request.requested_port() == http
            // Without a host port, port 80 may simply be the load balancer's own.
            && (request.connection.host_port.is_some() || http != 80)
        {
            origin += &Part::port_suffix("https", https);
        }
        Reply::redirect(StatusCode::PERMANENT_REDIRECT, &(origin + request.head.request_uri()))
    }
}

impl Policy for RedirectToHttps {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let is_exempt = request.connection.scheme == "https"
            || request.head.target.path.starts_with(ACME_CHALLENGES);
        now(if is_exempt { Ok(()) } else { Err(self.reply(request)) })
    }

    fn redirects_to_https(&self) -> bool {
        true
    }
}
