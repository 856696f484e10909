//! Conditions, and the entries of a status that each belong to one controller.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::model::gateway::{Object, Reference, is_our_controller};
use crate::model::text::{printable, shorten};
use crate::model::{Action, CONDITION, Update};

/// The `reason` and `message` of a Gateway API condition.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ConditionDetail {
    pub reason: Cow<'static, str>,
    pub message: String,
}

/// The message may quote user input, so it is escaped and shortened.
pub fn detail(reason: &'static str, message: impl AsRef<str>) -> ConditionDetail {
    ConditionDetail { reason: reason.into(), message: shorten(&printable(message.as_ref()), 900) }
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

/// Returns the list of conditions that takes the place of the one in `holder`. Other controllers' conditions stay.
pub fn conditions(wanted: &[(&str, Verdict)], holder: &Value, generation: i64) -> Value {
    let found = items(&holder["conditions"]);
    let ours = wanted.iter().map(|(kind, verdict)| {
        let (status, reason, message) = match verdict {
            Verdict::Yes => ("True", *kind, ""),
            Verdict::Noted(note) => ("True", &*note.reason, note.message.as_str()),
            Verdict::No(detail) => ("False", &*detail.reason, detail.message.as_str()),
        };
        let same = found.iter().find(|old| old["type"] == *kind && old["status"] == status);
        json!({
            "type": kind,
            "status": status,
            "reason": reason,
            "message": message,
            "observedGeneration": generation,
            "lastTransitionTime": same.map(|old| &old["lastTransitionTime"]),
        })
    });
    ours.chain(foreign(holder)).collect()
}

/// A condition whose type has a domain in front is another controller's, but for kindlb's own.
pub fn foreign(holder: &Value) -> impl Iterator<Item = Value> {
    let has_domain = |kind: &str| kind.contains('/') && kind != CONDITION;
    let found = items(&holder["conditions"]).iter();
    found.filter(move |condition| condition["type"].as_str().is_some_and(has_domain)).cloned()
}

/// Returns the update that gives an object these fields of its status and these annotations, unless it has them.
pub fn update<Spec>(
    object: &Object<Spec>,
    status: Value,
    annotations: &[(&'static str, Option<String>)],
) -> Option<Update> {
    let (meta, found) = (&object.meta, object.status.read());
    let differs = |(field, wanted): (&String, &Value)| match wanted {
        Value::Array(wanted) => wanted != items(&found[field]),
        _ => *wanted != found[field],
    };
    let changes_status = status.as_object().into_iter().flatten().any(differs);
    let mut annotations = BTreeMap::from_iter(annotations.iter().cloned());
    annotations.retain(|key, value| meta.annotations.get(*key) != value.as_ref());
    if !changes_status && annotations.is_empty() {
        return None;
    }
    // A write to a version of the API that has just gone gets 404, and must be made again in the new one.
    let version = format!("{}/{}", meta.api_version, meta.version);
    let action = Action::Status { meta: meta.clone(), status, annotations, changes_status };
    Some(Update::new(meta.to_string(), &version, action))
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
) -> Option<Update> {
    let status = object.status.read();
    let is_ours = |found: &Value| found["controllerName"].as_str().is_some_and(is_our_controller);
    if wanted.is_empty() && !items(&status[list]).iter().any(is_ours) {
        return None;
    }
    let written = |entry: &StatusEntry, found: &Value| {
        json!({
            key: entry.reference,
            "controllerName": entry.controller,
            "conditions": conditions(&entry.conditions, found, object.meta.generation),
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
    update(object, json!({list: entries}), &[])
}
