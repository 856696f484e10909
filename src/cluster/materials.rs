//! Watches the Secrets and ConfigMaps that a plan asks for, each by its name, and no others.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::fmt::Debug;
use std::time::Duration;

use anyhow::Result;
use futures::StreamExt;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, Resource};
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::cluster::Store;
use crate::cluster::watch::next_event;
use crate::error::describe;
use crate::model::{Material, MaterialKind, MaterialName};
use crate::task::{Task, spawn};

const RETRY: Duration = Duration::from_secs(1);

pub async fn follow_materials(
    client: &Client,
    store: &Store,
    mut wanted: watch::Receiver<BTreeSet<MaterialName>>,
) -> Infallible {
    let mut watches: BTreeMap<MaterialName, Task<Infallible>> = BTreeMap::new();
    loop {
        let names = wanted.borrow_and_update().clone();
        watches.retain(|name, _| names.contains(name));
        store.edit(|objects| {
            let before = objects.materials.len();
            objects.materials.retain(|name, _| names.contains(name));
            objects.materials.len() != before
        });
        for name in names {
            let (client, store) = (client.clone(), store.clone());
            watches.entry(name.clone()).or_insert_with(|| match name.kind {
                MaterialKind::Secret => spawn(follow(client, store, name, of_secret)),
                MaterialKind::ConfigMap => spawn(follow(client, store, name, of_config_map)),
            });
        }
        if wanted.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

fn of_secret(secret: &Secret) -> Material {
    Material::read(|key| Some(secret.data.as_ref()?.get(key)?.0.as_slice()))
}

fn of_config_map(map: &ConfigMap) -> Material {
    let binary = |key: &str| Some(map.binary_data.as_ref()?.get(key)?.0.as_slice());
    Material::read(|key| {
        map.data.as_ref().and_then(|data| data.get(key)).map(String::as_bytes).or(binary(key))
    })
}

async fn follow<K>(
    client: Client,
    store: Store,
    name: MaterialName,
    read: fn(&K) -> Material,
) -> Infallible
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>
        + Clone
        + DeserializeOwned
        + Debug
        + Send
        + 'static,
{
    let api = Api::<K>::namespaced(client, &name.object.namespace);
    loop {
        let Err(error) = watch(api.clone(), &store, &name, read).await;
        // What was read before stays in force.
        store.edit(|objects| {
            let is_first = !objects.materials.contains_key(&name);
            objects.materials.entry(name.clone()).or_insert_with(|| {
                Material::unusable(&format!("cannot be read: {}", describe(&error)))
            });
            is_first
        });
        sleep(RETRY).await;
    }
}

async fn watch<K>(
    api: Api<K>,
    store: &Store,
    name: &MaterialName,
    read: fn(&K) -> Material,
) -> Result<Infallible>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug + Send + 'static,
{
    // The name comes from a manifest, and must not add terms to the selector.
    let escaped = name.object.name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
    let config = watcher::Config::default().fields(&format!("metadata.name={escaped}"));
    let mut events = watcher::watcher(api, config).boxed();
    let mut listed = None;
    loop {
        let found = match next_event(&mut events).await? {
            Event::Init => continue,
            Event::InitApply(object) => {
                listed = Some(object);
                continue;
            }
            Event::InitDone => listed.take(),
            Event::Apply(object) => Some(object),
            Event::Delete(_) => None,
        };
        let material =
            found.map_or_else(|| Material::unusable("does not exist"), |object| read(&object));
        store.edit(|objects| {
            objects.materials.insert(name.clone(), material.clone()) != Some(material)
        });
    }
}
