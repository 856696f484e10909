//! What a rule or a backend does to requests and responses. Each policy is one file.
//!
//! `Policy` is a trait and not an enum, so that a new one touches no other file. One that must wait has the
//! proxy do its I/O through `Transport`: a sub-request, a mirror, buffering the body, or hashing a password
//! on another thread. One that rewrites as nginx's `last` does ends with `Reply::Reroute`, and the request
//! is matched again, with the new rule's guards.

mod any_of;
mod basic_auth;
mod buffer_body;
mod client_certificate;
mod cors;
mod digest_auth;
mod error_backend;
mod external_auth;
mod forwarded;
mod headers;
mod loop_guard;
mod mirror;
mod rate_limit;
mod redirect;
mod response_rewrite;
mod rewrite;
mod script;
mod source_ranges;
mod template_headers;

use std::fmt::Debug;
use std::future::{Ready, ready};
use std::net::IpAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{BoxFuture, Either};
use http::{HeaderMap, Response, StatusCode, response};

pub use self::any_of::AnyOf;
pub use self::basic_auth::BasicAuth;
pub use self::buffer_body::BufferBody;
pub use self::client_certificate::{CertificateNeed, ClientCertificate};
pub use self::cors::{Cors, CorsDialect};
pub use self::digest_auth::DigestAuth;
pub use self::error_backend::ErrorBackend;
pub use self::external_auth::{AuthProtocol, ExternalAuth, HttpAuth, NginxAuth};
pub use self::forwarded::{AppendForwarded, ReplaceForwarded, RequestId};
pub use self::headers::{HeaderEdits, RequestHeaders, ResponseHeaders};
pub use self::loop_guard::LoopGuard;
pub use self::mirror::Mirror;
pub use self::rate_limit::RateLimit;
pub use self::redirect::{Redirect, RedirectToHttps};
pub use self::response_rewrite::{Needle, Replacement, ResponseRewrite};
pub use self::rewrite::{Rewrite, RewriteWithQuery};
pub use self::script::{AfterRewrite, NotFound, Script, Step};
pub use self::source_ranges::{Permission, SourceRanges};
pub use self::template_headers::{
    KeepClientHeaders, ResponseEdit, Statuses, TemplateEdit, TemplateRequestHeaders,
    TemplateResponseHeaders,
};
use super::{Refusal, Reply, RequestContext, Upstream};

pub type Policies = Vec<Arc<dyn Policy>>;

/// A future that lets the request pass, or ends it. Only a policy that waits pays for a box.
pub type Verdict<'a> = Either<Ready<Result<(), Reply>>, BoxFuture<'a, Result<(), Reply>>>;

pub fn now<'a>(outcome: Result<(), Reply>) -> Verdict<'a> {
    Either::Left(ready(outcome))
}

pub fn later<'a>(outcome: impl Future<Output = Result<(), Reply>> + Send + 'a) -> Verdict<'a> {
    Either::Right(Box::pin(outcome))
}

pub trait Policy: Debug + Send + Sync {
    fn on_request<'a>(&'a self, _request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        now(Ok(()))
    }

    /// Edits the headers of a backend's response, before any policy's `on_response`.
    fn on_backend_response(&self, _request: &RequestContext<'_>, _headers: &mut HeaderMap) {}

    /// May put another response in the place of one whose status is 300 or more.
    fn on_error<'a>(
        &'a self,
        _request: &'a RequestContext<'_>,
        _status: StatusCode,
    ) -> Option<BoxFuture<'a, Result<Response<Bytes>, Refusal>>> {
        None
    }

    fn on_response(&self, _request: &RequestContext<'_>, _response: &mut response::Parts) {}

    /// Checks a TLS passthrough client, whose requests the proxy never sees.
    fn on_stream(&self, _client: IpAddr) -> Result<(), Refusal> {
        if self.is_guard() {
            return Err(Refusal::new(StatusCode::FORBIDDEN, "a guard must see each request"));
        }
        Ok(())
    }

    /// Tells whether the policy restricts access. A guard also applies to other encodings of its path.
    fn is_guard(&self) -> bool {
        false
    }

    /// Returns the upstream without whose answer no request passes.
    fn depends_on(&self) -> Option<&Upstream> {
        None
    }

    /// Tells whether the policy redirects the requests that come without TLS.
    fn redirects_to_https(&self) -> bool {
        false
    }

    /// Tells whether the policy redirects every request, so that no backend is needed.
    fn always_redirects(&self) -> bool {
        false
    }
}
