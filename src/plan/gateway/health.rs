//! The health of a route on one Gateway.

use super::backends::service_port;
use super::routes::Attachment;
use crate::http::Rule;
use crate::model::gateway::{ApiKind, BackendRef, Meta, Object, RouteSpec};
use crate::model::{Family, Health, Reason};
use crate::plan::pod_health;
use crate::plan::proxied::ProxyPlanner;

/// Sums up the rules that have a backend or are invalid. Returns `None` for a route that only redirects.
pub fn of_rules(
    route: &Object<RouteSpec>,
    attachment: &Attachment,
    proxy: &mut ProxyPlanner<'_>,
) -> Option<Health> {
    let mut parts = Vec::new();
    for (index, rule) in attachment.rules.iter().enumerate() {
        let health = if let Some(fault) = &rule.fault {
            Some(Health::failing(Reason::InvalidRule.because(fault)))
        } else if route.meta.kind.uses_proxy() {
            let weighted = rule.backends.iter().filter(|backend| backend.weight > 0);
            Health::of_parts(weighted.map(|backend| rule.health_of(backend)))
        } else {
            let all = route.spec.rules[index].backend_refs.iter();
            let weighted = all.filter(|backend| backend.weight != Some(0));
            Health::of_parts(weighted.map(|backend| in_kernel(&route.meta, backend, proxy)))
        };
        parts.extend(match attachment.rules.len() {
            1 => health,
            _ => health.map(|health| health.of(format_args!("rule {}", rule.name))),
        });
    }
    let redirects = |rule: &Rule| rule.policies.iter().any(|policy| policy.always_redirects());
    if parts.is_empty() && !attachment.rules.iter().any(|rule| redirects(rule)) {
        parts.push(Health::failing(Reason::InvalidRule.because("no rule has a backend")));
    }
    Health::of_parts(parts)
}

/// Observes a backend of a TCPRoute or a UDPRoute. Datagrams cannot be probed.
fn in_kernel(route: &Meta, backend: &BackendRef, proxy: &mut ProxyPlanner<'_>) -> Health {
    let port = match service_port(proxy, route, &backend.reference()) {
        Ok(port) => port,
        Err(invalid) => return Health::failing(Reason::InvalidBackend.because(invalid.message)),
    };
    let [first, second] = Family::BOTH.map(|family| proxy.pods(&port, family));
    let choice = if first.chosen.is_empty() && !second.chosen.is_empty() { second } else { first };
    let health = if choice.chosen.is_empty() {
        Health::failing(choice.problem().unwrap_or_else(|| proxy.why_no_endpoint(&port)))
    } else if route.kind == ApiKind::TcpRoute {
        pod_health::sum_up(&proxy.probe_all(&choice, &port.service))
    } else {
        Health::READY
    };
    health.of(format_args!("the backend {}:{}", port.service, port.port.port.number))
}
