//! Compiles a route's rules for the route tables. A rule with an unsupported feature answers 500.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;
use smallvec::SmallVec;

use super::compiled::CompiledRoute;
use super::conditions::Findings;
use super::planner::{Planner, Scope};
use crate::http::policy::AppendForwarded;
use crate::http::{Entry, Hostname, Policies, Retry, Rule, Timeouts, WeightedBackend};
use crate::model::gateway::{ApiKind, Meta, Object, RetrySpec, RouteRule, RouteSpec};
use crate::model::text::shorten;
use crate::plan::limits;
use crate::plan::memo::RouteKey;

/// Gateway API leaves the retries and the backoff to the implementation.
const DEFAULT_RETRIES: u32 = 2;
const DEFAULT_BACKOFF: Duration = Duration::from_millis(25);

impl<'a> Planner<'a, '_> {
    pub(super) fn compile(
        &mut self,
        scope: &mut Scope<'a>,
        object: &Object<RouteSpec>,
    ) -> CompiledRoute {
        let mut compiled = CompiledRoute {
            key: RouteKey::of(&object.meta),
            name: object.meta.to_string().into(),
            hostnames: hostnames(&object.spec),
            rules: Vec::new(),
            entries: Vec::new(),
            unresolved: None,
        };
        // If no rule can be parsed, a catch-all rule answers 500 in their place.
        let stand_in =
            (object.spec.rules.is_empty() && !object.unknown.is_empty()).then(RouteRule::default);
        for (index, spec) in object.spec.rules.iter().chain(&stand_in).enumerate() {
            let mut findings = Findings::default();
            if object.meta.kind == ApiKind::TlsRoute && index > 0 {
                findings.unsupported =
                    Some("only the first rule of a TLSRoute can match".to_owned());
            }
            let mut rule = self.rule(scope, &object.meta, spec, &mut findings);
            let conditions = self.matches(object.meta.kind, spec, &mut findings);
            let own = format!("rules.{index}.");
            let concerns_it =
                |field: &&String| field.starts_with(&own) || !field.starts_with("rules.");
            let unknown = object.unknown.iter().find(concerns_it).map(|field| {
                format!("kindlb does not implement {}", field.strip_prefix(&own).unwrap_or(field))
            });
            rule.route = compiled.name.clone();
            rule.name = spec.name.clone().unwrap_or_else(|| index.to_string());
            rule.fault = findings.unsupported.or(unknown);

            let rule = Arc::new(rule);
            compiled.entries.extend(
                conditions
                    .into_iter()
                    .map(|condition| Arc::new(Entry { condition, rule: rule.clone() })),
            );
            compiled.rules.push(rule);
            compiled.unresolved = compiled.unresolved.or(findings.unresolved);
        }
        compiled.rules.shrink_to_fit();
        compiled.entries.shrink_to_fit();
        compiled
    }

    fn rule(
        &mut self,
        scope: &mut Scope<'a>,
        route: &Meta,
        spec: &RouteRule,
        findings: &mut Findings,
    ) -> Rule {
        let mut backends = SmallVec::with_capacity(spec.backend_refs.len());
        for backend in &spec.backend_refs {
            if !route.kind.uses_proxy() {
                // The kernel serves TCP and UDP routes, which need no upstream.
                let unresolved = self.service_port(route, &backend.reference()).err();
                findings.unresolved = findings.unresolved.take().or(unresolved);
                continue;
            }
            backends.push(WeightedBackend {
                weight: backend.weight.unwrap_or(1),
                upstream: self.upstream(scope, route, &backend.reference(), findings),
                policies: self.filters(scope, route, &backend.filters, findings),
            });
        }
        // A timeout of zero is none.
        let mut timeout = |text: &Option<String>| {
            findings.check(duration(text.as_ref()?)).filter(|timeout| !timeout.is_zero())
        };
        let (request, backend) =
            (timeout(&spec.timeouts.request), timeout(&spec.timeouts.backend_request));
        let retry = spec.retry.as_ref().and_then(|spec| findings.check(retry(spec)));
        let mut policies: Policies = vec![Arc::new(AppendForwarded)];
        policies.extend(self.filters(scope, route, &spec.filters, findings));
        Rule {
            timeouts: Timeouts { request, backend, ..Timeouts::default() },
            retry,
            policies,
            backends,
            ..Rule::default()
        }
    }
}

fn duration(text: &str) -> Result<Duration, String> {
    let parsed = text.parse::<SignedDuration>().ok().and_then(|signed| signed.try_into().ok());
    parsed
        .ok_or_else(|| format!("{:?} is not a duration such as 500ms or 1m30s", shorten(text, 40)))
}

fn retry(spec: &RetrySpec) -> Result<Retry, String> {
    let attempts = spec.attempts.unwrap_or(DEFAULT_RETRIES);
    if attempts > limits::RETRIES {
        return Err(format!("retry.attempts is above the limit of {}", limits::RETRIES));
    }
    let backoff = spec.backoff.as_deref().map_or(Ok(DEFAULT_BACKOFF), duration)?;
    Ok(Retry { codes: spec.codes.clone(), attempts, backoff })
}

/// A route that names no host is for every host of its listeners.
pub fn hostnames(route: &RouteSpec) -> Vec<Hostname> {
    if route.hostnames.is_empty() {
        return vec![Hostname::default()];
    }
    route.hostnames.iter().map(|name| Hostname::new(Some(name))).collect()
}
