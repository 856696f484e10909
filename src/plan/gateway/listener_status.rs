//! What the status of a Gateway or a ListenerSet says about its listeners.

use super::conditions::{ConditionDetail, Verdict, detail};
use crate::model::gateway::ApiKind;
use crate::model::text::join;

/// What a status says of a listener.
#[derive(Clone, Debug, Default)]
pub struct ListenerReport {
    pub name: String,
    pub kinds: Vec<ApiKind>,
    pub attached_routes: usize,
    pub not_accepted: Option<ConditionDetail>,
    pub is_conflicted: bool,
    pub unresolved: Option<ConditionDetail>,
    /// Why the listener serves nothing.
    pub not_programmed: Option<ConditionDetail>,
}

impl ListenerReport {
    pub fn reject(&mut self, not_accepted: ConditionDetail) {
        self.not_programmed.get_or_insert_with(|| detail("Invalid", &not_accepted.message));
        self.not_accepted.get_or_insert(not_accepted);
    }

    pub fn lacks(&mut self, unresolved: ConditionDetail) {
        self.not_programmed.get_or_insert_with(|| detail("Invalid", &unresolved.message));
        self.unresolved.get_or_insert(unresolved);
    }
}

/// Names the listeners that serve nothing, if there are any.
pub fn invalid(reports: &[ListenerReport]) -> Option<ConditionDetail> {
    let messages = reports.iter().filter_map(|report| {
        Some(format!("{}: {}", report.name, report.not_programmed.as_ref()?.message))
    });
    Some(join(messages, "; "))
        .filter(|message| !message.is_empty())
        .map(|message| detail("ListenersNotValid", message))
}

/// A Gateway is accepted as long as one of its listeners is.
pub fn acceptance(reports: &[ListenerReport]) -> Verdict {
    match invalid(reports) {
        None => Verdict::Yes,
        Some(detail) if reports.iter().any(|report| report.not_accepted.is_none()) => {
            Verdict::Noted(detail)
        }
        Some(detail) => Verdict::No(detail),
    }
}

pub fn unresolved(reports: &[ListenerReport]) -> Option<ConditionDetail> {
    reports.iter().find_map(|report| {
        Some(detail(
            "ListenersNotResolved",
            format!("{}: {}", report.name, report.unresolved.as_ref()?.message),
        ))
    })
}
