//! One object of Gateway API, and the tables of all that a cluster has.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::meta::{ApiKind, Meta};
use super::route::RouteSpec;
use super::spec::{
    BackendTlsPolicySpec, ClassSpec, GatewaySpec, GrantSpec, ListenerSetSpec, NoSpec,
};
use crate::model::{
    ASSIGNED_IPS, Condition, ObjectName, OrdMap, PORTMAPS, Published, StatusAddress,
};

/// The class that kindlb creates, and the controller that it names.
pub const OWN_CLASS: (&str, &str) = ("kindlb", "kindlb.dev/gateway");
/// The class of cloud-provider-kind, whose Gateways kindlb serves too.
pub const PREDECESSORS_CLASS: (&str, &str) =
    ("cloud-provider-kind", "kind.sigs.k8s.io/gateway-controller");
/// The label of each object that kindlb has created, and removes at a clean stop.
pub const MADE_BY_KINDLB: (&str, &str) = ("app.kubernetes.io/managed-by", "kindlb");
/// The Service that gives a Gateway a name in its cluster has this at the end of its own.
pub const SERVICE_SUFFIX: &str = "-kindlb";
/// That Service has this annotation, which changes whenever it must be written again.
pub const DIGEST: &str = "kindlb.dev/digest";

pub fn is_our_controller(name: &str) -> bool {
    [OWN_CLASS.1, PREDECESSORS_CLASS.1].contains(&name)
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object<Spec> {
    pub meta: Meta,
    pub spec: Spec,
    /// The fields of its spec that kindlb does not know, each as a path such as `rules.0.sessionPersistence`.
    pub unknown: Vec<String>,
    /// It stays as it was read, because other controllers' entries must be written back unchanged.
    pub status: Status,
}

/// A status is kept as JSON text, which takes a tenth of the memory that its tree would.
#[derive(Clone, Debug, PartialEq)]
pub struct Status(Box<str>);

impl Status {
    pub fn read(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }
}

impl From<Value> for Status {
    fn from(status: Value) -> Self {
        Self(status.to_string().as_str().into())
    }
}

impl<Spec: DeserializeOwned + Default> Object<Spec> {
    /// A field of the spec that cannot be read counts as one that is not known, and so fails closed.
    pub fn read(meta: Meta, spec: &Value, status: Value) -> Self {
        let (mut unknown, status) = (Vec::new(), Status::from(status));
        // A path has a question mark for each field that is optional.
        let note = |path: serde_ignored::Path<'_>| unknown.push(path.to_string().replace(".?", ""));
        if let Ok(spec) = serde_ignored::deserialize(spec, note) {
            return Self { meta, spec, unknown, status };
        }
        let mut readable = spec.as_object().cloned().unwrap_or_default();
        readable.retain(|field, value| {
            let error = Spec::deserialize(&json!({field: value})).err();
            unknown.extend(error.iter().map(|error| format!("{field} ({error})")));
            error.is_none()
        });
        Self { meta, spec: Spec::deserialize(&readable).unwrap_or_default(), unknown, status }
    }
}

impl<Spec: PartialEq> Object<Spec> {
    /// Tells whether the two are one object with one spec.
    pub fn has_spec_of(&self, other: &Self) -> bool {
        (&self.meta.uid, self.meta.created, &self.spec, &self.unknown)
            == (&other.meta.uid, other.meta.created, &other.spec, &other.unknown)
    }
}

impl Object<GatewaySpec> {
    /// Returns what has been written on it, as on a Service. `Programmed` stands for `Reachable`.
    pub fn published(&self) -> Published {
        let status = self.status.read();
        let addresses = status["addresses"].as_array().into_iter().flatten();
        Published {
            ingress: addresses
                .map(|entry| StatusAddress::read(entry["value"].as_str().unwrap_or_default()))
                .collect(),
            finalizer: false,
            assigned: self.meta.annotations.get(ASSIGNED_IPS).cloned(),
            portmaps: self.meta.annotations.get(PORTMAPS).cloned(),
            condition: condition_in(&status, "Programmed"),
        }
    }

    pub fn condition(&self, kind: &str) -> Option<Condition> {
        condition_in(&self.status.read(), kind)
    }
}

fn condition_in(status: &Value, kind: &str) -> Option<Condition> {
    let found = status["conditions"].as_array()?.iter().find(|found| found["type"] == kind)?;
    let text = |field: &str| found[field].as_str().unwrap_or_default().to_owned();
    Some(Condition {
        reachable: found["status"] == "True",
        reason: text("reason"),
        message: text("message"),
    })
}

pub type Table<Spec> = OrdMap<ObjectName, Arc<Object<Spec>>>;

#[derive(Clone, Debug, Default)]
pub struct GatewayObjects {
    /// This is `None` until the cluster's CustomResourceDefinitions have been listed.
    pub installed: Option<BTreeMap<ApiKind, Installed>>,
    pub classes: Table<ClassSpec>,
    pub gateways: Table<GatewaySpec>,
    pub listener_sets: Table<ListenerSetSpec>,
    pub routes: BTreeMap<ApiKind, Table<RouteSpec>>,
    pub grants: Table<GrantSpec>,
    pub policies: Table<BackendTlsPolicySpec>,
    pub namespaces: Table<NoSpec>,
}

/// A kind that the cluster has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Installed {
    /// The release of Gateway API that it is from, as its major and minor number.
    pub release: Option<(u32, u32)>,
    /// It is from the experimental channel, whose kinds have more fields.
    pub is_experimental: bool,
    pub is_listed: bool,
}

impl GatewayObjects {
    /// Tells whether all that the cluster has is known. A route that is planned without its grant or
    /// its policy would get the wrong answer.
    pub fn is_complete(&self) -> bool {
        self.installed.as_ref().is_some_and(|kinds| kinds.values().all(|kind| kind.is_listed))
    }

    pub fn installed(&self, kind: ApiKind) -> Option<&Installed> {
        self.installed.as_ref()?.get(&kind)
    }

    /// Returns the Gateway's class, if that is one of ours.
    pub fn class_of(&self, gateway: &Object<GatewaySpec>) -> Option<&Object<ClassSpec>> {
        let class = self.classes.get(&ObjectName::new("", &gateway.spec.gateway_class_name))?;
        is_our_controller(&class.spec.controller_name).then_some(class)
    }

    pub fn our_classes(&self) -> impl Iterator<Item = &Arc<Object<ClassSpec>>> {
        self.classes.values().filter(|class| is_our_controller(&class.spec.controller_name))
    }

    /// Returns whether the kind was not listed before.
    pub fn note_listed(&mut self, kind: ApiKind) -> bool {
        let installed = self.installed.as_mut().and_then(|kinds| kinds.get_mut(&kind));
        installed.is_some_and(|installed| !std::mem::replace(&mut installed.is_listed, true))
    }

    /// Yields the ListenerSets that name the Gateway, whether or not it takes them.
    pub fn listener_sets_of<'a>(
        &'a self,
        gateway: &Meta,
    ) -> impl Iterator<Item = &'a Arc<Object<ListenerSetSpec>>> {
        self.listener_sets.values().filter(|set| set.meta.refers_to(&set.spec.parent_ref, gateway))
    }

    pub fn all_routes(&self) -> impl Iterator<Item = &Arc<Object<RouteSpec>>> {
        self.routes.values().flat_map(OrdMap::values)
    }
}
