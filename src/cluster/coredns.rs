//! Keeps [kindlb's block](super::corefile) in a cluster's CoreDNS, and takes it out.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures::TryStreamExt;
use itertools::Itertools;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{ApiResource, Patch};
use kube::runtime::watcher::watch_object;
use kube::{Api, Client, ResourceExt};
use serde_json::json;
use sha2::{Digest, Sha256};
use tokio::sync::watch;
use tokio::time::sleep;

use super::corefile::{Corefile, block_in};
use super::requests::{Sent, api, patch_params, sent};
use super::{DEADLINE, Store};
use crate::error::{WarnOnce, describe};
use crate::model::Family;
use crate::task::{Shared, within};

const NAMESPACE: &str = "kube-system";
/// Of the ConfigMap and of the Deployment.
const NAME: &str = "coredns";
const KEY: &str = "Corefile";
/// The pods' template has this annotation for as long as the Corefile has the block.
const CHECKSUM: &str = "kindlb.dev/corefile";
/// This also slows a fight with a controller that keeps taking the block out.
const PAUSE: Duration = Duration::from_secs(1);
/// A stop waits no longer for one request.
const WITHDRAWAL_DEADLINE: Duration = Duration::from_secs(3);

/// What a cluster's CoreDNS is to have of kindlb.
#[derive(Clone, Default, PartialEq, Eq)]
pub enum ClusterDns {
    /// Whatever it has stays for now.
    #[default]
    Undecided,
    Absent,
    /// `servers` are where the kind network reaches kindlb's DNS server, at most one in each family.
    Served {
        domains: Vec<String>,
        servers: Vec<SocketAddr>,
    },
}

/// Takes the block out, if there is one.
pub async fn withdraw_from_coredns(client: &Client) -> Result<()> {
    // Somebody else may change the ConfigMap just then.
    for _ in 0..3 {
        let found = within(WITHDRAWAL_DEADLINE, maps(client).get_opt(NAME)).await?;
        let Some((map, text)) = found.as_ref().and_then(with_corefile) else { return Ok(()) };
        let wanted = Corefile::read(text)?.without_block();
        if within(WITHDRAWAL_DEADLINE, write(client, map, &wanted)).await? == Sent::Written {
            return Ok(());
        }
    }
    bail!("something keeps changing its ConfigMap")
}

fn with_corefile(map: &ConfigMap) -> Option<(&ConfigMap, &String)> {
    Some((map, map.data.as_ref()?.get(KEY)?))
}

fn maps(client: &Client) -> Api<ConfigMap> {
    Api::namespaced(client.clone(), NAMESPACE)
}

pub async fn keep(
    client: &Client,
    cluster: &str,
    store: &Store,
    wanted: &watch::Sender<ClusterDns>,
    warning: &Shared<WarnOnce>,
) -> Infallible {
    let report = |outcome: Result<()>| match outcome {
        Ok(()) => drop(warning.lock().clear()),
        Err(error) => warning.lock().raise(format!(
            "pods of the cluster {cluster} may not resolve kindlb's names: {}",
            describe(&error)
        )),
    };
    let mut changes = wanted.subscribe();
    loop {
        let setup = changes.borrow_and_update().clone();
        let work = async {
            match &setup {
                ClusterDns::Undecided => {}
                // A crash or `restart --no-dns` leaves the block.
                ClusterDns::Absent => {
                    if let Err(error) = withdraw_from_coredns(client).await {
                        tracing::debug!("cluster {cluster}: CoreDNS: {}", describe(&error));
                    }
                }
                ClusterDns::Served { domains, servers } => loop {
                    let Err(error) = follow(client, store, domains, servers, &report).await;
                    report(Err(error));
                    sleep(2 * PAUSE).await;
                },
            }
            std::future::pending().await
        };
        tokio::select! {
            never = work => return never,
            _ = changes.changed() => {}
        }
    }
}

/// Puts the block into each version of the ConfigMap that lacks it.
async fn follow(
    client: &Client,
    store: &Store,
    domains: &[String],
    servers: &[SocketAddr],
    report: &impl Fn(Result<()>),
) -> Result<Infallible> {
    let families = node_families(store).await;
    let server = families.iter().find_map(|own| servers.iter().find(|at| own.holds(at.ip())));
    let server = *server.context("this runtime gives them no way to this machine")?;
    let mut versions = pin!(watch_object(maps(client), NAME));
    loop {
        let found = versions.try_next().await?.context("the watch has ended")?;
        // A new cluster gets CoreDNS a moment after its API server answers.
        let Some((map, text)) = found.as_ref().and_then(with_corefile) else { continue };
        let (wanted, left_out) = Corefile::read(text)?.with_block(domains, server)?;
        within(DEADLINE, write(client, map, &wanted)).await?;
        report(match &left_out[..] {
            [] => Ok(()),
            all => Err(anyhow::anyhow!(
                "the Corefile has rules of its own for {}, which kindlb would hide; take them out",
                all.iter().join(" and ")
            )),
        });
        if wanted != *text {
            sleep(PAUSE).await;
        }
    }
}

/// The version in the patch keeps it from undoing an edit that has come since `map` was read.
async fn write(client: &Client, map: &ConfigMap, text: &str) -> Result<Sent> {
    if with_corefile(map).is_some_and(|(_, old)| old == text) {
        return Ok(Sent::Written);
    }
    let version = map.resource_version();
    let patch = json!({"metadata": {"resourceVersion": version}, "data": {KEY: text}});
    let outcome = sent(maps(client).patch(NAME, &patch_params(), &Patch::Merge(patch)).await)?;
    if outcome == Sent::Written
        && let Err(error) = roll(client, text).await
    {
        tracing::debug!("CoreDNS will take up to two minutes to reload: {}", describe(&error));
    }
    Ok(outcome)
}

/// Rolls the pods, as `kubectl rollout restart` does, so that they need not wait for the new file.
///
/// The signal SIGUSR1 would be gentler, but after it CoreDNS's plugin `reload` no longer works.
async fn roll(client: &Client, text: &str) -> Result<Sent> {
    let digest = block_in(text).map(|block| hex::encode(Sha256::digest(block)));
    let template = json!({"metadata": {"annotations": {CHECKSUM: digest}}});
    let patch = Patch::Merge(json!({"spec": {"template": template}}));
    let deployments = api(client, &ApiResource::erase::<Deployment>(&()), NAMESPACE);
    Ok(sent(deployments.patch(NAME, &patch_params(), &patch).await)?)
}

/// Waits until a node has an address, and returns the cluster's families with the primary one first.
async fn node_families(store: &Store) -> Vec<Family> {
    loop {
        let nodes = store.objects().map(|objects| objects.nodes).unwrap_or_default();
        let addresses = nodes.values().flat_map(|node| &node.addresses);
        let families = addresses.copied().map(Family::of).unique().collect_vec();
        if !families.is_empty() {
            return families;
        }
        sleep(PAUSE / 10).await;
    }
}
