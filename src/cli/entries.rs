//! The Services, Gateways, routes and Ingresses of a report as one list, each with its state and URL.

use std::collections::HashMap;

use super::link::{self, Link};
use crate::model::{ObjectId, OwnerKind, Report, Selection, State, WarningReport};

#[derive(Clone, Debug)]
pub struct Entry {
    pub id: ObjectId,
    /// A name that commands take. It has the cluster only if there are several.
    pub name: String,
    pub state: State,
    /// Why it is not ready.
    pub message: Option<String>,
    /// What else is wrong with it.
    pub warnings: Vec<String>,
    pub link: Option<Link>,
}

impl Entry {
    pub fn cause(&self) -> &str {
        self.message.as_deref().unwrap_or("it has not been observed yet")
    }
}

pub fn name_in(report: &Report, id: &ObjectId) -> String {
    match report.clusters.len() {
        0 | 1 => format!("{}/{}", id.kind.prefix(), id.object),
        _ => id.to_string(),
    }
}

/// An object that no controller serves is an entry too, and is pending.
pub fn entries(report: &Report) -> Vec<Entry> {
    let mut links = link::all(report);
    let mut entry = |id: ObjectId, state: State, message: Option<String>| Entry {
        name: name_in(report, &id),
        link: links.remove(&id).and_then(link::best),
        id,
        state,
        message,
        warnings: Vec::new(),
    };
    let mut entries = Vec::new();
    for (owner, balancer) in report.balancers() {
        let note = balancer.note.as_ref().filter(|_| balancer.message.is_none());
        let mut warnings = Vec::from_iter(note.cloned());
        for WarningReport { reason, message } in &balancer.warnings {
            if balancer.message.as_ref().or(note).is_none_or(|text| !text.contains(message)) {
                warnings.push(format!("{reason}: {message}"));
            }
        }
        entries.push(Entry {
            warnings,
            ..entry(owner.into(), balancer.state, balancer.message.clone())
        });
    }
    for route in &report.routes {
        entries.extend(route.id().map(|id| entry(id, route.state, route.message.clone())));
    }
    for object in report.unserved.iter().filter(|object| object.orphaned) {
        let cause = format!("it is not served: {}", object.reason);
        entries.extend(object.owner().map(|own| entry(own.into(), State::Pending, Some(cause))));
    }
    entries.sort_by(|one, other| one.id.cmp(&other.id));
    entries
}

/// Returns the entries of what a name means. For a host, one whose rules for it all fail is failing.
pub fn selected(report: &Report, all: &[Entry], found: &Selection) -> Vec<Entry> {
    let mut own = Vec::from_iter(all.iter().filter(|own| found.objects.contains(&own.id)).cloned());
    for entry in own.iter_mut().filter(|entry| entry.state == State::Degraded) {
        let host = found.host.as_deref();
        if let Some(cause) =
            host.and_then(|host| report.why_host_fails(&entry.id, host, entry.cause()))
        {
            (entry.state, entry.message) = (State::Failing, Some(cause));
        }
    }
    own
}

/// Fills in the field `url` of each object, for `status -o json`.
pub fn add_urls(report: &mut Report, entries: &[Entry]) {
    let with_url = |entry: &Entry| Some((entry.id.clone(), entry.link.as_ref()?.url()));
    let mut urls: HashMap<ObjectId, String> = entries.iter().filter_map(with_url).collect();
    let services = report.services.iter_mut().map(|service| (OwnerKind::Service, service));
    let gateways = report.gateways.iter_mut().map(|own| (OwnerKind::Gateway, &mut own.balancer));
    let ingresses = report.ingresses.iter_mut().map(|own| (OwnerKind::Ingress, &mut own.balancer));
    for (kind, balancer) in services.chain(gateways).chain(ingresses) {
        balancer.url = urls.remove(&balancer.owner(kind).into());
    }
    for route in &mut report.routes {
        route.url = route.id().and_then(|id| urls.remove(&id));
    }
}
