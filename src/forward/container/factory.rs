//! Starts our containers on a network, and finds those that an earlier process left.

use std::sync::Arc;

use anyhow::Result;

use super::{ContainerKernel, UnsuitableImage, unsuitable_image};
use crate::engine::{Engine, Helper, HelperRole, HelperSpec, is_not_found};
use crate::error::describe;
use crate::forward::Forwarder;
use crate::model::{Inventory, Network, PortmapRequest};
use crate::task::Wake;

#[derive(Clone)]
pub struct HelperFactory {
    pub engine: Engine,
    pub network: Network,
    pub inventory: Arc<Inventory>,
    /// Tried in order, until one has the tools.
    pub images: Vec<String>,
    pub wake: Wake,
}

impl HelperFactory {
    pub async fn start(
        &self,
        role: HelperRole,
        portmaps: &[PortmapRequest],
    ) -> Result<Forwarder<ContainerKernel>> {
        let mut outcome = Err(unsuitable_image("no node has an image"));
        for image in &self.images {
            outcome = self.start_from(image, role, portmaps).await;
            if !outcome.as_ref().is_err_and(|error| error.is::<UnsuitableImage>()) {
                break;
            }
        }
        outcome
    }

    async fn start_from(
        &self,
        image: &str,
        role: HelperRole,
        portmaps: &[PortmapRequest],
    ) -> Result<Forwarder<ContainerKernel>> {
        let spec = HelperSpec {
            role,
            network: self.network.clone(),
            inventory: self.inventory.clone(),
            image: image.to_owned(),
            portmaps: portmaps.to_vec(),
        };
        let started = self.engine.start_helper(spec).await;
        let helper = started.map_err(|error| {
            let cause = describe(&error);
            let lacks_bash = cause.contains("executable file") || cause.contains("\"bash\"");
            if is_not_found(&error) || lacks_bash {
                unsuitable_image(&cause)
            } else {
                error.context("cannot start a container")
            }
        })?;
        let attached = self.attach(helper.clone()).await;
        if attached.is_err() {
            self.engine.remove_container(&helper.id).await.ok();
        }
        attached
    }

    pub async fn attach(&self, helper: Helper) -> Result<Forwarder<ContainerKernel>> {
        Ok(Forwarder::new(ContainerKernel::attach(&self.engine, helper, self.wake.clone()).await?))
    }

    /// Returns the network's running containers of one role, and removes the exited ones.
    pub async fn survivors(&self, role: HelperRole) -> Result<Vec<Helper>> {
        let mut helpers = self.engine.helpers().await?;
        helpers.retain(|helper| helper.network == self.network.name);
        let is_spent = |helper: &&Helper| !helper.running || helper.role == HelperRole::Placeholder;
        for helper in helpers.iter().filter(is_spent) {
            self.engine.remove_container(&helper.id).await?;
        }
        helpers.retain(|helper| helper.running && helper.role == role);
        helpers.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(helpers)
    }
}
