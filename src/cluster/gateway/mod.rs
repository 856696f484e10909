//! Gateway API in one cluster. Its kinds may come and go at any time, and none of this can end the connection.

mod convert;
mod install;
mod watch;
mod write;

use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::{Api, Client};

pub use self::install::{Installation, install};
pub use self::watch::follow_kinds;
pub use self::write::{send, withdraw_gateways};
use crate::model::gateway::{ApiKind, GROUP};

/// Older releases serve some kinds in the later of these only.
const VERSIONS: [&str; 4] = ["v1", "v1beta1", "v1alpha3", "v1alpha2"];

fn resource(kind: ApiKind, version: &str) -> ApiResource {
    let group = if kind == ApiKind::Namespace { "" } else { GROUP };
    let gvk = GroupVersionKind::gvk(group, version, kind.name());
    ApiResource::from_gvk_with_plural(&gvk, &kind.plural())
}

/// An empty namespace stands for the whole cluster.
fn api(client: &Client, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
    match namespace {
        "" => Api::all_with(client.clone(), resource),
        namespace => Api::namespaced_with(client.clone(), namespace, resource),
    }
}

fn definition_name(kind: ApiKind) -> String {
    format!("{}.{GROUP}", kind.plural())
}
