//! Keeps one kind of object current in a store. A kind that is missing or failing stops no other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::api::PartialObjectMeta;
use kube::runtime::watcher;
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use super::connect::check_access;
use super::kinds::Kind;
use super::updates::{WatchEvent, WatchStream, back_off};
use super::{DEADLINE, Store};
use crate::error::describe;
use crate::model::OrdMap;
use crate::task::{Backoff, within};

const FIRST_RETRY: Duration = Duration::from_millis(250);
/// The plan goes stale while a kind that it requires is not watched.
const LONGEST_RETRY_IF_REQUIRED: Duration = Duration::from_secs(1);
/// A kind that is installed later is noticed within this time.
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// The first few failures are usually an API server that has just started.
const QUIET_FAILURES: u32 = 10;

/// Watches the kind, and starts again after each failure. Returns only if the API server is unreachable.
pub async fn follow<K: Kind>(client: &Client, store: &Store, cluster: &str) -> Result<Infallible> {
    let is_required = store.requires::<K>();
    let longest = if is_required { LONGEST_RETRY_IF_REQUIRED } else { LONGEST_RETRY };
    let quiet_failures = if is_required { QUIET_FAILURES } else { u32::MAX };
    let mut backoff = Backoff::new(FIRST_RETRY, longest);
    loop {
        let started = Instant::now();
        let Err(error) = watch::<K>(client, store, store.turn_of::<K>()).await;
        if started.elapsed() > LONGEST_RETRY {
            backoff.reset();
        }
        if is_unknown_kind(&error) && !is_required {
            store.listed::<K>(&OrdMap::new());
            sleep(backoff.fail()).await;
        } else if within(DEADLINE, check_access(client)).await.is_err() {
            return Err(error);
        } else {
            store.failed::<K>(describe(&error));
            back_off(&mut backoff, quiet_failures, cluster, &error).await;
        }
    }
}

/// Watches Services alone, until that fails once.
pub async fn watch_services(client: &Client, store: &Store) -> Result<Infallible> {
    watch::<Service>(client, store, async {}).await
}

/// Watches Ingresses, their classes and their namespaces. Returns only if the API server is unreachable.
pub async fn watch_ingresses(client: &Client, store: &Store, cluster: &str) -> Result<Infallible> {
    tokio::select! {
        lost = follow::<Ingress>(client, store, cluster) => lost,
        lost = follow::<PartialObjectMeta<Namespace>>(client, store, cluster) => lost,
        lost = follow::<IngressClass>(client, store, cluster) => lost,
    }
}

/// The first listing is stored only after `turn` has completed.
async fn watch<K: Kind>(
    client: &Client,
    store: &Store,
    turn: impl Future<Output = ()>,
) -> Result<Infallible> {
    let mut updates = WatchStream::watch(Api::<K>::all(client.clone()), |object| {
        (object.meta().uid.clone(), K::key(object.meta()), object.convert())
    });
    let mut turn = Some(turn);
    // An object's key can change, because a slice's key includes a label that can be edited.
    let mut keys_by_uid = HashMap::new();
    loop {
        match updates.next().await.with_context(|| format!("cannot watch {}", K::NAME))? {
            WatchEvent::Listed(objects) => {
                if let Some(turn) = turn.take() {
                    turn.await;
                }
                keys_by_uid =
                    objects.iter().map(|(uid, key, _)| (uid.clone(), key.clone())).collect();
                store.listed::<K>(
                    &objects.into_iter().map(|(_, key, value)| (key, value)).collect(),
                );
            }
            WatchEvent::Applied((uid, key, value)) => {
                let old_key = keys_by_uid.insert(uid, key.clone());
                store.set::<K>(&key, Some(value));
                if let Some(old_key) = old_key.filter(|old_key| *old_key != key) {
                    store.set::<K>(&old_key, None);
                }
            }
            WatchEvent::Deleted((uid, key, _)) => {
                store.set::<K>(&keys_by_uid.remove(&uid).unwrap_or(key), None);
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
