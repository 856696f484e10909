//! The kinds of object that kindlb watches or writes, and how each is kept.

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1 as networking;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::api::{ApiResource, GroupVersionKind, PartialObjectMeta};

use super::{convert, ingress};
use crate::model::{self, ObjectName, Objects, OrdMap, OwnerKind, ServiceAndSliceName};

/// A kind that can be watched. To add one, describe it here and follow it in `Connection`.
pub struct Kind<Raw, Key, Value> {
    /// The plural by which the API server knows it.
    pub name: &'static str,
    /// A listing of this kind is shown only after these kinds have been listed, or have failed.
    pub after: &'static [&'static str],
    pub key: fn(&ObjectMeta) -> Key,
    pub convert: fn(Raw) -> Value,
    pub table: fn(&mut Objects) -> &mut OrdMap<Key, Value>,
}

pub const SERVICES: Kind<core::Service, ObjectName, Arc<model::Service>> = Kind {
    name: "services",
    // A Service that is seen without its slices or its nodes would lose its backends.
    after: &[NODES.name, SLICES.name],
    key: convert::object_name,
    convert: |service| Arc::new(convert::service(service)),
    table: |objects| &mut objects.services,
};

pub const SLICES: Kind<EndpointSlice, ServiceAndSliceName, Arc<model::Slice>> = Kind {
    name: "endpointslices",
    after: &[],
    key: convert::slice_key,
    convert: |slice| Arc::new(convert::slice(slice)),
    table: |objects| &mut objects.slices,
};

pub const NODES: Kind<core::Node, String, model::Node> = Kind {
    name: "nodes",
    after: &[],
    key: bare_name,
    convert: convert::node,
    table: |objects| &mut objects.nodes,
};

pub const INGRESSES: Kind<networking::Ingress, ObjectName, Arc<model::Ingress>> = Kind {
    name: "ingresses",
    after: &[INGRESS_CLASSES.name],
    key: convert::object_name,
    convert: |object| Arc::new(ingress::convert(object)),
    table: |objects| objects.ingress.ingresses.get_or_insert_default(),
};

pub const INGRESS_CLASSES: Kind<networking::IngressClass, String, String> = Kind {
    name: "ingressclasses",
    after: &[],
    key: bare_name,
    convert: |class| class.spec.and_then(|spec| spec.controller).unwrap_or_default(),
    table: |objects| objects.ingress.classes.get_or_insert_default(),
};

pub const NAMESPACES: Kind<PartialObjectMeta<core::Namespace>, String, bool> = Kind {
    name: "namespaces",
    after: &[],
    key: bare_name,
    convert: |namespace| namespace.metadata.deletion_timestamp.is_some(),
    table: |objects| &mut objects.ingress.deleting_namespaces,
};

fn bare_name(meta: &ObjectMeta) -> String {
    meta.name.clone().unwrap_or_default()
}

/// Returns where the API server keeps an owner's object. kindlb itself has none.
pub fn resource_of(kind: OwnerKind) -> Option<ApiResource> {
    match kind {
        OwnerKind::Service => Some(ApiResource::erase::<core::Service>(&())),
        OwnerKind::Ingress => Some(ApiResource::erase::<networking::Ingress>(&())),
        OwnerKind::Gateway => {
            let gateway = GroupVersionKind::gvk("gateway.networking.k8s.io", "v1", "Gateway");
            Some(ApiResource::from_gvk_with_plural(&gateway, "gateways"))
        }
        OwnerKind::System => None,
    }
}
