//! Keeps the Secrets and ConfigMaps that a plan asks for, and no others.
//!
//! A watch for each would cost the API server a connection for each. So one watch follows the
//! metadata of all, and only those that are asked for are fetched.

use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use backon::{ConstantBuilder, Retryable};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::PartialObjectMeta;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use tokio::sync::watch;

use super::convert::object_name;
use super::updates::{WatchEvent, WatchStream, Watchable};
use super::{DEADLINE, Store};
use crate::error::describe;
use crate::model::{DataSource, DataSourceKind, ObjectName, OrdSet, SourceData};
use crate::task::within;

const FETCHES_AT_ONCE: usize = 8;
/// An object counts as unreadable only after these, so that one error takes no certificate away.
const RETRIES: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_secs(1)).with_max_times(2);

type Wanted = watch::Sender<OrdSet<DataSource>>;

pub async fn follow_data_sources(client: &Client, store: &Store, wanted: &Wanted) -> Infallible {
    tokio::select! {
        never = follow::<Secret>(client, store, wanted) => never,
        never = follow::<ConfigMap>(client, store, wanted) => never,
    }
}

trait Source: Resource<Scope = NamespaceResourceScope, DynamicType = ()> + Watchable {
    const KIND: DataSourceKind;

    fn into_entries(self) -> impl Iterator<Item = (String, Vec<u8>)>;
}

impl Source for Secret {
    const KIND: DataSourceKind = DataSourceKind::Secret;

    fn into_entries(self) -> impl Iterator<Item = (String, Vec<u8>)> {
        self.data.into_iter().flatten().map(|(key, value)| (key, value.0))
    }
}

impl Source for ConfigMap {
    const KIND: DataSourceKind = DataSourceKind::ConfigMap;

    fn into_entries(self) -> impl Iterator<Item = (String, Vec<u8>)> {
        let texts = self.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
        texts.chain(self.binary_data.into_iter().flatten().map(|(key, value)| (key, value.0)))
    }
}

/// A kind is watched only while some object of it is wanted.
async fn follow<K: Source>(client: &Client, store: &Store, wanted: &Wanted) -> Infallible {
    let mut changes = wanted.subscribe();
    loop {
        let mut fetches = Fetches::default();
        fetches.want(take_wanted(K::KIND, wanted, store));
        if fetches.wanted.is_empty() {
            changes.changed().await.ok();
            continue;
        }
        let api = Api::<PartialObjectMeta<K>>::all(client.clone());
        // After an error this watch backs off and resumes by itself.
        let events = watcher(api, watcher::Config::default()).default_backoff();
        let mut updates = WatchStream::new(events, |object| {
            (object_name(&object.metadata), object.metadata.resource_version)
        });
        let mut in_flight = FuturesUnordered::new();
        while !fetches.wanted.is_empty() {
            while let Some(name) = fetches.start() {
                in_flight.push(async move { (fetch::<K>(client, &name).await, name) });
            }
            tokio::select! {
                _ = changes.changed() => fetches.want(take_wanted(K::KIND, wanted, store)),
                update = updates.next() => match update {
                    Ok(update) => fetches.note(update),
                    Err(error) => tracing::debug!("cannot watch each {:?}: {error}", K::KIND),
                },
                Some((outcome, name)) = in_flight.next() => {
                    let version = outcome.as_ref().map(|(version, _)| version.clone());
                    if fetches.finish(&name, version.ok()) {
                        let data = outcome.map(|(_, data)| data);
                        keep(store, DataSource { kind: K::KIND, object: name }, data);
                    }
                }
            }
        }
    }
}

/// Returns the wanted objects of a kind, and has the store forget the others.
fn take_wanted(kind: DataSourceKind, wanted: &Wanted, store: &Store) -> BTreeSet<ObjectName> {
    let names = wanted.borrow().clone();
    store.edit(|objects| {
        let before = objects.data_sources.clone();
        let unwanted = before.keys().filter(|name| name.kind == kind && !names.contains(*name));
        unwanted.filter_map(|name| objects.data_sources.remove(name)).count() > 0
    });
    names.into_iter().filter(|name| name.kind == kind).map(|name| name.object).collect()
}

/// An object's resource version, which is `None` if it does not exist.
type Version = Option<String>;

async fn fetch<K: Source>(client: &Client, name: &ObjectName) -> Result<(Version, SourceData)> {
    // The name comes from a manifest, and must not lead to another path of the API.
    let is_name = |text: &str| {
        text.starts_with(|first: char| first.is_ascii_alphanumeric())
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
    };
    let api = Api::<K>::namespaced(client.clone(), &name.namespace);
    if is_name(&name.name)
        && is_name(&name.namespace)
        && let Some(object) = (|| within(DEADLINE, api.get_opt(&name.name))).retry(RETRIES).await?
    {
        return Ok((object.resource_version(), SourceData::read(object.into_entries())));
    }
    Ok((None, SourceData::unusable("does not exist")))
}

fn keep(store: &Store, name: DataSource, outcome: Result<SourceData>) {
    store.edit(|objects| {
        let data = match outcome {
            Ok(data) => data,
            // Keep the last value that could be read.
            Err(_) if objects.data_sources.contains_key(&name) => return false,
            Err(error) => SourceData::unusable(&format!("cannot be read: {}", describe(&error))),
        };
        objects.data_sources.insert(name, data.clone()) != Some(data)
    });
}

/// Which objects of one kind must be fetched.
#[derive(Default)]
struct Fetches {
    wanted: BTreeSet<ObjectName>,
    /// A fetch that has failed goes to the end, so that it holds up no other.
    due: VecDeque<ObjectName>,
    in_flight: HashSet<ObjectName>,
    fetched: HashMap<ObjectName, Version>,
}

impl Fetches {
    fn want(&mut self, names: BTreeSet<ObjectName>) {
        self.due.extend(names.difference(&self.wanted).cloned());
        self.due.retain(|name| names.contains(name));
        self.fetched.retain(|name, _| names.contains(name));
        self.wanted = names;
    }

    fn note(&mut self, update: WatchEvent<(ObjectName, Version)>) {
        match update {
            WatchEvent::Listed(objects) => {
                let mut versions: HashMap<_, _> = objects.into_iter().collect();
                for name in self.wanted.clone() {
                    let version = versions.remove(&name).flatten();
                    self.saw(name, version);
                }
            }
            WatchEvent::Applied((name, version)) => self.saw(name, version),
            WatchEvent::Deleted((name, _)) => self.saw(name, None),
        }
    }

    /// A fetch that is in flight may bring an older version, so it is repeated.
    fn saw(&mut self, name: ObjectName, version: Version) {
        let is_known = self.fetched.get(&name) == Some(&version) && !self.in_flight.contains(&name);
        if self.wanted.contains(&name) && !is_known && !self.due.contains(&name) {
            self.due.push_back(name);
        }
    }

    fn start(&mut self) -> Option<ObjectName> {
        if self.in_flight.len() >= FETCHES_AT_ONCE {
            return None;
        }
        let position = self.due.iter().position(|name| !self.in_flight.contains(name))?;
        let name = self.due.remove(position)?;
        self.in_flight.insert(name.clone());
        Some(name)
    }

    /// `version` is `None` if the fetch has failed. Returns whether the object is still wanted.
    fn finish(&mut self, name: &ObjectName, version: Option<Version>) -> bool {
        self.in_flight.remove(name);
        let is_wanted = self.wanted.contains(name);
        match version {
            Some(version) if is_wanted => drop(self.fetched.insert(name.clone(), version)),
            None if is_wanted => self.due.push_back(name.clone()),
            _ => {}
        }
        is_wanted
    }
}
