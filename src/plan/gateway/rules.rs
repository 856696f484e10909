//! Compiles a route's rules for the route tables. A rule with an unsupported feature answers 500.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderName;
use k8s_openapi::jiff::SignedDuration;

use super::backends::first_unresolved;
use super::compiler::Compiler;
use super::conditions::ConditionDetail;
use crate::http::policy::AppendForwarded;
use crate::http::{
    Affinity, Carrier, Entry, Retry, Rule, SessionCookie, WeightedBackend, is_control_header,
};
use crate::model::gateway::{ApiKind, Object, RetrySpec, RouteRule, RouteSpec, SessionSpec};
use crate::model::stable_hash;
use crate::model::text::{is_not, shorten};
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
            let session = spec.session_persistence.as_ref().map(|spec| session(spec, &rule));
            rule.affinity = session.and_then(|session| self.check(session)).map(Arc::new);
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
        rule.timeouts.request = self.check(time_limit(&spec.timeouts.request)).flatten();
        rule.timeouts.backend = self.check(time_limit(&spec.timeouts.backend_request)).flatten();
        // The kernel serves TCP and UDP routes, which need no upstream.
        if self.route.kind.uses_proxy() {
            let backends = spec.backend_refs.iter().map(|backend| WeightedBackend {
                weight: backend.weight.unwrap_or(1),
                upstream: self
                    .upstream(&backend.reference(), self.route.kind == ApiKind::GrpcRoute),
                policies: self.filters(&backend.filters, rule.timeouts.request),
            });
            rule.backends = Vec::from_iter(backends).into();
        }
        rule.retry = spec.retry.as_ref().and_then(|spec| self.check(retry(spec))).map(Box::new);
        rule.policies = vec![Arc::new(AppendForwarded)];
        rule.policies.extend(self.filters(&spec.filters, rule.timeouts.request));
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

/// A limit of zero is none.
fn time_limit(text: &Option<String>) -> Result<Option<Duration>, String> {
    let Some(text) = text else { return Ok(None) };
    Ok(Some(duration(text)?).filter(|limit| !limit.is_zero()))
}

fn retry(spec: &RetrySpec) -> Result<Retry, String> {
    let attempts = spec.attempts.unwrap_or(DEFAULT_RETRIES);
    if attempts > limits::RETRIES {
        return Err(format!("retry.attempts is above the limit of {}", limits::RETRIES));
    }
    let backoff = spec.backoff.as_deref().map_or(Ok(DEFAULT_BACKOFF), duration)?;
    Ok(Retry { codes: spec.codes.clone(), attempts, backoff, conditions: None })
}

fn session(spec: &SessionSpec, rule: &Rule) -> Result<Affinity, String> {
    let lifetime = time_limit(&spec.absolute_timeout)?;
    // Each rule has a session of its own.
    let generated =
        || format!("kindlb-{:016x}", stable_hash(&format!("{} {}", rule.route, rule.name)));
    let given =
        [&spec.cookie.name, &spec.header.name, &spec.session_name].into_iter().flatten().next();
    let name = given.cloned().unwrap_or_else(generated);
    let header: HeaderName =
        name.parse().map_err(|_| is_not(&name, "the name of a cookie or a header"))?;
    let carrier = match spec.r#type.as_deref() {
        None | Some("Cookie") => {
            let path = spec.cookie.path.clone();
            let is_stray = |character: char| !character.is_ascii_graphic() || character == ';';
            if let Some(path) = path.as_ref().filter(|path| path.contains(is_stray)) {
                return Err(is_not(path, "a cookie's path"));
            }
            let age =
                lifetime.filter(|_| spec.cookie.lifetime_type.as_deref() == Some("Permanent"));
            let age = age.map(|age| format!("; Max-Age={}", age.as_secs_f64().ceil()));
            let attributes = format!("; HttpOnly{}", age.unwrap_or_default());
            Carrier::Cookie(SessionCookie { name, path, attributes, is_secure: false })
        }
        Some("Header") if is_control_header(&header) => {
            return Err(format!("the header {header} cannot carry a session"));
        }
        Some("Header") => Carrier::Header(header),
        Some(other) => {
            return Err(format!("kindlb does not implement sessions of the type {other}"));
        }
    };
    Ok(Affinity { carrier, lifetime })
}
