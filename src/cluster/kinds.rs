//! The kinds of object that kindlb watches or writes, and how each is kept.

use std::fmt::Debug;
use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use k8s_openapi::api::networking::v1 as networking;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::Resource;
use kube::api::{ApiResource, GroupVersionKind, PartialObjectMeta};
use serde::de::DeserializeOwned;

use super::convert;
use crate::model::{self, ObjectName, Objects, OrdMap, OwnerKind};

/// A kind that can be watched. To add one, implement this and name it in `Connection`.
pub trait Kind:
    Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + Sync + 'static
{
    type Key: Ord + Clone + Send + Sync;
    type Value: PartialEq + Clone + Send + Sync;

    /// The plural by which the API server knows it.
    const NAME: &'static str;
    /// A listing of this kind is shown only after these kinds have been listed, or have failed.
    const AFTER: &'static [&'static str] = &[];

    fn key(meta: &ObjectMeta) -> Self::Key;
    fn convert(self) -> Self::Value;
    fn table(objects: &mut Objects) -> &mut OrdMap<Self::Key, Self::Value>;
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

impl Kind for core::Service {
    type Key = ObjectName;
    type Value = Arc<model::Service>;

    const NAME: &'static str = "services";
    /// A Service that is seen without its slices or its nodes would lose its backends.
    const AFTER: &'static [&'static str] = &[core::Node::NAME, EndpointSlice::NAME];

    fn key(meta: &ObjectMeta) -> Self::Key {
        convert::object_name(meta)
    }

    fn convert(self) -> Self::Value {
        Arc::new(convert::service(self))
    }

    fn table(objects: &mut Objects) -> &mut OrdMap<Self::Key, Self::Value> {
        &mut objects.services
    }
}

impl Kind for EndpointSlice {
    type Key = (ObjectName, String);
    type Value = Arc<model::Slice>;

    const NAME: &'static str = "endpointslices";

    fn key(meta: &ObjectMeta) -> Self::Key {
        convert::slice_key(meta)
    }

    fn convert(self) -> Self::Value {
        Arc::new(convert::slice(self))
    }

    fn table(objects: &mut Objects) -> &mut OrdMap<Self::Key, Self::Value> {
        &mut objects.slices
    }
}

impl Kind for core::Node {
    type Key = String;
    type Value = model::Node;

    const NAME: &'static str = "nodes";

    fn key(meta: &ObjectMeta) -> Self::Key {
        meta.name.clone().unwrap_or_default()
    }

    fn convert(self) -> Self::Value {
        convert::node(self)
    }

    fn table(objects: &mut Objects) -> &mut OrdMap<Self::Key, Self::Value> {
        &mut objects.nodes
    }
}

impl Kind for networking::Ingress {
    type Key = ObjectName;
    type Value = Arc<model::Ingress>;

    const NAME: &'static str = "ingresses";
    const AFTER: &'static [&'static str] = &[networking::IngressClass::NAME];

    fn key(meta: &ObjectMeta) -> Self::Key {
        convert::object_name(meta)
    }

    fn convert(self) -> Self::Value {
        Arc::new(super::ingress::convert(self))
    }

    fn table(objects: &mut Objects) -> &mut OrdMap<Self::Key, Self::Value> {
        objects.ingress.ingresses.get_or_insert_default()
    }
}

impl Kind for networking::IngressClass {
    type Key = String;
    type Value = String;

    const NAME: &'static str = "ingressclasses";

    fn key(meta: &ObjectMeta) -> Self::Key {
        meta.name.clone().unwrap_or_default()
    }

    fn convert(self) -> Self::Value {
        self.spec.and_then(|spec| spec.controller).unwrap_or_default()
    }

    fn table(objects: &mut Objects) -> &mut OrdMap<Self::Key, Self::Value> {
        objects.ingress.classes.get_or_insert_default()
    }
}

impl Kind for PartialObjectMeta<core::Namespace> {
    type Key = String;
    type Value = bool;

    const NAME: &'static str = "namespaces";

    fn key(meta: &ObjectMeta) -> Self::Key {
        meta.name.clone().unwrap_or_default()
    }

    fn convert(self) -> Self::Value {
        self.metadata.deletion_timestamp.is_some()
    }

    fn table(objects: &mut Objects) -> &mut OrdMap<Self::Key, Self::Value> {
        &mut objects.ingress.deleting_namespaces
    }
}
