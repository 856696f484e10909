//! What the status of a Gateway or a ListenerSet says about its listeners.

use super::conditions::{Fault, Verdict, fault};
use crate::model::gateway::ApiKind;
use crate::model::text::join;

/// What a status says of a listener.
#[derive(Clone, Debug, Default)]
pub struct ListenerReport {
    pub name: String,
    pub kinds: Vec<ApiKind>,
    pub attached_routes: usize,
    pub rejection: Option<Fault>,
    pub is_conflicted: bool,
    pub unresolved: Option<Fault>,
    /// Why it serves nothing.
    pub obstacle: Option<Fault>,
}

impl ListenerReport {
    pub fn reject(&mut self, rejection: Fault) {
        self.obstacle.get_or_insert_with(|| fault("Invalid", &rejection.message));
        self.rejection.get_or_insert(rejection);
    }

    pub fn lacks(&mut self, unresolved: Fault) {
        self.obstacle.get_or_insert_with(|| fault("Invalid", &unresolved.message));
        self.unresolved.get_or_insert(unresolved);
    }
}

/// Names the listeners that serve nothing, if there are any.
pub fn invalid(reports: &[ListenerReport]) -> Option<Fault> {
    let faults = reports.iter().filter_map(|report| {
        Some(format!("{}: {}", report.name, report.obstacle.as_ref()?.message))
    });
    Some(join(faults, "; "))
        .filter(|message| !message.is_empty())
        .map(|message| fault("ListenersNotValid", message))
}

/// A Gateway is accepted as long as one of its listeners is.
pub fn acceptance(reports: &[ListenerReport]) -> Verdict {
    match invalid(reports) {
        None => Verdict::Yes,
        Some(fault) if reports.iter().any(|report| report.rejection.is_none()) => {
            Verdict::Noted(fault)
        }
        Some(fault) => Verdict::No(fault),
    }
}

pub fn unresolved(reports: &[ListenerReport]) -> Option<Fault> {
    reports.iter().find_map(|report| {
        Some(fault(
            "ListenersNotResolved",
            format!("{}: {}", report.name, report.unresolved.as_ref()?.message),
        ))
    })
}
