//! What a rule or a backend does to requests and responses. Each policy is one file.

mod buffer_body;
mod cors;
mod forwarded;
mod headers;
mod mirror;
mod redirect;
mod rewrite;
mod source_ranges;

use std::fmt::Debug;
use std::future::{Ready, ready};
use std::net::IpAddr;
use std::sync::Arc;

use futures::future::{BoxFuture, Either};
use http::response;

pub use self::buffer_body::BufferBody;
pub use self::cors::{Cors, CorsDialect};
pub use self::forwarded::{AppendForwarded, ReplaceForwarded};
pub use self::headers::{HeaderEdits, RequestHeaders, ResponseHeaders, SetFromTemplate};
pub use self::mirror::Mirror;
pub use self::redirect::{Redirect, RedirectToHttps};
pub use self::rewrite::{Rewrite, RewriteWithQuery};
pub use self::source_ranges::SourceRanges;
use super::{Refusal, Reply, RequestContext};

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

    fn on_response(&self, _request: &RequestContext<'_>, _response: &mut response::Parts) {}

    /// Checks a TLS passthrough client, whose requests the proxy never sees.
    fn on_stream(&self, _client: IpAddr) -> Result<(), Refusal> {
        Ok(())
    }

    /// Tells whether the policy restricts access. A guard also applies to other encodings of its path.
    fn is_guard(&self) -> bool {
        false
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
