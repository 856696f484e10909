//! The daemon. It only wires the edges to the plan, in three kinds of task:
//!
//! - the [planner](planner) turns what the watches see into a plan, and publishes the statuses;
//! - a task for each [network](network) programs that network's containers;
//! - the [machine](machine) task programs this machine's kernel, aliases and listeners.
//!
//! Each hands the next a [snapshot](state), and none waits for another's slow work.

pub mod cleanup;
mod clusters;
pub mod connect;
#[cfg_attr(test, path = "tests/support/local.rs")]
mod local;
mod lock;
mod machine;
mod names;
mod network;
mod planner;
mod readings;
mod reporter;
mod state;
mod stop;
mod survey;
#[cfg(test)]
mod tests;
mod watches;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::mpsc;

use self::clusters::ServedClusters;
use self::machine::{Machine, MachineTask};
use self::names::Names;
pub use self::network::is_routed;
use self::planner::Planner;
use self::reporter::SnapshotReporter;
use self::state::Snapshots;
pub use self::survey::{NetworkView, Survey};
use self::watches::Watches;
use crate::access::check_tunnel_privilege;
use crate::cluster::Permission;
use crate::control::metrics::{self, Measures};
use crate::control::{self, Controls, Ending, Identity, Launch, Peer, Starting};
use crate::engine::{Engine, Lock};
use crate::error::{explain, failure};
use crate::model::{EngineInfo, Failure, ForwarderKind, Frontends, System};
use crate::os::{self, StopSignals};
use crate::plan::Options;
use crate::plan::access::choice::foreseen_tunnels;
use crate::proxy::{self, Proxy};
use crate::task::Shared;

/// Each kernel is checked this often for damage that raised no event.
const AUDIT_INTERVAL: Duration = Duration::from_secs(30);

/// What every task knows, and what never changes while the daemon runs.
struct Environment {
    /// Its clusters are those of the start. An inventory has the choice that is in force.
    options: Options,
    engine: Engine,
    /// Why this process cannot program this machine's kernel, if it cannot.
    host_obstacle: Option<Failure>,
}

struct Daemon {
    environment: Arc<Environment>,
    snapshots: Snapshots,
    planner: Planner,
    machine: MachineTask,
    reporter: Arc<SnapshotReporter>,
    identity: Shared<Identity>,
    measures: Measures,
}

/// Serves until it is told to stop.
pub async fn run(options: Options, launch: Launch) -> Result<()> {
    let starting = Starting::announce();
    let mut signals = StopSignals::listen().context("cannot listen for signals")?;
    let mut daemon = tokio::select! {
        daemon = Daemon::open(options, launch) => daemon?,
        () = signals.wait() => return Ok(()),
    };
    let _metrics = match daemon.environment.options.metrics_address {
        Some(address) => {
            Some(metrics::serve(address, daemon.reporter.clone(), daemon.measures.clone()).await?)
        }
        None => None,
    };
    // Serving does not depend on the control socket, and some containers have nowhere to put one.
    let (stop, mut stops) = mpsc::unbounded_channel();
    let control = control::serve(daemon.controls(stop));
    drop(starting);
    if let Err(error) = &control {
        tracing::warn!("`kindlb status` and `kindlb stop` will not work: {}", explain(error));
    }
    let outcome = tokio::select! {
        outcome = daemon.serve(&mut stops) => outcome,
        () = signals.wait() => Ok(Ending::Stop),
    };
    let asked = outcome.as_ref().ok().copied();
    let outcome = tokio::select! {
        stopped = daemon.stop(asked) => outcome.and(stopped),
        () = signals.wait() => Err(failure("interrupted while stopping", "run `kindlb cleanup` to remove what is left")),
    };
    if let Ok(server) = control {
        server.close(&outcome).await;
    }
    outcome
}

impl Daemon {
    /// Changes nothing yet, except that it clears away the lock and the names of a kindlb that has died.
    async fn open(options: Options, launch: Launch) -> Result<Self> {
        check_early(&options, None)?;
        let names = options.settings.names.as_ref().map(|_| Names::open()).transpose()?;
        let engine = local::engine().await?;
        check_early(&options, Some(&engine.info))?;
        check_alone(&engine).await?;
        if names.is_none() {
            Names::clear_leftovers().await;
        }

        let mut machine = Machine::open().await?;
        let handover = machine.listeners.handover.clone();
        let host_obstacle = machine.host_obstacle();
        if let (Some(ForwarderKind::Host), Some(obstacle)) = (options.forwarder, &host_obstacle) {
            return Err(obstacle.clone().into());
        }
        let EngineInfo { product, address, .. } = &*engine.info;
        tracing::info!("kindlb {} on {product} at {address}", env!("CARGO_PKG_VERSION"));
        if !local::may_make_aliases() && local::has_aliases().await {
            tracing::warn!(
                "this user may not remove the aliases that another kindlb made; unless that one runs, use {}",
                System::THIS.privileged("kindlb cleanup")
            );
        }
        let identity = Shared::new(Identity {
            pid: std::process::id(),
            engine: address.clone(),
            network: os::network_identity(),
            ready: false,
            launch,
            takes_changes: true,
            released: BTreeSet::new(),
            options: serde_json::to_value(&options).ok(),
        });

        let watches = Watches::open(engine.clone(), &options, Permission::ReadWrite).await?;
        let inherited: Frontends = machine.read_back().await?;
        let environment = Arc::new(Environment { options, engine, host_obstacle });
        let snapshots = Snapshots::default();
        let metrics = proxy::Metrics::default();
        let measures = Measures::new(metrics.clone(), snapshots.planned_objects.clone());
        let reporter = Arc::new(SnapshotReporter::new(&environment, &snapshots, machine.meter()));
        let machine = MachineTask::start(machine, &environment, &snapshots, &measures);
        let planner = Planner::new(
            &environment,
            watches,
            snapshots.clone(),
            inherited,
            identity.clone(),
            Proxy::new(metrics, handover),
            names,
        );
        Ok(Self { environment, snapshots, planner, machine, reporter, identity, measures })
    }

    /// Works until it is asked to end, or cannot go on.
    async fn serve(&mut self, stops: &mut mpsc::UnboundedReceiver<Ending>) -> Result<Ending> {
        tokio::select! {
            Err(error) = self.planner.run() => Err(error),
            error = self.machine.failure() => Err(error),
            cause = self.snapshots.nothing_servable() => Err(cause.into()),
            Some(ending) = stops.recv() => Ok(ending),
        }
    }

    fn controls(&self, stop: mpsc::UnboundedSender<Ending>) -> Controls {
        let clusters = ServedClusters::new(
            self.planner.watches.inventory_watch.filter.clone(),
            self.snapshots.clone(),
            self.environment.clone(),
        );
        Controls {
            identity: self.identity.clone(),
            reporter: self.reporter.clone(),
            clusters: Arc::new(clusters),
            stop,
        }
    }
}

/// Fails now for a privilege that is certain, or all but certain, to be missing later.
pub fn check_early(options: &Options, info: Option<&EngineInfo>) -> Result<()> {
    foreseen_tunnels(options, info).map_or(Ok(()), |why| check_tunnel_privilege(&why))
}

async fn check_alone(engine: &Engine) -> Result<()> {
    // Before any node exists there is no image, and so no lock on the engine.
    let other = local::daemon_for(engine).await.unwrap_or_else(|error| {
        // It cannot say which engine it serves. If it is this one, it ends when it finds the lock taken.
        tracing::warn!("{}", explain(&error));
        None
    });
    if let Some(other) = other.filter(|other| other.identity.network == os::network_identity()) {
        return Err(Lock::held_by(&format!("pid {}", other.identity.pid)));
    }
    Lock::make_way(engine).await
}

/// Returns the options by which `daemon` serves, or the given ones if none runs.
pub fn options_in_force(given: Options, daemon: Option<&Peer>) -> Options {
    given.overruled_by(daemon.and_then(|daemon| options_of(&daemon.identity).ok()))
}

pub fn options_of(daemon: &Identity) -> Result<Options> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        failure(
            format!("this version cannot read the flags of {daemon}: {cause}"),
            "run `kindlb stop`, and then `kindlb start` with the flags that you want",
        )
    };
    let given = daemon.options.clone().ok_or_else(|| unreadable(&"it does not tell them"))?;
    let mut options: Options = serde_json::from_value(given).map_err(|error| unreadable(&error))?;
    options.clusters.released.clone_from(&daemon.released);
    Ok(options)
}
