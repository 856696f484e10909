//! kindlb's own containers. Their names and labels are a stored format.
//!
//! They run the first of the nodes' own images that has their tools.

use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, Result};
use bollard::models::{ContainerCreateBody, ContainerSummary, HostConfig};
use bollard::query_parameters::RemoveContainerOptions;
use futures::future::join_all;
use tokio::time::sleep;

use super::convert::{addresses, label, main_network, name, state};
use super::{Engine, POLL, QUICK, SLOW, is_not_found, status_of};
use crate::model::{ContainerState, Port, Portmap};
use crate::task::within;

const NETWORK_LABEL: &str = "kindlb.dev/network";
const ROLE_LABEL: &str = "kindlb.dev/role";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum HelperRole {
    Forwarder,
    Portmap,
    /// Holds a stopped node's address for the moment in which another helper takes its own.
    Placeholder,
    /// Holds a balancer's address in Podman's books.
    Reservation,
    Lock,
}

impl HelperRole {
    /// Returns how the names of this role's containers on the network begin.
    pub fn name_on(self, network: &str) -> String {
        format!("kindlb-{self}-{network}")
    }
}

#[derive(Clone, Debug)]
pub struct Helper {
    pub id: String,
    pub name: String,
    pub role: HelperRole,
    pub network: String,
    pub running: bool,
    pub addresses: Vec<IpAddr>,
    pub portmaps: Vec<Portmap>,
}

impl Engine {
    pub async fn helpers(&self) -> Result<Vec<Helper>> {
        Ok(self.containers_labelled(NETWORK_LABEL, QUICK).await?.iter().map(helper).collect())
    }

    /// Returns the network's running containers of one role, and removes the exited ones.
    pub async fn survivors(&self, network: &str, role: HelperRole) -> Result<Vec<Helper>> {
        let mut helpers = self.helpers().await?;
        helpers.retain(|helper| helper.network == network);
        let is_spent = |helper: &&Helper| !helper.running || helper.role == HelperRole::Placeholder;
        for helper in helpers.iter().filter(is_spent) {
            self.remove_container(&helper.id).await?;
        }
        helpers.retain(|helper| helper.running && helper.role == role);
        helpers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(helpers)
    }

    /// Returns once the container has gone, whoever removes it.
    pub async fn remove_container(&self, id: &str) -> Result<()> {
        let options = RemoveContainerOptions { force: true, v: true, ..Default::default() };
        let removal = async {
            loop {
                let removed = self.docker.remove_container(id, Some(options.clone())).await;
                match removed.map_err(anyhow::Error::from) {
                    // A conflict means that another removal is under way.
                    Err(error) if status_of(&error) == Some(409) => sleep(POLL).await,
                    Err(error) if is_not_found(&error) => return Ok(()),
                    removed => return removed,
                }
            }
        };
        within(SLOW, removal).await.context("cannot remove a container of kindlb")
    }

    /// Finishes setting up a new container, and removes the container if that fails.
    pub async fn set_up<T>(&self, id: &str, setup: impl Future<Output = Result<T>>) -> Result<T> {
        let outcome = setup.await;
        if outcome.is_err() {
            self.remove_container(id).await.ok();
        }
        outcome
    }

    /// Removes the helpers that `unwanted` picks, and goes on after a failure.
    pub async fn remove_helpers(&self, unwanted: impl Fn(&Helper) -> bool) -> Result<()> {
        let helpers = self.helpers().await?;
        let doomed =
            helpers.iter().filter(|helper| helper.role != HelperRole::Lock && unwanted(helper));
        join_all(doomed.map(|helper| self.remove_container(&helper.id))).await.into_iter().collect()
    }
}

/// Our containers have no restart policy, so that after a reboot the nodes get their addresses first.
pub(super) fn body(role: HelperRole, network: &str, image: &str) -> ContainerCreateBody {
    let labels = [(NETWORK_LABEL, network), (ROLE_LABEL, &role.to_string())];
    ContainerCreateBody {
        image: Some(image.to_owned()),
        entrypoint: Some(vec!["bash".to_owned(), "-c".to_owned()]),
        // As process 1 the shell reaps what our scripts leave behind.
        cmd: Some(vec!["sleep infinity & wait".to_owned()]),
        stop_signal: Some("SIGKILL".to_owned()),
        labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
        host_config: Some(HostConfig {
            network_mode: Some(network.to_owned()),
            // SELinux would keep the container's `nft` from making the kernel load its modules.
            security_opt: Some(vec!["label=disable".to_owned()]),
            ..Default::default()
        }),
        ..Default::default()
    }
}

fn helper(summary: &ContainerSummary) -> Helper {
    let portmaps = summary.ports.iter().flatten().filter_map(|port| {
        let inside =
            Port { number: port.private_port, protocol: port.typ?.to_string().parse().ok()? };
        let address = port.ip.as_ref()?.parse().ok()?;
        let number = port.public_port.filter(|number| *number != 0)?;
        Some(Portmap { inside, outside: SocketAddr::new(address, number) })
    });
    Helper {
        id: summary.id.clone().unwrap_or_default(),
        name: name(summary),
        role: label(summary, ROLE_LABEL).parse().unwrap_or(HelperRole::Placeholder),
        network: label(summary, NETWORK_LABEL).to_owned(),
        running: state(summary) == ContainerState::Running,
        addresses: main_network(summary)
            .map(|(_, endpoint)| addresses(endpoint))
            .unwrap_or_default(),
        portmaps: portmaps.collect(),
    }
}
