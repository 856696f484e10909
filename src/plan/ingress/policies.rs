//! The policies that an Ingress's annotations give each of its rules.

use std::sync::Arc;

use http::{HeaderName, StatusCode};

use super::member::{HTTP, HTTPS, Member};
use super::nginx::Behaviour;
use super::rules::Compiler;
use crate::http::policy::{
    Redirect, RedirectScope, ReplaceForwarded, Rewrite, RewriteWithQuery, SetFromTemplate,
    SourceRanges,
};
use crate::http::{Part, Policies, Template};
use crate::model::text::join;
use crate::model::{HostPort, Port, Reason, Sources};

impl Compiler<'_, '_> {
    /// These run before all others.
    pub(super) fn access_policies(&mut self, member: &Member) -> Policies {
        let Behaviour { allowed, denied, .. } = &member.behaviour;
        if allowed.is_none() && denied.is_none() {
            return Policies::new();
        }
        let gateways: Vec<_> = self.proxy.context.network.gateways().collect();
        if !self.proxy.context.forwarding.masquerades_as.is_empty() {
            let warning = format!(
                "the forwarder container hides who on the kind network is asking, so for the source ranges \
                 each pod and container counts as {}, as this machine does",
                join(&gateways, " and ")
            );
            self.shares.warn(member, Reason::SourceRangesIncomplete.because(warning));
        }
        vec![Arc::new(SourceRanges {
            allowed: allowed.clone().unwrap_or_default(),
            denied: denied.clone().unwrap_or_else(Sources::nobody),
            own: self.proxy.own_addresses(),
            gateways,
        })]
    }

    /// `path` is the rule's as it is written, if it has one.
    pub(super) fn other_policies(&self, behaviour: &Behaviour, path: Option<&str>) -> Policies {
        let mut policies: Policies =
            vec![Arc::new(ReplaceForwarded { drops_unusual_names: behaviour.is_for_nginx })];
        if behaviour.redirects_to_https || (behaviour.redirects_if_tls && self.has_tls) {
            policies.push(Arc::new(to_https(self.host_ports)));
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
