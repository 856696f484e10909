//! Connects to a cluster's API server.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::Result;
use backon::{ConstantBuilder, Retryable};
use futures::future::select_ok;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config};

use super::credentials::read_credentials;
#[cfg(test)]
use super::fake::client_for;
use super::{CONNECT_TIMEOUT, DEADLINE};
use crate::engine::Engine;
use crate::error::{describe, failure};
use crate::model::{Cluster, Family, NodeRole};
use crate::os;
use crate::task::within;

const POLL_INTERVAL: Duration = Duration::from_millis(200);
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);

/// Returns every `host:port` at which the API server may answer.
pub fn api_addresses(engine: &Engine, cluster: &Cluster) -> Vec<String> {
    let mut addresses = Vec::new();
    for node in
        cluster.nodes.iter().filter(|node| node.is_running() && node.role != NodeRole::Worker)
    {
        addresses.extend(node.api_addresses().map(|address| address.to_string()));
        addresses.extend(node.published_api.map(|published| match engine.info.remote_host() {
            Some(host) => format!("{host}:{}", published.port()),
            None => published.to_string(),
        }));
    }
    addresses
}

/// Tries all addresses concurrently, so that a dead one causes no delay. With `credentials` from an
/// earlier attempt it does not need the engine.
pub async fn connect(
    engine: &Engine,
    cluster: &Cluster,
    credentials: &mut Option<Config>,
) -> Result<Client> {
    let addresses = routed_addresses(engine, cluster).await;
    if addresses.is_empty() {
        return Err(failure(
            "no control plane node is running",
            "start its containers, or delete the cluster",
        ));
    }
    let config = match credentials {
        Some(config) => config,
        None => credentials.insert(read_credentials(engine, cluster).await?),
    };
    let attempts = addresses.iter().map(|address| attempt(config.clone(), address));
    let cause = match select_ok(attempts.map(|one| Box::pin(within(CONNECT_TIMEOUT, one)))).await {
        Ok((client, _)) => return Ok(client),
        Err(last) => describe(&last),
    };
    // kubeadm may have renewed the certificate. If the engine is away too, the old one must do.
    if let Ok(fresh) = within(CONNECT_TIMEOUT / 3, read_credentials(engine, cluster)).await {
        *config = fresh;
    }
    let Cluster { name, network, .. } = cluster;
    let help = if engine.info.own_container.is_some() {
        format!("run kindlb's container with `--network {network}` or `--network host`")
    } else {
        format!("check the cluster with `kubectl --context kind-{name} get nodes`")
    };
    let tried = addresses.join(", ");
    Err(failure(format!("the API server answers at none of {tried}: {cause}"), help))
}

/// Leaves out the nodes' own addresses where they would be looked for on the LAN or in a VPN, as
/// long as a published port remains.
async fn routed_addresses(engine: &Engine, cluster: &Cluster) -> Vec<String> {
    let mut addresses = api_addresses(engine, cluster);
    let is_published =
        cluster.nodes.iter().any(|node| node.is_running() && node.published_api.is_some());
    if !is_published || engine.info.remote_host().is_some() {
        return addresses;
    }
    for own in cluster.nodes.iter().flat_map(|node| node.api_addresses()) {
        // The engines' networks are no wider than this.
        if !os::has_route_within(own.ip(), Family::of(own.ip()).either(16, 48)).await {
            addresses.retain(|address| *address != own.to_string());
        }
    }
    addresses
}

/// Polls, so that a server is found as soon as it is up.
async fn attempt(mut config: Config, address: &str) -> Result<Client> {
    config.cluster_url = format!("https://{address}").parse()?;
    let client = client_for(config)?;
    // Polling ends before the caller's deadline, so that the error names the real cause.
    let started = tokio::time::Instant::now();
    let often = ConstantBuilder::new().with_delay(POLL_INTERVAL).without_max_times();
    (|| check_access(&client))
        .retry(often)
        .when(|_| started.elapsed() <= CONNECT_TIMEOUT / 2)
        .await?;
    Ok(client)
}

#[cfg(not(test))]
fn client_for(config: Config) -> Result<Client> {
    Ok(Client::try_from(config)?)
}

/// Unlike /version, this needs the rights that kubeadm grants a little after the server is up.
pub async fn check_access(client: &Client) -> Result<(), kube::Error> {
    Api::<Namespace>::all(client.clone()).get_metadata("kube-system").await.map(drop)
}

/// A watch on a server that has hung, or on a connection that a laptop's sleep has cut, stays silent.
pub async fn keep_alive(client: &Client) -> Result<Infallible> {
    loop {
        tokio::time::sleep(KEEP_ALIVE_INTERVAL).await;
        within(DEADLINE, client.apiserver_version()).await?;
    }
}
