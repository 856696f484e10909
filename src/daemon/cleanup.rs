//! `kindlb cleanup`: removes all that kindlb ever made, also after a crash.

use anyhow::{Context, Result};
use futures::future::join_all;
use kube::Client;

use super::local;
use super::machine::Machine;
use super::names::Names;
use crate::access::link::LINK_PREFIX;
use crate::cluster;
use crate::engine::{Engine, HelperRole, Lock};
use crate::error::{explain, failure};
use crate::model::gateway::Channel;
use crate::model::{Cluster, Owner, OwnerKind, StatusUpdate, System};
use crate::plan::service::status::{Withdrawal, withdrawn};
use crate::plan::{gateway, ingress};

/// Every step runs whatever became of the others. Returns the last failure and logs the rest.
pub async fn run() -> Result<()> {
    let engine = local::engine().await;
    if let Ok(engine) = &engine {
        Lock::clear_away(engine).await?;
    }
    let mut failures = Vec::from_iter(clear_machine().await.err());
    let mut is_whole = true;
    match engine {
        Ok(engine) => {
            failures.extend(engine.remove_helpers(|_| true).await.err());
            let clusters = engine.all_clusters().await.map_err(|error| failures.push(error));
            let (running, stopped): (Vec<_>, Vec<_>) =
                (clusters.unwrap_or_default().into_values()).partition(Cluster::has_running_node);
            for Cluster { name, .. } in &stopped {
                is_whole = false;
                tracing::warn!(
                    "cluster {name}: it is stopped; start it and run this again to clean its Services"
                );
            }
            let clearing = running
                .iter()
                .map(|cluster| withdraw_from(&engine, cluster, Withdrawal::Cleanup, Channel::Auto));
            failures.extend(join_all(clearing).await.into_iter().filter_map(Result::err));
        }
        Err(error) => failures.push(error),
    }
    let last = failures.pop();
    failures.iter().for_each(|error| tracing::error!("{}", explain(error)));
    if is_whole && last.is_none() {
        tracing::info!("nothing of kindlb is left");
    }
    last.map_or(Ok(()), Err)
}

/// Tells whether a kindlb has left load balancers behind, as far as this process can see.
pub async fn has_leftovers(engine: Option<&Engine>) -> bool {
    let has_containers = match engine {
        Some(engine) => engine
            .helpers()
            .await
            .is_ok_and(|all| all.iter().any(|helper| helper.role != HelperRole::Lock)),
        None => false,
    };
    has_containers
        || local::installed_routes().await.is_ok_and(|routes| !routes.is_empty())
        || local::has_aliases().await
}

pub(super) async fn clear_machine() -> Result<()> {
    Machine::check_unclaimed()?;
    let unnamed = Names::clear().await;
    Machine::open().await?.clear().await?;
    local::remove_links(LINK_PREFIX).await?;
    if !local::installed_routes().await?.is_empty() || local::has_aliases().await {
        return Err(failure(
            "routes, rules or aliases of kindlb remain, which this user may not remove",
            format!("run {}", System::THIS.privileged("kindlb cleanup")),
        ));
    }
    unnamed
}

/// Connects to the cluster, and takes back what kindlb has written there.
pub(super) async fn withdraw_from(
    engine: &Engine,
    cluster: &Cluster,
    withdrawal: Withdrawal,
    channel: Channel,
) -> Result<()> {
    let cleared = async {
        let client = cluster::connect(engine, cluster, &mut None).await?;
        withdraw_all(&client, &cluster.name, withdrawal, channel).await
    };
    cleared
        .await
        .with_context(|| format!("cannot clean the Services of the cluster {}", cluster.name))
}

/// Takes back what kindlb has written in a cluster. An error with one kind does not stop the others.
pub(super) async fn withdraw_all(
    client: &Client,
    cluster: &str,
    withdrawal: Withdrawal,
    channel: Channel,
) -> Result<()> {
    let services = cluster::withdraw(client, cluster::SERVICES, |name, service| {
        StatusUpdate::new(Owner::service(cluster, name), service, withdrawn(service, withdrawal))
    });
    let ingresses = cluster::withdraw(client, cluster::INGRESSES, |name, object| {
        let owner = Owner::new(OwnerKind::Ingress, cluster, name);
        StatusUpdate::of_ingress(owner, object, ingress::withdrawn(object, withdrawal))
    });
    let gateways = async {
        if channel == Channel::Disabled {
            return Ok(());
        }
        cluster::withdraw_gateways(client, |api| gateway::withdrawn(api, withdrawal)).await
    };
    let dns = cluster::withdraw_from_coredns(client);
    let (services, ingresses, gateways, dns) = tokio::join!(services, ingresses, gateways, dns);
    services
        .and(ingresses.context("cannot take back its Ingresses"))
        .and(gateways.context("cannot take back its Gateways"))
        .and(dns.context("cannot take kindlb's block out of its CoreDNS"))
}
