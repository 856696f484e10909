//! What the status of a Gateway or a ListenerSet says about its listeners.

use std::sync::Arc;

use super::conditions::{ConditionDetail, Verdict, detail};
use crate::model::gateway::{ApiKind, ListenerSetSpec, Object};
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

/// A ListenerSet that names a Gateway.
#[derive(Clone, Debug)]
pub struct SetPlan {
    pub object: Arc<Object<ListenerSetSpec>>,
    /// Why the Gateway does not take its listeners.
    pub not_accepted: Option<ConditionDetail>,
    pub listeners: Vec<ListenerReport>,
}

/// Names the listeners that serve nothing, if there are any.
pub fn invalid(reports: &[ListenerReport]) -> Option<ConditionDetail> {
    let messages = reports.iter().filter_map(|report| {
        Some(format!("{}: {}", report.name, report.not_programmed.as_ref()?.message))
    });
    let message = join(messages, "; ");
    (!message.is_empty()).then(|| detail("ListenersNotValid", message))
}

/// A Gateway or a ListenerSet that is valid in itself is accepted as long as one of its listeners `counts`.
pub fn acceptance(
    not_accepted: Option<&ConditionDetail>,
    reports: &[ListenerReport],
    counts: fn(&ListenerReport) -> bool,
) -> Verdict {
    match (not_accepted, invalid(reports)) {
        (None, Some(invalid)) if reports.iter().any(counts) => Verdict::Noted(invalid),
        (None, Some(invalid)) => Verdict::No(invalid),
        (not_accepted, _) => Verdict::unless(not_accepted),
    }
}

pub fn unresolved(reports: &[ListenerReport]) -> Option<ConditionDetail> {
    reports.iter().find_map(|report| {
        let message = format!("{}: {}", report.name, report.unresolved.as_ref()?.message);
        Some(detail("ListenersNotResolved", message))
    })
}
