//! The one list-and-watch loop. It turns a watcher's events into whole listings and single changes.

use std::fmt::Debug;
use std::future::ready;

use anyhow::{Context, Result};
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Config, Event, watcher};
use kube::{Api, Resource};
use serde::de::DeserializeOwned;

use crate::error::describe;
use crate::task::Backoff;

pub trait Watchable: Resource + Clone + DeserializeOwned + Debug + Send + 'static {}
impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> Watchable for K {}

pub enum WatchEvent<T> {
    /// All objects of the kind. This is the first update, and comes again after each relisting.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
}

/// Each object is converted as it arrives, because a whole listing of raw objects would set the
/// process's peak memory.
pub struct WatchStream<T>(BoxStream<'static, Result<WatchEvent<T>>>);

impl<T: Send + 'static> WatchStream<T> {
    /// After an error the caller should [`back_off`] and start a new watch.
    pub fn watch<K: Watchable>(api: Api<K>, convert: impl Fn(K) -> T + Send + 'static) -> Self {
        // Small pages keep the peak memory low.
        Self::from_events(watcher(api, Config::default().page_size(100)), convert)
    }

    /// After an error this watch backs off and resumes by itself.
    pub fn watch_with_retries<K: Watchable>(
        api: Api<K>,
        convert: impl Fn(K) -> T + Send + 'static,
    ) -> Self {
        Self::from_events(watcher(api, Config::default()).default_backoff(), convert)
    }

    fn from_events<K>(
        events: impl Stream<Item = watcher::Result<Event<K>>> + Send + 'static,
        convert: impl Fn(K) -> T + Send + 'static,
    ) -> Self {
        let mut listing = Vec::new();
        let mut to_update = move |event| {
            match event {
                Ok(Event::Init) => listing.clear(),
                Ok(Event::InitApply(object)) => listing.push(convert(object)),
                Ok(Event::InitDone) => {
                    return Some(Ok(WatchEvent::Listed(std::mem::take(&mut listing))));
                }
                Ok(Event::Apply(object)) => return Some(Ok(WatchEvent::Applied(convert(object)))),
                Ok(Event::Delete(object)) => return Some(Ok(WatchEvent::Deleted(convert(object)))),
                // The watcher relists by itself when its resource version has expired.
                Err(watcher::Error::WatchError(status)) if status.code == 410 => {}
                Err(error) => return Some(Err(anyhow::Error::new(error))),
            }
            None
        };
        Self(events.filter_map(move |event| ready(to_update(event))).boxed())
    }

    /// This is cancel safe.
    pub async fn next(&mut self) -> Result<WatchEvent<T>> {
        self.0.next().await.context("the watch ended")?
    }
}

/// Logs a failed watch and waits. It warns once, after `quiet_failures` failures in a row.
pub async fn back_off(
    backoff: &mut Backoff,
    quiet_failures: u32,
    cluster: &str,
    error: &anyhow::Error,
) {
    if backoff.failures() == quiet_failures {
        tracing::warn!("cluster {cluster}: trying again: {}", describe(error));
    } else {
        tracing::debug!("cluster {cluster}: {error:#}");
    }
    tokio::time::sleep(backoff.fail()).await;
}
