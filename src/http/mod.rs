//! The route model, and every decision about a request. It does no I/O: the proxy carries it out.
//!
//! Gateways and Ingresses are both compiled to these values, and nothing here asks which it was.

mod chain;
mod directory;
mod error_page;
mod headers;
mod hosts;
mod limiter;
mod matching;
mod passwords;
pub mod path;
mod pattern;
mod peer_certificate;
pub mod policy;
mod reply;
mod request;
mod retry;
mod routes;
mod rule;
mod stickiness;
mod table;
mod target;
mod template;
mod upstream;

pub use self::chain::PolicyChain;
pub use self::directory::{Directory, Visitor};
pub use self::error_page::{ErrorPage, PAGE_POLICY, wants_page};
pub use self::headers::{
    is_control_header, is_grpc, may_switch_protocols, strip_hop_by_hop, upgrade_of,
};
pub use self::hosts::{HostMap, Hostname};
pub use self::limiter::{Limiter, Limits, Rate};
pub use self::matching::{Match, PathMatch, TextMatch};
pub use self::passwords::Users;
pub use self::path::ACME_CHALLENGES;
pub use self::pattern::{Pattern, PatternSyntax};
pub use self::peer_certificate::PeerCertificate;
pub use self::policy::{Policies, Policy};
pub use self::reply::{Refusal, Reply};
pub use self::request::{Callee, Connection, Head, RequestContext, SubRequest, Transport};
pub use self::retry::{Attempts, Outcome, Retry, RetryConditions};
pub use self::routes::{Entry, HostRoutes, Matched, PathIndex, Routes};
pub use self::rule::{Choice, Rule, Stalls, Timeouts, WeightedBackend};
pub use self::stickiness::{Affinity, Canary, Carrier, SessionCookie};
pub use self::table::{Handling, PortTable, Security, ServerTls};
pub use self::target::{Syntax, Target};
pub use self::template::{Part, Template};
pub use self::upstream::{BackendCheck, ClientTls, Observed, Upstream, UpstreamEndpoint};
