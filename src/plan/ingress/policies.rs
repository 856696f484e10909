//! The policies that an Ingress's annotations give each of its rules.

use std::sync::Arc;

use super::member::{HTTP, HTTPS, Member};
use super::nginx::Behaviour;
use super::rules::Compiler;
use crate::http::Policies;
use crate::http::policy::{RedirectToHttps, ReplaceForwarded, SourceRanges};
use crate::model::text::join;
use crate::model::{Port, Reason, Sources};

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
            let host_ports = self.host_port(HTTP).zip(self.host_port(HTTPS));
            policies.push(Arc::new(RedirectToHttps { host_ports }));
        }
        let Behaviour { cors, redirect, forwarded_prefix, upstream_host, .. } = behaviour;
        policies.extend(cors.clone());
        policies.extend(redirect.clone());
        // Rewrites come last, because the other policies need the request as the client sent it.
        policies.extend(forwarded_prefix.clone());
        policies.extend(path.and_then(|path| behaviour.rewrite_of(path)).cloned());
        policies.extend(upstream_host.clone());
        policies
    }

    fn host_port(&self, number: u16) -> Option<u16> {
        self.host_ports.iter().find(|open| open.port == Port::tcp(number)).map(|open| open.host)
    }
}
