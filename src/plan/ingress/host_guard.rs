//! What one Ingress's annotations ask of a whole host, which is nginx's `server`.

use std::sync::Arc;

use super::member::{Member, shown};
use super::policies::{response_policies, script};
use super::rules::{Compiler, entry};
use crate::http::policy::{CertificateNeed, ClientCertificate, NotFound};
use crate::http::{ACME_CHALLENGES, Match, PathMatch, Policies, Rule};
use crate::model::Reason;

impl<'c> Compiler<'_, 'c> {
    pub(super) fn add_host_guard(&mut self) {
        if let Some(rule) = self.closing_rule().or_else(|| self.guarding_rule()) {
            self.routes().host_guard = Some(Arc::new(rule));
        }
    }

    fn closing_rule(&mut self) -> Option<Rule> {
        let closing =
            |member: &&'c Member| Some((*member, member.behaviour.why_host_closed.as_ref()?));
        let (closer, cause) = self.with_rules.iter().find_map(closing)?;
        let host = shown(self.host);
        let warning = format!("the Ingress {} closes all of {host}: {cause}", closer.name);
        for other in self.with_rules.iter().filter(|other| other.rank != closer.rank) {
            if other.paths_on(self.host).any(|path| !path.path.starts_with(ACME_CHALLENGES)) {
                self.shares.warn(other, Reason::IngressClosed.because(&warning));
            }
        }
        let fault = Some(format!("it closes its whole host: {cause}"));
        Some(Rule { fault, ..self.guarded(closer, host.to_owned()) })
    }

    fn guarding_rule(&mut self) -> Option<Rule> {
        let mut guards = Policies::new();
        let asking = self.oldest_with("auth-tls-secret", |member| {
            Some(member.behaviour.client_auth.as_ref()?.guard.check)
        });
        if let Some(member) = asking
            && let Some(auth) = member.behaviour.client_auth.as_deref()
        {
            let is_redirected =
                auth.guard.need == CertificateNeed::Valid && member.behaviour.redirects_if_tls;
            let redirect = is_redirected.then(|| self.redirect_to_https());
            guards.push(Arc::new(ClientCertificate { redirect, ..auth.guard.clone() }));
            self.compiled.client_auth = Some(auth.clone());
        }
        let with_snippet = self.oldest_with("server-snippet", |member| {
            Some(member.behaviour.server_snippet.as_ref()?.fingerprint)
        });
        // A snippet that loses still keeps out whom it denies.
        let mut denying = None;
        for &member in self.with_rules {
            let Some(snippet) = member.behaviour.server_snippet.as_deref() else { continue };
            if let Some(ranges) = self.source_ranges(member, &snippet.access) {
                guards.push(ranges);
                denying.get_or_insert(member);
            }
        }
        let with_steps = self.server_snippet().filter(|own| !own.steps.is_empty());
        guards.extend(with_steps.map(|own| script(own, true, Policies::new())));

        let owner = asking.or(denying).or(with_snippet).filter(|_| !guards.is_empty())?;
        let (route, name) = (&owner.route, shown(self.host));
        let rule = |policies| Rule {
            route: route.clone(),
            name: name.to_owned(),
            policies,
            ..Rule::default()
        };
        if with_steps.is_some() {
            let mut policies = response_policies(with_steps, None);
            policies.push(Arc::new(NotFound));
            self.routes().last_resort =
                Some(entry(Match::of_path(PathMatch::Remainder), rule(policies)));
        }
        Some(rule(guards))
    }

    /// Returns the oldest Ingress that has a value for the annotation, and warns those that have another.
    fn oldest_with(
        &mut self,
        annotation: &str,
        value: impl Fn(&Member) -> Option<u64>,
    ) -> Option<&'c Member> {
        let mut all = self.with_rules.iter().filter_map(|&member| Some((member, value(member)?)));
        let (oldest, winning) = all.next()?;
        for (other, _) in all.filter(|(_, own)| *own != winning) {
            self.shares
                .warn(other, oldest.lost_to(&format!("the {annotation} of {}", shown(self.host))));
        }
        Some(oldest)
    }
}
