//! Turns objects of Gateway API into the plan's inputs.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use kube::Client;
use kube::api::{DynamicObject, ListParams, ObjectMeta};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::cluster::convert::{annotations, object_name};
use crate::cluster::kinds::resource;
use crate::cluster::requests::api;
use crate::cluster::updates::WatchEvent;
use crate::model::gateway::{ApiKind, GatewayObjects, Meta, Object, Table};
use crate::model::{ASSIGNED_IPS, PORTMAPS, assign, assign_all, is_read_annotation};
use crate::task::within;

/// Older releases serve some kinds in the later of these only.
const VERSIONS: [&str; 4] = ["v1", "v1beta1", "v1alpha3", "v1alpha2"];

fn meta(kind: ApiKind, api_version: &'static str, meta: ObjectMeta) -> Meta {
    let is_kept = |key: &str| is_read_annotation(key) || [ASSIGNED_IPS, PORTMAPS].contains(&key);
    Meta {
        kind,
        api_version,
        name: object_name(&meta),
        uid: meta.uid.unwrap_or_default(),
        version: meta.resource_version.unwrap_or_default(),
        generation: meta.generation.unwrap_or_default(),
        created: meta.creation_timestamp.map_or(0, |time| time.0.as_second()),
        labels: meta.labels.unwrap_or_default(),
        annotations: annotations(meta.annotations).filter(|(key, _)| is_kept(key)).collect(),
    }
}

/// An `Object<Spec>`, for the `Spec` of its kind.
type AnyObject = Arc<dyn Any + Send + Sync>;

/// The table of one kind, whatever the type of its spec.
pub(super) trait AnyTable {
    fn reader(&self) -> fn(Meta, &Value, Value) -> AnyObject;
    /// Writes only the entries that differ, and returns whether any did.
    fn apply(&mut self, update: WatchEvent<AnyObject>) -> bool;
}

impl<Spec: DeserializeOwned + Default + PartialEq + Send + Sync + 'static> AnyTable
    for Table<Spec>
{
    fn reader(&self) -> fn(Meta, &Value, Value) -> AnyObject {
        |meta, spec, status| Arc::new(Object::<Spec>::read(meta, spec, status))
    }

    fn apply(&mut self, update: WatchEvent<AnyObject>) -> bool {
        let entry = |object: AnyObject| {
            let object = object.downcast::<Object<Spec>>().expect("a kind has one type");
            (object.meta.name.clone(), object)
        };
        match update {
            WatchEvent::Listed(objects) => {
                assign_all(self, &objects.into_iter().map(entry).collect())
            }
            WatchEvent::Applied(object) => {
                let (name, object) = entry(object);
                assign(self, &name, Some(object))
            }
            WatchEvent::Deleted(object) => assign(self, &entry(object).0, None),
        }
    }
}

pub(super) fn table(objects: &mut GatewayObjects, kind: ApiKind) -> &mut dyn AnyTable {
    match kind {
        ApiKind::GatewayClass => &mut objects.classes,
        ApiKind::Gateway => &mut objects.gateways,
        ApiKind::ListenerSet => &mut objects.listener_sets,
        ApiKind::HttpRoute
        | ApiKind::GrpcRoute
        | ApiKind::TlsRoute
        | ApiKind::TcpRoute
        | ApiKind::UdpRoute => objects.routes.entry(kind).or_default(),
        ApiKind::ReferenceGrant => &mut objects.grants,
        ApiKind::BackendTlsPolicy => &mut objects.policies,
        ApiKind::Namespace => &mut objects.namespaces,
    }
}

/// Returns the function that converts objects for the [`table`] of a kind.
pub(super) fn converter(
    kind: ApiKind,
    api_version: &'static str,
) -> impl Fn(DynamicObject) -> AnyObject {
    let read = table(&mut GatewayObjects::default(), kind).reader();
    move |mut object| {
        let status = object.data["status"].take();
        read(meta(kind, api_version, object.metadata), &object.data["spec"], status)
    }
}

/// Returns the newest version in which the cluster serves a kind, if there is one.
pub async fn served_version(client: &Client, kind: ApiKind) -> kube::Result<Option<&'static str>> {
    for version in VERSIONS {
        let api = api(client, &resource(kind, version), "");
        match api.list(&ListParams::default().limit(1)).await {
            Err(kube::Error::Api(status)) if status.code == 404 => {}
            listed => return listed.map(|_| Some(version)),
        }
    }
    Ok(None)
}

/// Reads all objects of Gateway API once. `deadline` applies to each request.
pub async fn read_all(client: &Client, deadline: Duration) -> Result<GatewayObjects> {
    let mut objects = GatewayObjects::default();
    for kind in ApiKind::custom() {
        let version = match within(deadline, served_version(client, kind)).await? {
            Some(version) => version,
            None if kind == ApiKind::GatewayClass => break,
            None => continue,
        };
        let api = api(client, &resource(kind, version), "");
        let mut params = ListParams::default().limit(250);
        let mut listing = Vec::new();
        loop {
            let page = within(deadline, api.list(&params)).await?;
            listing.extend(page.items.into_iter().map(converter(kind, version)));
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            if params.continue_token.is_none() {
                break;
            }
        }
        table(&mut objects, kind).apply(WatchEvent::Listed(listing));
    }
    Ok(objects)
}
