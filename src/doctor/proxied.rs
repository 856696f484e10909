//! The hops of a Gateway or an Ingress. What lies behind the proxy is known only to the daemon.

use itertools::Itertools;

use super::{Diagnosis, Finding, state};
use crate::daemon::Survey;
use crate::model::text::{join, join_first};
use crate::model::{BalancerReport, ObjectId, Objects, Owner, OwnerKind, ProxiedReport, System};
use crate::plan::ingress::Server;

/// Returns the daemon's report. Only a state that answers is noted here.
pub fn note_served<'a>(
    diagnosis: &mut Diagnosis,
    survey: &'a Survey,
    owner: &Owner,
) -> Option<&'a BalancerReport> {
    let hop = state::hop_of(ObjectId::from(owner.clone()).kind);
    let report = survey.report_on(owner);
    let finding = match report {
        Some(report) if !report.state.answers() => return Some(report),
        Some(report) => Finding::ok(format!("it has {}", join(&report.addresses, " and "))),
        None if survey.report().is_none() => needs_daemon(),
        None => not_taken_up(),
    };
    diagnosis.note(hop, owner, finding).and(report)
}

pub fn note_pods(diagnosis: &mut Diagnosis, owner: &Owner, report: &ProxiedReport) {
    for pods in report.endpoints.chunk_by(|one, next| one.backend == next.backend) {
        let names = pods.iter().map(|pod| &pod.endpoint).unique();
        let finding = Finding::ok(format!("the proxy sends to {}", join_first(3, names, ", ")));
        diagnosis.note("pods", format!("{owner}: {}", pods[0].backend), finding);
    }
}

pub fn needs_daemon() -> Finding {
    let help = format!("run {}", System::THIS.privileged("kindlb start"));
    Finding::failed("no kindlb serves it, and its proxy is part of that process", help)
}

pub fn not_taken_up() -> Finding {
    Finding::failed("kindlb has not read it yet", "try again; if it stays so, see `kindlb logs`")
}

pub fn why_unserved(
    survey: &Survey,
    objects: &Objects,
    owner: &Owner,
    is_named: bool,
    said: &[&str],
) -> Finding {
    let id = ObjectId::from(owner.clone());
    let unserved = survey.report().into_iter().flat_map(|report| &report.unserved);
    let mut orphans = unserved.filter(|object| object.orphaned);
    if let Some(orphan) = orphans.find(|object| object.owner().as_ref() == Some(owner)) {
        return state::of_orphan(&id, &orphan.reason, said);
    }
    if owner.kind == OwnerKind::Gateway {
        return Finding::failed(
            "its GatewayClass is missing, or is another controller's",
            "set its gatewayClassName to kindlb",
        );
    }
    let ingress = objects.ingress.get(&owner.object).zip(objects.ingress.classes.as_ref());
    let settings = &survey.options.settings.ingress;
    let server = ingress.map(|(ingress, classes)| match settings.server_of(ingress, classes) {
        Server::Unknown(reason) if !ingress.has_foreign_address() => Server::Nobody(reason),
        server => server,
    });
    match server {
        Some(Server::Nobody(reason)) if is_named || survey.report().is_some() => {
            state::of_orphan(&id, &reason, said)
        }
        Some(Server::Nobody(reason)) => Finding::warning("it is not served", Some(reason)),
        Some(Server::Unknown(reason)) => {
            Finding::skipped(format!("kindlb does not serve it: {reason}"))
        }
        Some(Server::Another(reason)) => {
            Finding::skipped(format!("it is another controller's: {reason}"))
        }
        Some(Server::Kindlb) | None => not_taken_up(),
    }
}
