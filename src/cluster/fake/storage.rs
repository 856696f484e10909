//! The fake server's objects, and the rules by which they change.
//!
//! It has resource versions and conflicts, the status subresource, finalizers, generations, the
//! field manager of `status.loadBalancer.ingress`, and the defaults and checks of a Service.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::networking::v1::Ingress;
use k8s_openapi::jiff::Timestamp;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::patch::{items, merge};

pub const DEFINITIONS: &str = "customresourcedefinitions";
pub const GATEWAY_GROUP: &str = "gateway.networking.k8s.io";
const ADDRESSES: &str = "/status/loadBalancer/ingress";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub plural: String,
    pub namespace: String,
    pub name: String,
}

/// The resource itself, or its status subresource.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Main,
    Status,
}

/// An HTTP status code, with the message.
#[derive(Debug)]
pub struct Refusal(pub u16, pub &'static str);

pub const NOT_FOUND: Refusal = Refusal(404, "not found");

pub struct Change {
    pub version: usize,
    pub key: Key,
    /// It is `ADDED`, `MODIFIED` or `DELETED`.
    pub action: &'static str,
    pub object: Value,
}

#[derive(Default)]
pub struct Storage {
    objects: BTreeMap<Key, Value>,
    history: Vec<Change>,
    pub version: usize,
    /// The history begins after this version.
    pub compacted: usize,
    node_ports: u16,
}

pub fn is_namespaced(plural: &str) -> bool {
    !["nodes", "namespaces", "ingressclasses", "gatewayclasses", DEFINITIONS].contains(&plural)
}

impl Storage {
    pub fn get(&self, key: &Key) -> Option<&Value> {
        self.objects.get(key)
    }

    pub fn list(&self, plural: &str) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |(key, _)| key.plural == plural).map(|(_, object)| object)
    }

    pub fn changes_after(&self, version: usize) -> &[Change] {
        &self.history[version.saturating_sub(self.compacted)..]
    }

    pub fn compact(&mut self) {
        self.history.clear();
        self.compacted = self.version;
    }

    /// Returns the CustomResourceDefinition of a kind of Gateway API.
    pub fn definition(&self, plural: &str) -> Option<&Value> {
        self.get(&key(DEFINITIONS, &format!("{plural}.{GATEWAY_GROUP}")))
    }

    pub fn create(&mut self, key: &Key, mut object: Value) -> Result<Value, Refusal> {
        if self.objects.contains_key(key) {
            return Err(Refusal(409, "already exists"));
        }
        // Each object is a second younger than the last, because ages have no finer unit.
        let created = Timestamp::from_second(1_700_000_000 + self.version as i64).unwrap();
        let metadata = json!({
            "name": key.name,
            "namespace": is_namespaced(&key.plural).then_some(&key.namespace),
            "uid": format!("uid-{}", self.version),
            "creationTimestamp": created.to_string(),
            "generation": 1,
        });
        merge(&mut object, &json!({"metadata": metadata}));
        self.admit(key, &mut object, &Value::Null)?;
        Ok(self.record(key, "ADDED", object))
    }

    /// Takes from `wanted` what a write to `part` can change. A write that changes nothing makes no new version.
    pub fn update(
        &mut self,
        key: &Key,
        part: Part,
        manager: &str,
        wanted: Value,
    ) -> Result<Value, Refusal> {
        let old = self.get(key).ok_or(NOT_FOUND)?.clone();
        for precondition in ["uid", "resourceVersion"] {
            let given = &wanted["metadata"][precondition];
            if !given.is_null() && *given != old["metadata"][precondition] {
                return Err(Refusal(409, "the object has been modified"));
            }
        }
        let mut new = wanted;
        match part {
            Part::Main => copy_field(&mut new, &old, "status"),
            Part::Status => copy_field(&mut new, &old, "spec"),
        }
        // The status of a built-in kind takes metadata too.
        if part == Part::Status && self.definition(&key.plural).is_some() {
            copy_field(&mut new, &old, "metadata");
        }
        let identity = ["name", "namespace", "uid", "creationTimestamp", "deletionTimestamp"];
        for field in identity.into_iter().chain(["resourceVersion", "generation", "managedFields"])
        {
            copy_field(&mut new["metadata"], &old["metadata"], field);
        }
        self.admit(key, &mut new, &old)?;
        if new == old {
            return Ok(old);
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] =
                json!(old["metadata"]["generation"].as_u64().unwrap() + 1);
        }
        if new.pointer(ADDRESSES) != old.pointer(ADDRESSES) {
            let fields = json!({"f:status": {"f:loadBalancer": {"f:ingress": {}}}});
            let entry = json!([{"manager": manager, "operation": "Update", "fieldsV1": fields}]);
            let owners = new.pointer(ADDRESSES).map(|_| entry);
            merge(&mut new["metadata"], &json!({"managedFields": owners}));
        }
        let is_released = is_deleting(&new) && finalizers(&new).is_empty();
        Ok(self.record(key, if is_released { "DELETED" } else { "MODIFIED" }, new))
    }

    pub fn delete(&mut self, key: &Key) -> Result<Value, Refusal> {
        let mut object = self.get(key).ok_or(NOT_FOUND)?.clone();
        if !finalizers(&object).is_empty() {
            object["metadata"]["deletionTimestamp"] = json!("2030-01-01T00:00:00Z");
            return Ok(self.record(key, "MODIFIED", object));
        }
        if key.plural == DEFINITIONS {
            let is_defined = |other: &&Key| key.name == format!("{}.{GATEWAY_GROUP}", other.plural);
            for defined in Vec::from_iter(self.objects.keys().filter(is_defined).cloned()) {
                self.delete(&defined)?;
            }
        }
        Ok(self.record(key, "DELETED", object))
    }

    fn record(&mut self, key: &Key, action: &'static str, mut object: Value) -> Value {
        self.version += 1;
        object["metadata"]["resourceVersion"] = json!(self.version.to_string());
        match action {
            "DELETED" => self.objects.remove(key),
            _ => self.objects.insert(key.clone(), object.clone()),
        };
        let (version, key) = (self.version, key.clone());
        self.history.push(Change { version, key, action, object: object.clone() });
        object
    }

    /// Fills in defaults, drops unknown and empty fields, and validates.
    fn admit(&mut self, key: &Key, new: &mut Value, old: &Value) -> Result<(), Refusal> {
        let is_empty = |field: &Value| *field == json!([]) || *field == json!({});
        new["metadata"].as_object_mut().unwrap().retain(|_, field| !is_empty(field));
        if is_deleting(old)
            && finalizers(new).iter().any(|finalizer| !finalizers(old).contains(finalizer))
        {
            return Err(Refusal(422, "no new finalizers can be added to an object being deleted"));
        }
        match key.plural.as_str() {
            "services" => self.admit_service(new, old).and_then(|()| prune::<Service>(new)),
            "ingresses" => prune::<Ingress>(new),
            _ => Ok(()),
        }
    }

    fn admit_service(&mut self, new: &mut Value, old: &Value) -> Result<(), Refusal> {
        let is_load_balancer = |service: &Value| service["spec"]["type"] == "LoadBalancer";
        match (is_load_balancer(old), is_load_balancer(new)) {
            (true, true)
                if new["spec"]["loadBalancerClass"] != old["spec"]["loadBalancerClass"] =>
            {
                return Err(Refusal(422, "loadBalancerClass may not change once set"));
            }
            (true, false) => merge(
                new,
                &json!({"spec": {"loadBalancerClass": null}, "status": {"loadBalancer": null}}),
            ),
            (false, false) if new.pointer(ADDRESSES).is_some() => {
                return Err(Refusal(422, "ingress may only be used when the type is LoadBalancer"));
            }
            _ => {}
        }
        if items(&new["status"]["conditions"])
            .iter()
            .any(|condition| condition["lastTransitionTime"].is_null())
        {
            return Err(Refusal(422, "a condition needs a lastTransitionTime"));
        }

        let has_node_ports = is_load_balancer(new);
        for port in each(new, "/spec/ports") {
            default(port, "protocol", json!("TCP"));
            let node_port = has_node_ports.then(|| {
                port.get("nodePort").cloned().unwrap_or_else(|| self.next_node_port().into())
            });
            merge(port, &json!({"nodePort": node_port}));
        }
        if new["spec"]["externalTrafficPolicy"] == "Local" {
            default(&mut new["spec"], "healthCheckNodePort", self.next_node_port().into());
        }
        default(&mut new["spec"], "ipFamilies", json!(["IPv4"]));
        each(new, ADDRESSES).for_each(|entry| default(entry, "ipMode", json!("VIP")));
        Ok(())
    }

    fn next_node_port(&mut self) -> u16 {
        self.node_ports += 1;
        30_000 + self.node_ports
    }
}

/// Keeps only the fields that the kind has.
fn prune<K: Serialize + DeserializeOwned>(object: &mut Value) -> Result<(), Refusal> {
    let typed: K = serde_json::from_value(object.take()).map_err(|_| Refusal(400, "malformed"))?;
    *object = json!(typed);
    default(&mut object["status"], "loadBalancer", json!({}));
    Ok(())
}

fn each<'a>(object: &'a mut Value, list: &str) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten()
}

fn default(object: &mut Value, field: &str, value: Value) {
    if object[field].is_null() {
        object[field] = value;
    }
}

fn copy_field(to: &mut Value, from: &Value, field: &str) {
    merge(to, &json!({field: null}));
    if let Some(value) = from.get(field) {
        to[field] = value.clone();
    }
}

fn finalizers(object: &Value) -> Vec<Value> {
    items(&object["metadata"]["finalizers"])
}

fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn key(plural: &str, name: &str) -> Key {
    let usual = if is_namespaced(plural) { "default" } else { "" };
    let (namespace, name) = name.split_once('/').unwrap_or((usual, name));
    Key { plural: plural.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
}
