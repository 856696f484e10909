//! The hosts whose TLS goes unread to a pod.

use std::sync::Arc;

use super::rules::Compiler;
use super::{Member, wildcard_over};
use crate::model::{IngressBackend, Reason};

impl<'a> Member<'a> {
    /// Returns the backend that gets a host's TLS unread. As in ingress-nginx, only that of `/` can,
    /// because the paths of its requests cannot be seen.
    pub(super) fn passthrough_backend(&self, host: &str) -> Option<&'a IngressBackend> {
        if !self.behaviour.passes_tls_through || host.is_empty() {
            return None;
        }
        let root = self.paths().find(|(own, path)| *own == host && path.path == "/");
        root.map(|(_, path)| &path.backend).or(self.object.default_backend.as_ref())
    }

    /// Tells whether it has a rule for this host, or for one under it if that is a wildcard.
    fn has_host_in(&self, host: &str) -> bool {
        self.hosts().any(|own| own == host || wildcard_over(own).is_some_and(|it| it == host))
    }
}

impl Compiler<'_, '_, '_> {
    /// A closed Ingress or host passes nothing through, so that its clients are told why.
    pub(super) fn pass_through(&mut self, position: usize) {
        let members = self.members;
        let member = &members[position];
        if !member.behaviour.passes_tls_through || member.behaviour.closure.is_some() {
            return;
        }
        for host in member.hosts() {
            let Some(backend) = member.passthrough_backend(host) else {
                self.plans[position].warn(Reason::InvalidRule.because(if host.is_empty() {
                    "ssl-passthrough goes by the server name, so give each rule a host".to_owned()
                } else {
                    format!(
                        "ssl-passthrough applies only to the path /, which it lacks on {host}, so kindlb ends TLS there"
                    )
                }));
                continue;
            };
            let what = format!("TLS for {host}");
            let others =
                (0..members.len()).filter(|it| *it != position && members[*it].has_host_in(host));
            let (older, younger): (Vec<usize>, Vec<usize>) = others.partition(|it| *it < position);
            if let Some(older) = older.first() {
                self.plans[position].warn(members[*older].lost_to(&what));
            } else if self.host(host).host_guard.is_none() {
                younger.into_iter().for_each(|it| self.plans[it].warn(member.lost_to(&what)));
                let rule = self.rule(position, (host, host.to_owned()), Some(backend), None);
                self.passed_through.entry(host.to_owned()).or_insert(Arc::new(rule));
            }
        }
    }
}
