//! Keeps one kind of object current in a store. A kind that is missing or failing stops no other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use kube::runtime::watcher;
use kube::{Api, Client, Resource, ResourceExt};
use tokio::time::{Instant, sleep};

use super::connect::check_access;
use super::kinds::{INGRESS_CLASSES, INGRESSES, Kind, NAMESPACES, SERVICES, SLICES};
use super::updates::{WatchEvent, WatchStream, Watchable, back_off};
use super::{DEADLINE, Store};
use crate::error::describe;
use crate::model::{OrdMap, assign, assign_all};
use crate::task::{Backoff, within};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// The plan goes stale while a kind that it requires is not watched.
const LONGEST_RETRY_IF_REQUIRED: Duration = Duration::from_secs(1);
/// A kind that is installed later is noticed within this time.
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// The first few failures are usually an API server that has just started.
const QUIET_FAILURES: u32 = 10;

/// Watches Services alone, until that fails once.
pub async fn watch_services(client: &Client, store: &Store) -> Result<Infallible> {
    Kind { after: &[], ..SERVICES }.watch(client, store).await
}

/// Watches Ingresses, their classes and their namespaces. Returns only if the API server is unreachable.
pub async fn watch_ingresses(client: &Client, store: &Store, cluster: &str) -> Result<Infallible> {
    tokio::select! {
        lost = INGRESSES.follow(client, store, cluster) => lost,
        lost = NAMESPACES.follow(client, store, cluster) => lost,
        lost = INGRESS_CLASSES.follow(client, store, cluster) => lost,
    }
}

impl<Raw, Key, Value> Kind<Raw, Key, Value>
where
    Raw: Resource<DynamicType = ()> + Watchable,
    Key: Ord + Clone + Send + 'static,
    Value: PartialEq + Clone + Send + 'static,
{
    /// Watches the kind, and starts again after each failure. Returns only if the API server is unreachable.
    pub async fn follow(self, client: &Client, store: &Store, cluster: &str) -> Result<Infallible> {
        let Self { name, table, .. } = self;
        let is_required = store.requires(name);
        let longest = if is_required { LONGEST_RETRY_IF_REQUIRED } else { LONGEST_RETRY };
        let quiet_failures = if is_required { QUIET_FAILURES } else { u32::MAX };
        let mut backoff = Backoff::new(FIRST_RETRY, longest);
        loop {
            let started = Instant::now();
            let Err(error) = self.watch(client, store).await;
            if started.elapsed() > LONGEST_RETRY {
                backoff.reset();
            }
            if is_unknown_kind(&error) && !is_required {
                store.update(name, |objects| assign_all(table(objects), &OrdMap::new()));
                sleep(backoff.fail()).await;
            } else if within(DEADLINE, check_access(client)).await.is_err() {
                return Err(error);
            } else {
                store.failed(name, describe(&error));
                back_off(&mut backoff, quiet_failures, cluster, &error).await;
            }
        }
    }

    async fn watch(&self, client: &Client, store: &Store) -> Result<Infallible> {
        let Self { name, after, key, convert, table } = *self;
        // A slice's key includes a label that can be edited, so slices are also tracked by their UID.
        let can_key_change = name == SLICES.name;
        let mut updates = WatchStream::watch(Api::<Raw>::all(client.clone()), move |object| {
            (object.uid().filter(|_| can_key_change), key(object.meta()), convert(object))
        });
        let set =
            |key: &Key, value| store.update(name, |objects| assign(table(objects), key, value));
        let mut keys_by_uid = HashMap::new();
        loop {
            match updates.next().await.with_context(|| format!("cannot watch {name}"))? {
                WatchEvent::Listed(all) => {
                    store.wait_for(after).await;
                    let keys =
                        all.iter().filter_map(|(uid, key, _)| Some((uid.clone()?, key.clone())));
                    keys_by_uid = keys.collect();
                    let listing = all.into_iter().map(|(_, key, value)| (key, value)).collect();
                    store.update(name, |objects| assign_all(table(objects), &listing));
                }
                WatchEvent::Applied((uid, key, value)) => {
                    let old_key = uid.and_then(|uid| keys_by_uid.insert(uid, key.clone()));
                    set(&key, Some(value));
                    if let Some(old_key) = old_key.filter(|old_key| *old_key != key) {
                        set(&old_key, None);
                    }
                }
                WatchEvent::Deleted((uid, key, _)) => {
                    set(&uid.and_then(|uid| keys_by_uid.remove(&uid)).unwrap_or(key), None);
                }
            }
        }
    }
}

fn is_unknown_kind(error: &anyhow::Error) -> bool {
    matches!(
        error.downcast_ref(),
        Some(watcher::Error::InitialListFailed(kube::Error::Api(status))) if status.code == 404
    )
}

#[cfg(test)]
mod tests;
