//! Gateway API in one cluster. Its kinds may come and go at any time, and none of this can end the connection.

mod convert;
mod install;
mod watch;
mod write;

use kube::api::{ApiResource, GroupVersionKind};

use self::convert::read_all;
pub use self::install::{Installation, install};
pub use self::watch::follow_kinds;
pub use self::write::{send, withdraw_gateways};
use crate::model::gateway::{ApiKind, GROUP};

/// Older releases serve some kinds in the later of these only.
const VERSIONS: [&str; 4] = ["v1", "v1beta1", "v1alpha3", "v1alpha2"];

fn resource(kind: ApiKind, version: &str) -> ApiResource {
    let group = if kind == ApiKind::Namespace { "" } else { GROUP };
    ApiResource::from_gvk_with_plural(
        &GroupVersionKind::gvk(group, version, kind.name()),
        &kind.plural(),
    )
}

fn definition_name(kind: ApiKind) -> String {
    format!("{}.{GROUP}", kind.plural())
}
