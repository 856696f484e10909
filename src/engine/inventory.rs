//! The kind clusters on an engine and their networks, from container labels.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use anyhow::{Context, Result};
use bollard::errors::Error::{JsonDataError, JsonSerdeError};
use bollard::models::ContainerSummary;
use bollard::query_parameters::ListContainersOptions;

use super::convert::{container, label, main_network, name, network, state};
use super::{Engine, HelperRole, QUICK, filters, is_not_found};
use crate::model::{
    Cluster, ClusterFilter, ContainerState, Inventory, LONGEST_CLUSTER_NAME, Placement,
    is_name_character,
};
use crate::task::within;

pub(super) const CLUSTER_LABEL: &str = "io.x-k8s.kind.cluster";
/// The name of Docker Desktop's built-in cluster.
const DESKTOP_CLUSTER: &str = "desktop";

/// This error says nothing about the containers, which may well go on forwarding.
#[derive(Debug, thiserror::Error)]
#[error("cannot list containers")]
pub struct EngineAway;

impl Engine {
    pub async fn inventory(&self, filter: &ClusterFilter) -> Result<Inventory> {
        let inventory = self.inventory_of(|cluster| self.serves(cluster, filter)).await?;
        Ok(Inventory { filter: filter.clone(), ..inventory })
    }

    /// Includes Docker Desktop's own cluster, which is served only when it is named.
    pub async fn all_clusters(&self) -> Result<BTreeMap<String, Cluster>> {
        Ok(self.inventory_of(|_| true).await?.clusters)
    }

    pub(super) async fn inventory_of(&self, is_wanted: impl Fn(&str) -> bool) -> Result<Inventory> {
        let mut inventory = Inventory::default();
        for summary in self.containers_labelled(CLUSTER_LABEL, QUICK).await? {
            let name = label(&summary, CLUSTER_LABEL);
            let Some((network, endpoint)) = main_network(&summary).filter(|_| is_plain_name(name))
            else {
                continue;
            };
            if !is_wanted(name) {
                inventory.ignored.insert(name.to_owned());
                continue;
            }
            let cluster = inventory.clusters.entry(name.to_owned()).or_default();
            (cluster.name, cluster.network) = (name.to_owned(), network.clone());
            cluster.nodes.push(container(&summary, endpoint));
        }
        for cluster in inventory.clusters.values_mut() {
            cluster.nodes.sort_by(|a, b| a.name.cmp(&b.name));
            cluster.id = cluster.nodes.first().map(|node| node.id.clone()).unwrap_or_default();
            let name = &cluster.network;
            let network = match inventory.networks.entry(name.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let found = match within(QUICK, self.docker.inspect_network(name, None)).await {
                        Err(error) if is_not_found(&error) => continue,
                        found => {
                            found.with_context(|| format!("cannot inspect the network {name}"))?
                        }
                    };
                    let mut found = network(name, found);
                    // A reservation holds its address for a balancer, which goes on using it.
                    let reservation = HelperRole::Reservation.name_on(name);
                    found.occupants.retain(|_, container| !container.starts_with(&reservation));
                    new.insert(found)
                }
            };
            // Podman before version 5 leaves a network's containers out of its description.
            for node in &cluster.nodes {
                let occupants = node.addresses.iter().map(|address| (*address, node.name.clone()));
                network.occupants.extend(occupants);
            }
        }
        Ok(inventory)
    }

    /// Returns the name of each running container that has the label, and the label's value.
    pub async fn running_with_label(&self, key: &str) -> Result<Vec<(String, String)>> {
        let all = self.containers_labelled(key, QUICK).await?.into_iter();
        let running = all.filter(|summary| state(summary) == ContainerState::Running);
        Ok(running.map(|summary| (name(&summary), label(&summary, key).to_owned())).collect())
    }

    fn serves(&self, cluster: &str, filter: &ClusterFilter) -> bool {
        let has_own_provider = cluster == DESKTOP_CLUSTER
            && self.info.placement == Placement::Isolated("Docker Desktop");
        filter.names(cluster) || (filter.admits(cluster) && !has_own_provider)
    }

    pub(super) async fn containers_labelled(
        &self,
        label: &str,
        deadline: Duration,
    ) -> Result<Vec<ContainerSummary>> {
        let list = async |filters| {
            let options = ListContainersOptions { all: true, filters, ..Default::default() };
            within(deadline, self.docker.list_containers(Some(options))).await
        };
        match list(filters(&[("label", &[label])])).await {
            // One container in a state that only Podman knows makes the whole answer unreadable.
            Err(error) if is_unreadable(&error) => {
                let states = ["running", "paused", "exited", "created"];
                list(filters(&[("label", &[label]), ("status", &states)])).await
            }
            outcome => outcome,
        }
        .context(EngineAway)
    }
}

fn is_unreadable(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(JsonDataError { .. } | JsonSerdeError { .. }))
}

/// The name goes into the names of kernel objects. kind itself allows no more than this.
fn is_plain_name(cluster: &str) -> bool {
    (1..=LONGEST_CLUSTER_NAME).contains(&cluster.len()) && cluster.chars().all(is_name_character)
}
