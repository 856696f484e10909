//! The two kinds of patch that kindlb sends.

use serde_json::{Value, json};

/// Applies a JSON merge patch (RFC 7386).
pub fn merge(target: &mut Value, patch: &Value) {
    let Value::Object(changes) = patch else { return target.clone_from(patch) };
    if !target.is_object() {
        *target = json!({});
    }
    for (name, change) in changes {
        match change {
            Value::Null => drop(target.as_object_mut().unwrap().remove(name)),
            change => merge(&mut target[name], change),
        }
    }
}

/// Applies a strategic merge patch. Finalizers merge by value, conditions by type, and other lists are replaced.
pub fn merge_strategically(target: &mut Value, mut patch: Value) {
    let mut take = |parent: &str, field: &str| {
        let taken = patch.get_mut(parent).and_then(|value| value.as_object_mut()?.remove(field));
        items(&taken.unwrap_or_default())
    };
    let added = take("metadata", "finalizers");
    let removed = take("metadata", "$deleteFromPrimitiveList/finalizers");
    let changed_conditions = take("status", "conditions");
    merge(target, &patch);

    let mut finalizers = items(&target["metadata"]["finalizers"]);
    finalizers.retain(|finalizer| !removed.contains(finalizer) && !added.contains(finalizer));
    finalizers.extend(added);
    target["metadata"]["finalizers"] = json!(finalizers);

    let mut conditions = items(&target["status"]["conditions"]);
    for change in changed_conditions {
        let position = conditions.iter().position(|old| old["type"] == change["type"]);
        match position {
            _ if change["$patch"] == "delete" => {
                conditions.retain(|old| old["type"] != change["type"]);
            }
            Some(position) => merge(&mut conditions[position], &change),
            None => conditions.push(change),
        }
    }
    merge(
        target,
        &json!({"status": {"conditions": (!conditions.is_empty()).then_some(conditions)}}),
    );
}

/// Returns the items of a list, or none for a field that is missing.
pub fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}
