//! The filters that an Ingress's annotations give each of its rules.

use std::sync::Arc;

use http::header::HOST;
use regex::bytes::Regex;

use super::{HTTP, HTTPS, IngressPlan, Member};
use crate::model::text::join;
use crate::model::{HostPort, Port, Reason, Sources};
use crate::plan::proxied::ProxyPlanner;
use crate::plan::routing::{ClientRanges, Filter, HeaderEdits, NginxFilter};

pub fn filter(filter: NginxFilter) -> Filter {
    Filter::Nginx(Arc::new(filter))
}

/// Returns the check of clients, which comes before everything else.
pub(super) fn clients(
    member: &Member<'_>,
    plan: &mut IngressPlan,
    proxy: &ProxyPlanner<'_, '_>,
) -> Option<Filter> {
    let (allowed, denied) = (&member.behaviour.allowed, &member.behaviour.denied);
    allowed.as_ref().or(denied.as_ref())?;
    let gateways: Vec<_> = proxy.context.subnets.iter().map(|subnet| subnet.gateway).collect();
    if !proxy.context.forwarding.masquerades_as.is_empty() {
        plan.warn(Reason::SourceRangesIncomplete.because(format!(
            "the forwarder container hides who on the kind network is asking, so for the source ranges \
             each pod and container counts as {}, as this machine does",
            join(&gateways, " and ")
        )));
    }
    Some(filter(NginxFilter::Clients(ClientRanges {
        allowed: allowed.clone().unwrap_or_default(),
        denied: denied.clone().unwrap_or_else(Sources::nobody),
        own: proxy.own_addresses(),
        gateways,
    })))
}

/// Returns those that follow the check of clients, and come before a rewrite.
pub(super) fn common(member: &Member<'_>, has_tls: bool, host_ports: &[HostPort]) -> Vec<Filter> {
    let behaviour = &member.behaviour;
    let mut filters = vec![filter(NginxFilter::UsualHeaders)];
    if behaviour.redirects_to_https || (behaviour.redirects_if_tls && has_tls) {
        let local =
            |number| host_ports.iter().find(|it| it.port == Port::tcp(number)).map(|it| it.host);
        filters.push(filter(NginxFilter::ToHttps { host_ports: local(HTTP).zip(local(HTTPS)) }));
    }
    filters.extend(behaviour.cors.clone().map(NginxFilter::Cors).map(filter));
    if let Some((status, location)) = behaviour.redirect.clone() {
        filters.push(filter(NginxFilter::Redirect(status, location)));
    }
    filters
}

/// Returns those that come last, because the others need the request as the client has sent it.
/// `pattern` is the rule's path, as compiled and as written, if that is one.
pub(super) fn edits(member: &Member<'_>, pattern: Option<(&Regex, &str)>) -> Vec<Filter> {
    let (behaviour, mut filters) = (&member.behaviour, Vec::new());
    if let Some(prefix) = behaviour.forwarded_prefix.clone() {
        filters
            .push(filter(NginxFilter::ForwardedPrefix(pattern.map(|(it, _)| it.clone()), prefix)));
    }
    if let Some((pattern, written)) = pattern
        && let Some(target) = behaviour.rewrite_of(written)
    {
        filters.push(filter(NginxFilter::Rewrite(pattern.clone(), target.clone())));
    }
    if let Some(host) = behaviour.host.clone() {
        filters.push(Filter::RequestHeaders(HeaderEdits {
            set: vec![(HOST, host)],
            ..HeaderEdits::default()
        }));
    }
    filters
}
