//! Keeps one kind of object current in a store. A kind that is missing or failing stops no other.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::StreamExt;
use futures::stream::BoxStream;
use k8s_openapi::api::core::v1::{Namespace, Service};
use k8s_openapi::api::networking::v1::{Ingress, IngressClass};
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client};
use tokio::time::{Instant, sleep};

use super::connect::check_access;
use super::kinds::Kind;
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

/// Watches the kind, and starts again after each failure. It ends only if the server itself is lost.
pub async fn follow<K: Kind>(client: &Client, store: &Store, cluster: &str) -> Result<Infallible> {
    let is_required = store.requires::<K>();
    let longest = if is_required { LONGEST_RETRY_IF_REQUIRED } else { LONGEST_RETRY };
    let mut backoff = Backoff::new(FIRST_RETRY, longest);
    loop {
        let started = Instant::now();
        let Err(error) = watch::<K>(client, store, store.turn_of::<K>()).await;
        if started.elapsed() > LONGEST_RETRY {
            backoff.reset();
        }
        let delay = backoff.fail();
        if is_unknown_kind(&error) && !is_required {
            store.listed::<K>(&OrdMap::new());
        } else if within(DEADLINE, check_access(client)).await.is_err() {
            return Err(error);
        } else {
            store.failed::<K>(describe(&error));
            tracing::debug!("cluster {cluster}: {error:#}");
            if backoff.failures() == QUIET_FAILURES + 1 && is_required {
                tracing::warn!("cluster {cluster}: trying again: {}", describe(&error));
            }
        }
        sleep(delay).await;
    }
}

/// Watches Services alone, until that fails once.
pub async fn watch_services(client: &Client, store: &Store) -> Result<Infallible> {
    watch::<Service>(client, store, async {}).await
}

/// Watches Ingresses, their classes and their namespaces. It ends only if the server itself is lost.
pub async fn watch_ingresses(client: &Client, store: &Store, cluster: &str) -> Result<Infallible> {
    tokio::select! {
        lost = follow::<Ingress>(client, store, cluster) => lost,
        lost = follow::<PartialObjectMeta<Namespace>>(client, store, cluster) => lost,
        lost = follow::<IngressClass>(client, store, cluster) => lost,
    }
}

/// The first listing goes into the store once `turn` has come.
async fn watch<K: Kind>(
    client: &Client,
    store: &Store,
    turn: impl Future<Output = ()>,
) -> Result<Infallible> {
    // Small pages keep the peak of memory low.
    let config = watcher::Config::default().page_size(100);
    let mut events = watcher::watcher(Api::<K>::all(client.clone()), config).boxed();
    let mut turn = Some(turn);
    let mut listing = OrdMap::new();
    // Each object's key is kept by its UID, because a slice's key includes a label that can be edited.
    let mut keys: HashMap<Option<String>, K::Key> = HashMap::new();
    loop {
        let event =
            next_event(&mut events).await.with_context(|| format!("cannot watch {}", K::NAME))?;
        match event {
            Event::Init => {
                listing.clear();
                keys.clear();
            }
            Event::InitApply(object) => {
                let key = K::key(object.meta());
                keys.insert(object.meta().uid.clone(), key.clone());
                listing.insert(key, object.convert());
            }
            Event::InitDone => {
                if let Some(turn) = turn.take() {
                    turn.await;
                }
                store.listed::<K>(&std::mem::take(&mut listing));
            }
            Event::Apply(object) => {
                let key = K::key(object.meta());
                let old_key = keys.insert(object.meta().uid.clone(), key.clone());
                store.set::<K>(&key, Some(object.convert()));
                if let Some(old_key) = old_key.filter(|old_key| *old_key != key) {
                    store.set::<K>(&old_key, None);
                }
            }
            Event::Delete(object) => {
                let key = keys.remove(&object.meta().uid);
                store.set::<K>(&key.unwrap_or_else(|| K::key(object.meta())), None);
            }
        }
    }
}

pub(super) async fn next_event<K>(
    events: &mut BoxStream<'_, watcher::Result<Event<K>>>,
) -> Result<Event<K>> {
    loop {
        match events.next().await.context("the watch ended")? {
            // The watcher lists anew by itself when its place in the history has expired.
            Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
            event => return Ok(event?),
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
