//! What a route's health takes from a listener, beside the Gateway's spec.

use super::listeners::Listener;
use crate::http::Hostname;
use crate::model::{Health, Reason};
use crate::plan::proxied::wrong_hosts;

#[derive(Clone, PartialEq)]
pub struct ListenerFacts {
    name: String,
    hostname: Hostname,
    why_broken: Option<String>,
    /// The hosts that its certificates are for.
    certified: Vec<String>,
}

impl ListenerFacts {
    pub fn of(listener: &Listener<'_>) -> Self {
        let pairs = listener.tls.iter().flat_map(|tls| &tls.certificates);
        Self {
            name: listener.entry.name.clone(),
            hostname: listener.hostname.clone(),
            why_broken: listener.report.not_programmed.as_ref().map(|why| why.message.clone()),
            certified: pairs.flat_map(|pair| pair.hosts()).collect(),
        }
    }

    /// Tells whether clients of these hosts get through the listener.
    pub fn health(&self, hosts: &[Hostname]) -> Health {
        let name = &self.name;
        if let Some(cause) = &self.why_broken {
            let message = format!("the listener {name} serves nothing: {cause}");
            return Health::failing(Reason::InvalidListener.because(message));
        }
        let served = hosts.iter().filter(|host| host.intersects(&self.hostname));
        let exact = served.filter_map(|host| host.exact().or(self.hostname.exact()));
        Health::answering(wrong_hosts(&self.certified, exact).map(|cause| {
            Reason::InvalidCertificate.because(format!("the listener {name} has a {cause}"))
        }))
    }
}
