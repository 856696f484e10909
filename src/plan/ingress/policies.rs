//! The policies that an Ingress's annotations give each of its rules.

use std::sync::Arc;

use http::{HeaderName, StatusCode};

use super::member::{HTTP, HTTPS, HostShare, Member};
use crate::http::policy::{
    Redirect, RedirectScope, ReplaceForwarded, Rewrite, RewriteWithQuery, SetFromTemplate,
    SourceRanges,
};
use crate::http::{Part, Policies, Template};
use crate::model::text::join;
use crate::model::{HostPort, Port, Reason, Sources};
use crate::plan::proxied::ProxyPlanner;

/// Returns the access policies, which run before all others.
pub(super) fn guards(
    member: &Member,
    share: &mut HostShare,
    proxy: &mut ProxyPlanner<'_>,
) -> Policies {
    let (allowed, denied) = (&member.behaviour.allowed, &member.behaviour.denied);
    if allowed.is_none() && denied.is_none() {
        return Policies::new();
    }
    let gateways: Vec<_> = proxy.context.network.gateways().collect();
    if !proxy.context.forwarding.masquerades_as.is_empty() {
        share.warn(Reason::SourceRangesIncomplete.because(format!(
            "the forwarder container hides who on the kind network is asking, so for the source ranges \
             each pod and container counts as {}, as this machine does",
            join(&gateways, " and ")
        )));
    }
    vec![Arc::new(SourceRanges {
        allowed: allowed.clone().unwrap_or_default(),
        denied: denied.clone().unwrap_or_else(Sources::nobody),
        own: proxy.own_addresses(),
        gateways,
    })]
}

/// Returns the remaining policies. `path` is the rule's as it is written, if it has one.
pub(super) fn after_guards(
    member: &Member,
    path: Option<&str>,
    has_tls: bool,
    host_ports: &[HostPort],
) -> Policies {
    let behaviour = &member.behaviour;
    let mut policies: Policies =
        vec![Arc::new(ReplaceForwarded { drops_unusual_names: behaviour.is_for_nginx })];
    if behaviour.redirects_to_https || (behaviour.redirects_if_tls && has_tls) {
        policies.push(Arc::new(to_https(host_ports)));
    }
    if let Some(cors) = &behaviour.cors {
        policies.push(cors.clone());
    }
    if let Some(redirect) = &behaviour.redirect {
        policies.push(redirect.clone());
    }
    // Rewrites come last, because the other policies need the request as the client sent it.
    if let Some(prefix) = behaviour.forwarded_prefix.clone() {
        let name = HeaderName::from_static("x-forwarded-prefix");
        policies.push(Arc::new(SetFromTemplate(name, prefix)));
    }
    if let Some(target) = path.and_then(|path| behaviour.rewrite_of(path)) {
        policies.push(Arc::new(RewriteWithQuery(target.clone())));
    }
    if let Some(host) = behaviour.host.clone() {
        policies.push(Arc::new(Rewrite { host: Some(host), path: None }));
    }
    policies
}

fn to_https(host_ports: &[HostPort]) -> Redirect {
    let host_port = |number| {
        host_ports.iter().find(|open| open.port == Port::tcp(number)).map(|open| open.host)
    };
    let both = host_port(HTTP).zip(host_port(HTTPS));
    let port = both.map(|(http, https)| Part::HostPortOfHttps { http, https });
    let origin = [Part::text("https://"), Part::Host].into_iter().chain(port);
    Redirect {
        status: StatusCode::PERMANENT_REDIRECT,
        location: Template::same_request_at(origin),
        scope: RedirectScope::PlainHttp,
    }
}

pub(super) fn to_host(host: &str) -> Redirect {
    let origin = [Part::Scheme, Part::text(format!("://{host}")), Part::Port];
    Redirect::always(StatusCode::PERMANENT_REDIRECT, Template::same_request_at(origin))
}
