//! The policies that an Ingress's annotations give each of its rules.

use std::sync::Arc;

use http::HeaderValue;
use http::header::AUTHORIZATION;

use super::member::{HTTP, HTTPS, Member};
use super::rules::Compiler;
use super::snippet::Snippet;
use crate::http::policy::{
    AnyOf, AuthProtocol, ErrorBackend, ExternalAuth, KeepClientHeaders, Permission,
    RedirectToHttps, ReplaceForwarded, RequestId, Script, SourceRanges, Step, TemplateEdit,
    TemplateRequestHeaders, TemplateResponseHeaders,
};
use crate::http::{ACME_CHALLENGES, Callee, Policies, Policy};
use crate::model::text::join;
use crate::model::{Port, Reason, Sources};

/// ingress-nginx's `default_type`.
const DEFAULT_TYPE: HeaderValue = HeaderValue::from_static("text/html");

fn shared(policy: impl Policy + 'static) -> Arc<dyn Policy> {
    Arc::new(policy)
}

pub fn script(snippet: &Snippet, is_for_host: bool, rest: Policies) -> Arc<dyn Policy> {
    let content_type = snippet.default_type.clone().unwrap_or(DEFAULT_TYPE);
    shared(Script { steps: snippet.steps.clone(), content_type, is_for_host, rest })
}

fn request_headers(edits: Vec<TemplateEdit>) -> Option<Arc<dyn Policy>> {
    (!edits.is_empty()).then(|| shared(TemplateRequestHeaders(edits)))
}

/// As in nginx, the host's `add_header` and `proxy_hide_header` count only where the path has none.
pub fn response_policies(of_host: Option<&Snippet>, own: Option<&Snippet>) -> Policies {
    let both = || of_host.into_iter().chain(own);
    let added = both().map(|snippet| &snippet.added_headers).rfind(|edits| !edits.is_empty());
    let more = both().flat_map(|snippet| &snippet.more_headers);
    let edits = Vec::from_iter(more.chain(added.into_iter().flatten()).cloned());
    let mut rewrite = own.map(|snippet| snippet.rewrite.clone()).unwrap_or_default();
    if let Some(of_host) = of_host.filter(|_| rewrite.hidden.is_empty()) {
        rewrite.hidden.clone_from(&of_host.rewrite.hidden);
    }
    let rewrite = (!rewrite.is_empty()).then(|| shared(rewrite));
    let headers = (!edits.is_empty()).then(|| shared(TemplateResponseHeaders(edits)));
    rewrite.into_iter().chain(headers).collect()
}

/// ingress-nginx asks for no credentials on the path of an ACME challenge.
fn needs_credentials(path: Option<&str>) -> bool {
    !path.is_some_and(|path| path.starts_with(ACME_CHALLENGES.trim_end_matches('/')))
}

impl Compiler<'_, '_> {
    pub(super) fn source_ranges(
        &mut self,
        member: &Member,
        rules: &[(Permission, Sources)],
    ) -> Option<Arc<dyn Policy>> {
        if rules.is_empty() {
            return None;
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
        Some(shared(SourceRanges {
            rules: rules.to_vec(),
            own: self.proxy.own_addresses(),
            gateways,
        }))
    }

    /// The source ranges run before all other policies, unless credentials can make up for them.
    pub(super) fn first_guard(&mut self, member: &Member) -> Option<Arc<dyn Policy>> {
        let behaviour = &member.behaviour;
        if behaviour.authentication.as_ref().is_some_and(|own| own.satisfies_any) {
            return None;
        }
        self.source_ranges(member, &behaviour.access)
    }

    /// Returns the guards that [`first_guard`](Self::first_guard) leaves.
    fn credential_guards(&mut self, member: &Member, path: Option<&str>) -> Policies {
        let behaviour = &member.behaviour;
        let Some(authentication) = &behaviour.authentication else { return Policies::new() };
        let mut guards = Policies::new();
        if needs_credentials(path) {
            guards.extend(authentication.password.clone());
            if let Some(service) = &authentication.service {
                let callee = self.auth_service(member, &service.origin);
                let protocol = AuthProtocol::Nginx(service.protocol.clone());
                let timeout = behaviour.stalls.read;
                guards.push(shared(ExternalAuth { callee, protocol, body_limit: None, timeout }));
            }
        }
        if !authentication.satisfies_any {
            return guards;
        }
        // To nginx a client that no entry has is not admitted by the list, and must have credentials.
        let mut access = behaviour.access.clone();
        access.extend((!guards.is_empty()).then_some((Permission::Deny, Sources::Anyone)));
        let ranges = self.source_ranges(member, &access).filter(|_| !behaviour.access.is_empty());
        vec![shared(AnyOf(ranges.into_iter().chain(guards).collect()))]
    }

    /// Returns the guards of a path, but for the first, for the requests that another rule serves.
    pub(super) fn further_guards(&mut self, member: &Member, path: &str) -> Policies {
        let refusal =
            member.behaviour.snippet.iter().flat_map(|own| &own.steps).find(|step| step.refuses());
        let refusal =
            refusal.map(|step: &Step| Snippet { steps: vec![step.clone()], ..Snippet::default() });
        let refusal = refusal.map(|snippet| script(&snippet, false, Policies::new()));
        refusal.into_iter().chain(self.credential_guards(member, Some(path))).collect()
    }

    /// Returns all but the first guard, in the order of nginx's phases. `path` is the rule's as it is written.
    pub(super) fn other_policies(&mut self, member: &Member, path: Option<&str>) -> Policies {
        let behaviour = &member.behaviour;
        let (snippet, of_host) = (behaviour.snippet.as_deref(), self.server_snippet());
        let mut policies = Policies::from_iter(behaviour.is_for_nginx.then(|| shared(RequestId)));
        if behaviour.redirects_to_https || (behaviour.redirects_if_tls && self.has_tls) {
            policies.push(shared(self.redirect_to_https()));
        }
        policies.extend(behaviour.cors.clone());
        let rewrite = path.and_then(|path| behaviour.rewrite_of(path));
        let rewrites =
            behaviour.redirect.iter().chain(&behaviour.forwarded_prefix).chain(rewrite).cloned();
        match snippet.filter(|snippet| !snippet.steps.is_empty()) {
            Some(snippet) => policies.push(script(snippet, false, rewrites.collect())),
            None => policies.extend(rewrites),
        }
        policies.extend(behaviour.rate_limit.clone());

        let authentication = behaviour.authentication.as_deref();
        let service = authentication.and_then(|own| own.service.as_ref());
        let inputs = of_host.into_iter().chain(snippet).flat_map(|own| own.input_headers.clone());
        policies.extend(request_headers(inputs.collect()));
        if snippet.or(of_host).is_some() || behaviour.balance_by.is_some() {
            policies.push(shared(KeepClientHeaders));
        }
        policies.push(shared(ReplaceForwarded { drops_unusual_names: behaviour.is_for_nginx }));
        policies.extend(self.credential_guards(member, path));

        policies.extend(behaviour.upstream_host.clone());
        let has_password =
            authentication.is_some_and(|own| own.password.is_some()) && needs_credentials(path);
        let for_backend = (has_password.then(|| TemplateEdit::clear(AUTHORIZATION)).into_iter())
            .chain(service.into_iter().flat_map(|own| own.for_backend.clone()))
            .chain(snippet.into_iter().flat_map(|own| own.proxy_headers.clone()));
        policies.extend(request_headers(for_backend.collect()));
        policies.extend(response_policies(of_host, snippet));
        policies.extend(self.error_backend(member));
        policies
    }

    fn error_backend(&mut self, member: &Member) -> Option<Arc<dyn Policy>> {
        let statuses = member.behaviour.error_statuses.clone().filter(|all| !all.is_empty())?;
        let callee = self.error_service(member).map(Callee::Upstream);
        Some(shared(ErrorBackend { statuses, callee }))
    }

    pub(super) fn redirect_to_https(&self) -> RedirectToHttps {
        let host_port = |number| {
            self.host_ports.iter().find(|open| open.port == Port::tcp(number)).map(|open| open.host)
        };
        RedirectToHttps { host_ports: host_port(HTTP).zip(host_port(HTTPS)) }
    }
}
