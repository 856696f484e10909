//! Asks another service whether a request may pass. Any failure to get its answer refuses the request.

mod answer;
mod envoy;
mod grpc;
mod nginx;
mod plain;

use std::time::Duration;

use bytes::Bytes;
use http::HeaderName;

pub use self::nginx::NginxAuth;
pub use self::plain::HttpAuth;
use super::{Policy, Verdict, later};
use crate::http::{Callee, Refusal, Reply, RequestContext, SubRequest, Upstream};

#[derive(Debug)]
pub struct ExternalAuth {
    pub callee: Callee,
    pub protocol: AuthProtocol,
    /// The service gets the body too, and a longer one than this is refused.
    pub body_limit: Option<u64>,
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug)]
pub enum AuthProtocol {
    /// nginx's `auth_request`.
    Nginx(NginxAuth),
    /// Envoy's `ext_authz`, over HTTP and over gRPC.
    Http(HttpAuth),
    /// `sent` are the request's headers that the service gets, or without any all of them.
    Grpc { sent: Vec<HeaderName> },
}

impl ExternalAuth {
    async fn check(&self, request: &mut RequestContext<'_>) -> Result<(), Reply> {
        let body = match self.body_limit {
            Some(limit) => request.transport.read_body(limit).await?,
            None => Bytes::new(),
        };
        let (head, body) = match &self.protocol {
            AuthProtocol::Nginx(nginx) => (nginx.question(request)?, body),
            AuthProtocol::Http(http) => (http.question(request, &body), body),
            AuthProtocol::Grpc { sent } => grpc::question(request, sent, body),
        };
        let asking = SubRequest { callee: &self.callee, head, body, timeout: self.timeout };
        let answer = request.transport.sub_request(asking).await.map_err(|failure| {
            Refusal::internal(format!("cannot ask its authentication service: {failure}"))
        })?;
        match &self.protocol {
            AuthProtocol::Nginx(nginx) => nginx.heed(answer, request),
            AuthProtocol::Http(http) => http.heed(answer, request),
            AuthProtocol::Grpc { .. } => grpc::heed(answer, request),
        }
    }
}

impl Policy for ExternalAuth {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        later(self.check(request))
    }

    fn depends_on(&self) -> Option<&Upstream> {
        if let Callee::Upstream(upstream) = &self.callee { Some(upstream) } else { None }
    }

    fn is_guard(&self) -> bool {
        true
    }
}
