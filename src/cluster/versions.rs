//! Tells whether the watches have seen everything that the API server had at some moment.

use anyhow::{Context, Result};
use kube::Client;
use kube::api::{ApiResource, ListParams};

use super::convert::object_name;
use super::gateway::served_version;
use super::kinds::{resource, resource_of};
use super::requests::api;
use crate::model::gateway::ApiKind;
use crate::model::{ObjectKind, ObjectName, Objects, OwnerKind, ROUTE_KINDS};

/// The `resourceVersion` of each Service, Ingress, Gateway and route.
pub struct Versions(Vec<(ObjectKind, ObjectName, u64)>);

impl Versions {
    /// The API server answers such a listing with every write that it has acknowledged.
    pub async fn list(client: &Client, with_gateways: bool) -> Result<Self> {
        let mut kinds: Vec<(ObjectKind, ApiResource)> = Vec::new();
        for kind in [OwnerKind::Service, OwnerKind::Ingress] {
            kinds.extend(resource_of(kind).map(|resource| (ObjectKind::Owner(kind), resource)));
        }
        if with_gateways && let Some(version) = served_version(client, ApiKind::Gateway).await? {
            kinds.push((ObjectKind::GATEWAY, resource(ApiKind::Gateway, version)));
            for kind in ROUTE_KINDS {
                let version = served_version(client, kind).await?;
                kinds.extend(version.map(|own| (ObjectKind::Route(kind), resource(kind, own))));
            }
        }
        let mut versions = Vec::new();
        for (kind, resource) in kinds {
            let listed = api(client, &resource, "").list_metadata(&ListParams::default()).await;
            for object in listed.with_context(|| format!("cannot list {}", resource.plural))? {
                let version = object.metadata.resource_version.as_deref().unwrap_or_default();
                versions.push((kind, object_name(&object.metadata), number(version)));
            }
        }
        Ok(Self(versions))
    }

    /// Forgets the objects that are there in the listed version or a later one. Returns another.
    pub fn first_unseen(&mut self, objects: &Objects) -> Option<String> {
        self.0.retain(|(kind, name, listed)| {
            version_in(objects, *kind, name).is_none_or(|seen| number(seen) < *listed)
        });
        self.0.first().map(|(kind, name, _)| format!("the {kind} {name}"))
    }
}

/// The versions of one kind are numbers that grow, in every API server that kind can run.
fn number(version: &str) -> u64 {
    version.parse().unwrap_or_default()
}

fn version_in<'a>(objects: &'a Objects, kind: ObjectKind, name: &ObjectName) -> Option<&'a str> {
    Some(match kind {
        ObjectKind::SERVICE => &objects.services.get(name)?.version,
        ObjectKind::INGRESS => &objects.ingress.get(name)?.version,
        ObjectKind::Owner(_) => &objects.gateway.gateways.get(name)?.meta.version,
        ObjectKind::Route(kind) => &objects.gateway.routes.get(&kind)?.get(name)?.meta.version,
    })
}
