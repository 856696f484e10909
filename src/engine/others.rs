//! Watches this machine's other engines for a cluster, such as Podman's beside an idle Docker.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::query_parameters::EventsOptions;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::{interval, timeout};

use super::candidates::{candidates, is_same_engine};
use super::inventory::CLUSTER_LABEL;
use super::watch::SECOND_LOOK;
use super::{Engine, filters};
use crate::model::ClusterFilter;

/// An engine that does not run is looked for this often. Creating a cluster takes longer.
const RETRY: Duration = Duration::from_secs(5);

impl Engine {
    /// Waits until another engine runs a cluster that the filter admits, while this one runs none.
    /// It leaves out those at the `shunned` addresses.
    pub async fn another_with_a_cluster(
        &self,
        filter: impl Fn() -> ClusterFilter,
        shunned: &[String],
    ) -> Self {
        let (mut watched, mut watches) =
            (HashSet::<_>::from_iter(shunned.to_vec()), FuturesUnordered::new());
        let mut retries = interval(RETRY);
        retries.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let filter = &filter;
        loop {
            tokio::select! {
                _ = retries.tick() => {
                    for address in candidates().unwrap_or_default() {
                        if !is_same_engine(&address, &self.info.address) && watched.insert(address.clone()) {
                            watches.push(async move { (once_in_use(&address, filter).await, address) });
                        }
                    }
                }
                Some((found, address)) = watches.next() => {
                    watched.remove(&address);
                    // Docker Desktop offers one engine at several addresses.
                    if let Ok(other) = found && !self.runs_cluster(&filter()).await.unwrap_or(false) {
                        return other;
                    }
                }
            }
        }
    }

    async fn runs_cluster(&self, filter: &ClusterFilter) -> Result<bool> {
        Ok(self.inventory(filter).await?.active_networks().next().is_some())
    }
}

/// It lists only after an event, because a listing would wake the VM of an idle Docker Desktop.
async fn once_in_use(address: &str, filter: &impl Fn() -> ClusterFilter) -> Result<Engine> {
    let engine = Engine::connect(address).await?;
    let filters = filters(&[("event", &["start"]), ("label", &[CLUSTER_LABEL])]);
    let options = EventsOptions { filters, ..Default::default() };
    let mut starts = Box::pin(engine.docker.events(Some(options)));
    let mut quiet_limit = SECOND_LOOK;
    loop {
        if let Ok(event) = timeout(quiet_limit, starts.next()).await {
            event.context("its event stream ended")??;
            quiet_limit = SECOND_LOOK;
        } else if engine.runs_cluster(&filter()).await? {
            return Ok(engine.clone());
        } else {
            quiet_limit = Duration::MAX;
        }
    }
}
