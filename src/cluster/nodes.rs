//! Initialises the nodes of a cluster that was started with `cloud-provider: external`.

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::api::Patch;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::convert::UNINITIALIZED_TAINT;
use super::requests::{patch_params, status_code};
use super::{DEADLINE, Store};
use crate::engine::Engine;
use crate::error::{WarnOnce, describe};
use crate::model::{Cluster, Container, Family};
use crate::task::within;

/// Such a kubelet leaves its addresses to the provider, and says here which ones it was given.
const PROVIDED_ADDRESSES: &str = "alpha.kubernetes.io/provided-node-ip";
/// cloud-provider-kind reports this type, so selectors that were written for it keep working.
const INSTANCE_TYPE: &str = "kind-node";
const INSTANCE_TYPE_LABEL: &str = "node.kubernetes.io/instance-type";

pub async fn initialise(
    client: &Client,
    engine: &Engine,
    mut containers: watch::Receiver<Cluster>,
    store: &Store,
) -> Infallible {
    let (nodes, mut warning) = (Api::<Node>::all(client.clone()), WarnOnce::default());
    let provider = if engine.info.is_podman() { "podman" } else { "docker" };
    loop {
        let (cluster, mut failed) = (containers.borrow_and_update().clone(), false);
        for container in cluster.nodes.iter().filter(|container| container.is_running()) {
            let needs_us = store.node(&container.name).is_some_and(|node| {
                node.uninitialized
                    || node.addresses.iter().any(|a| !container.addresses.contains(a))
            });
            let provider_id = format!("kind://{provider}/{}/{}", cluster.name, container.name);
            if needs_us
                && let Err(error) = within(DEADLINE, update(&nodes, container, &provider_id)).await
            {
                failed = true;
                // A conflict only means that the kubelet wrote first.
                if status_code(&error) != Some(409) {
                    let (name, cause) = (&container.name, describe(&error));
                    warning.raise(format!("cannot initialise the node {name}: {cause}"));
                }
            }
        }
        tokio::select! {
            () = store.nodes_changed.wait() => {}
            Ok(()) = containers.changed() => {}
            () = tokio::time::sleep(Duration::from_millis(250)), if failed => {}
        }
    }
}

async fn update(nodes: &Api<Node>, container: &Container, provider_id: &str) -> Result<()> {
    let node = nodes.get(&container.name).await?;
    let mut taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let is_new = taints.any(|taint| taint.key == UNINITIALIZED_TAINT);
    let was_ours = node.labels().get(INSTANCE_TYPE_LABEL).is_some_and(|t| t == INSTANCE_TYPE);
    if !is_new && !was_ours {
        return Ok(());
    }
    // The addresses go first: once the taint is gone, nothing would make us try again.
    let status = json!({"status": {"addresses": addresses(&node, container)}});
    let node = nodes.patch_status(&container.name, &patch_params(), &Patch::Merge(status)).await?;
    if is_new {
        let spec = node.spec.unwrap_or_default();
        let mut taints = spec.taints.unwrap_or_default();
        taints.retain(|taint| taint.key != UNINITIALIZED_TAINT);
        let own_id = spec.provider_id.filter(|id| !id.is_empty());
        let labels = json!({INSTANCE_TYPE_LABEL: INSTANCE_TYPE, "beta.kubernetes.io/instance-type": INSTANCE_TYPE});
        let body = json!({
            "metadata": {"resourceVersion": node.metadata.resource_version, "labels": labels},
            "spec": {"taints": taints, "providerID": own_id.as_deref().unwrap_or(provider_id)},
        });
        nodes.patch(&container.name, &patch_params(), &Patch::Merge(body)).await?;
        tracing::info!("node {}: initialised", container.name);
    }
    Ok(())
}

/// An IPv4 node must not gain an IPv6 address, although its container has one.
fn addresses(node: &Node, container: &Container) -> Vec<Value> {
    let provided = node.annotations().get(PROVIDED_ADDRESSES).map_or("", String::as_str);
    let given = provided.split(',').filter_map(|text| text.trim().parse::<IpAddr>().ok());
    let mut own: Vec<IpAddr> =
        given.filter_map(|address| Family::of(address).pick(&container.addresses)).collect();
    if own.is_empty() {
        own.clone_from(&container.addresses);
    }
    let internal = own.iter().map(|address| json!({"type": "InternalIP", "address": address}));
    internal.chain([json!({"type": "Hostname", "address": container.name})]).collect()
}
