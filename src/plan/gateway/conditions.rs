//! Conditions, and the entries of a status that each belong to one controller.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::model::gateway::{GROUP, GatewayUpdate, Meta, Object, Reference, is_our_controller};
use crate::model::text::{printable, shorten};

/// The `reason` and `message` of a Gateway API condition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConditionDetail {
    pub reason: &'static str,
    pub message: String,
}

/// The message may quote user input, so it is escaped and shortened.
pub fn detail(reason: &'static str, message: impl AsRef<str>) -> ConditionDetail {
    ConditionDetail { reason, message: shorten(&printable(message.as_ref()), 900) }
}

/// Returns the detail for a field of a spec that kindlb does not know.
pub fn unknown_field(field: &str) -> ConditionDetail {
    detail("Invalid", format!("kindlb does not implement spec.{field}; remove it"))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The condition is true, and its reason is its own name.
    Yes,
    /// The condition is true, with a reason and a message of its own.
    Noted(ConditionDetail),
    No(ConditionDetail),
}

impl Verdict {
    pub fn unless(detail: Option<&ConditionDetail>) -> Self {
        detail.cloned().map_or(Self::Yes, Self::No)
    }
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Returns the list of conditions that takes the place of `found`. Other controllers' conditions stay.
pub fn conditions(wanted: &[(&str, Verdict)], found: &Value, generation: i64) -> Value {
    let ours = wanted.iter().map(|(kind, verdict)| {
        let (status, reason, message) = match verdict {
            Verdict::Yes => ("True", *kind, ""),
            Verdict::Noted(note) => ("True", note.reason, note.message.as_str()),
            Verdict::No(detail) => ("False", detail.reason, detail.message.as_str()),
        };
        let same = items(found).iter().find(|old| old["type"] == *kind && old["status"] == status);
        json!({
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "observedGeneration": generation,
            "lastTransitionTime": same.map(|old| &old["lastTransitionTime"]),
        })
    });
    ours.chain(foreign(found)).collect()
}

/// A condition whose type has a domain in front is another controller's.
pub fn foreign(found: &Value) -> impl Iterator<Item = Value> {
    items(found)
        .iter()
        .filter(|condition| condition["type"].as_str().is_some_and(|kind| kind.contains('/')))
        .cloned()
}

/// Returns the update that gives an object these fields of its status, unless it has them.
pub fn update<Spec>(object: &Object<Spec>, status: Value) -> Option<GatewayUpdate> {
    differs(object, &status)
        .then(|| GatewayUpdate::status(&object.meta, status, BTreeMap::new(), true))
}

pub fn differs<Spec>(object: &Object<Spec>, status: &Value) -> bool {
    let found = object.status.read();
    let is_same = |(field, wanted): (&String, &Value)| match wanted {
        Value::Array(wanted) => wanted == items(&found[field]),
        _ => *wanted == found[field],
    };
    !status.as_object().into_iter().flatten().all(is_same)
}

/// What kindlb says of a route for one of its parents, or of a policy for one Gateway.
#[derive(Debug)]
pub struct StatusEntry {
    pub reference: Reference,
    pub controller: String,
    pub conditions: Vec<(&'static str, Verdict)>,
}

/// The names of such a list in a status, and of the reference in each of its entries.
pub type EntryList = (&'static str, &'static str);
pub const PARENTS: EntryList = ("parents", "parentRef");
pub const ANCESTORS: EntryList = ("ancestors", "ancestorRef");

/// Returns the update that leaves `wanted` as kindlb's entries. Entries keep their order, so
/// that two controllers do not take turns at sorting the list.
pub fn entries_update<Spec>(
    object: &Object<Spec>,
    (list, key): EntryList,
    wanted: &[&StatusEntry],
) -> Option<GatewayUpdate> {
    let status = object.status.read();
    let is_ours = |found: &Value| found["controllerName"].as_str().is_some_and(is_our_controller);
    if wanted.is_empty() && !items(&status[list]).iter().any(is_ours) {
        return None;
    }
    let written = |entry: &StatusEntry, found: &Value| {
        json!({
            key: entry.reference,
            "controllerName": entry.controller,
            "conditions": conditions(&entry.conditions, &found["conditions"], object.meta.generation),
        })
    };
    let mut missing = wanted.to_vec();
    let mut entries = Vec::new();
    for found in items(&status[list]) {
        if !is_ours(found) {
            entries.push(found.clone());
        } else if let Some(place) =
            missing.iter().position(|entry| json!(entry.reference) == found[key])
        {
            entries.push(written(missing.remove(place), found));
        }
    }
    entries.extend(missing.into_iter().map(|entry| written(entry, &Value::Null)));
    update(object, json!({list: entries}))
}

/// Returns a reference to a Gateway, spelt out as the API server would store it.
pub fn reference_to(gateway: &Meta) -> Reference {
    Reference {
        group: Some(GROUP.to_owned()),
        kind: Some(gateway.kind.name().to_owned()),
        namespace: Some(gateway.name.namespace.to_string()),
        name: gateway.name.name.to_string(),
        ..Reference::default()
    }
}

/// What is wrong with a rule. Only the first problem of each kind is kept.
#[derive(Default)]
pub struct Findings {
    /// Why the whole rule answers 500.
    pub unsupported: Option<String>,
    /// Why one of the rule's backends answers 500.
    pub unresolved: Option<ConditionDetail>,
}

impl Findings {
    pub fn check<T>(&mut self, outcome: Result<T, String>) -> Option<T> {
        outcome.map_err(|cause| self.unsupported.get_or_insert(cause)).ok()
    }
}
