//! A host whose TLS goes unread to a pod.

use std::sync::Arc;

use super::member::{Member, wildcard_over};
use super::rules::Compiler;
use crate::model::Reason;

/// Tells whether the Ingress has a rule for this host, or for one under it if that is a wildcard.
pub fn has_host_in(member: &Member, host: &str) -> bool {
    member.hosts().any(|own| own == host || wildcard_over(own).as_deref() == Some(host))
}

impl Compiler<'_, '_> {
    /// A closed host passes nothing through, so that its clients are told why.
    pub(super) fn pass_through(&mut self, member: &Member) {
        let host = self.host;
        if !member.passes_tls_through() || host.is_empty() {
            return;
        }
        let Some(backend) = member.passthrough_backend(host) else {
            return self.shares.warn(member, Reason::InvalidRule.because(format!(
                "ssl-passthrough applies only to the path /, which it lacks on {host}, so kindlb ends TLS there"
            )));
        };
        let what = format!("TLS for {host}");
        let others = self
            .members
            .iter()
            .filter(|other| other.rank != member.rank && has_host_in(other, host));
        if let Some(older) = others.clone().find(|other| other.rank < member.rank) {
            self.shares.warn(member, older.lost_to(&what));
        } else if let Some(guard) = self.routes().host_guard.clone() {
            let warning = format!(
                "ssl-passthrough would hide the requests from the guard of the {} on {host}, so kindlb ends TLS",
                guard.route
            );
            self.shares.warn(member, Reason::InvalidAnnotation.because(warning));
        } else {
            others.for_each(|younger| self.shares.warn(younger, member.lost_to(&what)));
            let rule = self.rule(member, host.to_owned(), Some(backend), None);
            self.compiled.passthrough = Some(Arc::new(rule));
        }
    }
}
