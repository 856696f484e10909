//! Brings the report up to date with a cluster, so that `kindlb wait` cannot miss what was just applied.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use tokio::time::{Instant, sleep};

use super::environment::Environment;
use crate::cluster::Versions;
use crate::model::gateway::Channel;
use crate::model::{ObjectName, Objects, PortReference, Service};
use crate::task::within;

/// The client asks again after this. That also ends a wait for an object that has been deleted since.
const DEADLINE: Duration = Duration::from_secs(5);
/// The controller takes milliseconds. It may also be down, or the slices may not be its own.
const SLICE_DEADLINE: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(10);

/// Returns once the report covers every object that the cluster's API server has now.
pub async fn sync(environment: &Environment, cluster: &str) -> Result<()> {
    let (Environment { options, snapshots, .. }, deadline) =
        (environment, Instant::now() + DEADLINE);
    let pass = snapshots.latest_pass().context("kindlb is starting")?;
    let reader = pass.readers.get(cluster).context("kindlb does not serve it")?;
    let client = reader.state().client.context("kindlb is not connected to it")?;
    let with_gateways = options.settings.gateway.channel != Channel::Disabled;
    let mut versions = within(DEADLINE, Versions::list(&client, with_gateways)).await?;

    wait_out(deadline, || match reader.store.objects() {
        Some(objects) => Some(format!("seen {}", versions.first_unseen(&objects)?)),
        None => Some("listed its objects".to_owned()),
    })
    .await?;

    // Pods are probed at the ports in their EndpointSlices, which follow a Service's edit only later.
    let slices = wait_out(Instant::now() + SLICE_DEADLINE, || {
        let objects = reader.store.objects()?;
        let mut services = objects.services.iter();
        let (name, _) = services.find(|(name, own)| has_outdated_slice(&objects, name, own))?;
        Some(format!("seen the new EndpointSlices of the Service {name}"))
    });
    slices.await.inspect_err(|error| tracing::debug!("{error}")).ok();

    let seen = Instant::now();
    reader.store.request_plan();
    wait_out(deadline, || {
        let is_planned = snapshots.last_planned.lock().is_some_and(|started| started >= seen);
        let plan =
            snapshots.latest_pass().and_then(|pass| Some(pass.plan.clusters.get(cluster)?.listed));
        let is_listed = plan.is_some_and(|listed| listed.gateways && listed.ingresses);
        (!is_planned || !is_listed).then(|| "planned its objects".to_owned())
    })
    .await?;

    // The report shows the last pass that has reached the kernels, with the states published for it.
    let planned = snapshots.latest_pass().unwrap_or(pass);
    let network = &planned.inventory.clusters.get(cluster).context("it has gone")?.network;
    wait_out(deadline, || {
        let machine = snapshots.last_published.lock().clone();
        let is_behind = machine.pass_of(network).is_some_and(|own| own.started < planned.started);
        is_behind.then(|| format!("programmed the network {network}"))
    })
    .await
}

/// Only a pod knows the number of a named `targetPort`, so such a port is never known to be outdated.
fn has_outdated_slice(objects: &Objects, name: &ObjectName, service: &Service) -> bool {
    let is_outdated = |(port, target): &(_, PortReference)| {
        let PortReference::Number(target) = target else { return false };
        let Some(own) = service.ports.iter().find(|own| own.port == *port) else { return false };
        let mut slices = objects.slices_of(name).filter(|slice| !slice.endpoints.is_empty());
        slices.any(|slice| slice.port(&own.name, own.port.protocol) != Some(*target))
    };
    !service.selector.is_empty() && service.target_ports.iter().any(is_outdated)
}

/// `undone` completes the sentence "kindlb has not ... yet", for as long as that holds.
async fn wait_out(deadline: Instant, mut undone: impl FnMut() -> Option<String>) -> Result<()> {
    while let Some(step) = undone() {
        if Instant::now() >= deadline {
            bail!("kindlb has not {step} yet");
        }
        sleep(POLL).await;
    }
    Ok(())
}
