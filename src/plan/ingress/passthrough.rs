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
    pub(super) fn pass_through(&mut self, position: usize) {
        let (members, host) = (self.members, self.host);
        let member = members[position];
        if !member.passes_tls_through() || host.is_empty() {
            return;
        }
        let Some(backend) = member.passthrough_backend(host) else {
            return self.shares[position].warn(Reason::InvalidRule.because(format!(
                "ssl-passthrough applies only to the path /, which it lacks on {host}, so kindlb ends TLS there"
            )));
        };
        let what = format!("TLS for {host}");
        let others = (0..members.len())
            .filter(|other| *other != position && has_host_in(members[*other], host));
        let (older, younger): (Vec<usize>, Vec<usize>) =
            others.partition(|other| *other < position);
        if let Some(older) = older.first() {
            self.shares[position].warn(members[*older].lost_to(&what));
        } else if self.routes().host_guard.is_none() {
            younger.into_iter().for_each(|other| self.shares[other].warn(member.lost_to(&what)));
            self.compiled.passthrough =
                Some(Arc::new(self.rule(position, host.to_owned(), Some(backend), None)));
        }
    }
}
