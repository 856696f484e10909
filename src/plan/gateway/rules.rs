//! Compiles a route's rules for the route tables. A rule with an unsupported feature answers 500.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::jiff::SignedDuration;

use super::backends::first_unresolved;
use super::compiler::Compiler;
use super::conditions::ConditionDetail;
use crate::http::policy::AppendForwarded;
use crate::http::{Entry, Retry, Rule, WeightedBackend};
use crate::model::gateway::{ApiKind, Object, RetrySpec, RouteRule, RouteSpec};
use crate::model::text::shorten;
use crate::plan::limits;

/// Gateway API leaves the retries and the backoff to the implementation.
const DEFAULT_RETRIES: u32 = 2;
const DEFAULT_BACKOFF: Duration = Duration::from_millis(25);

impl Compiler<'_, '_> {
    /// Fills in the attachment, and returns the first reference that cannot be resolved.
    pub(super) fn compile(mut self, route: &Object<RouteSpec>) -> Option<ConditionDetail> {
        // If no rule can be parsed, a catch-all rule answers 500 in their place.
        let stand_in =
            (route.spec.rules.is_empty() && !route.unknown.is_empty()).then(RouteRule::default);
        for (index, spec) in route.spec.rules.iter().chain(&stand_in).enumerate() {
            if route.meta.kind == ApiKind::TlsRoute && index > 0 {
                self.fault = Some("only the first rule of a TLSRoute can match".to_owned());
            }
            let (mut rule, conditions) = (self.rule(spec), self.matches(spec));
            rule.name = spec.name.clone().unwrap_or_else(|| index.to_string());
            rule.fault = self.fault.take().or_else(|| unknown_in_rule(route, index));

            let rule = Arc::new(rule);
            let entry = |condition| Arc::new(Entry { condition, rule: rule.clone() });
            self.attachment.entries.extend(conditions.into_iter().map(entry));
            self.attachment.rules.push(rule);
        }
        self.attachment.rules.shrink_to_fit();
        self.attachment.entries.shrink_to_fit();
        self.attachment.upstreams.shrink_to_fit();
        if route.meta.kind.uses_proxy() {
            self.unresolved
        } else {
            first_unresolved(self.proxy, route)
        }
    }

    fn rule(&mut self, spec: &RouteRule) -> Rule {
        let mut rule = Rule { route: self.attachment.name.clone(), ..Rule::default() };
        // The kernel serves TCP and UDP routes, which need no upstream.
        if self.route.kind.uses_proxy() {
            let backends = spec.backend_refs.iter().map(|backend| WeightedBackend {
                weight: backend.weight.unwrap_or(1),
                upstream: self.upstream(&backend.reference()),
                policies: self.filters(&backend.filters),
            });
            rule.backends = Vec::from_iter(backends).into();
        }
        // A timeout of zero is none.
        let mut timeout = |text: &Option<String>| {
            self.check(duration(text.as_ref()?)).filter(|timeout| !timeout.is_zero())
        };
        rule.timeouts.request = timeout(&spec.timeouts.request);
        rule.timeouts.backend = timeout(&spec.timeouts.backend_request);
        rule.retry = spec.retry.as_ref().and_then(|spec| self.check(retry(spec)));
        rule.policies = vec![Arc::new(AppendForwarded)];
        rule.policies.extend(self.filters(&spec.filters));
        rule
    }
}

/// An unknown field outside the rules concerns each of them.
fn unknown_in_rule(route: &Object<RouteSpec>, index: usize) -> Option<String> {
    let own = format!("rules.{index}.");
    let mut fields = route.unknown.iter();
    let field = fields.find(|field| field.starts_with(&own) || !field.starts_with("rules."))?;
    Some(format!("kindlb does not implement {}", field.strip_prefix(&own).unwrap_or(field)))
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
