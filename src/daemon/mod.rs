//! The daemon: wires engine, clusters, plan, forwarders and access together, and runs them.

pub mod cleanup;
pub mod connect;
mod delivery;
mod exclusion;
mod machine;
mod metrics;
mod mode;
mod network;
mod options;
mod publish;
mod reconcile;
mod report;
mod route;
mod scene;
mod snapshot;
mod stop;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, sleep_until};

use self::exclusion::Exclusion;
use self::machine::Machine;
use self::metrics::Measures;
pub use self::mode::{check_early, given_access};
use self::network::Served;
pub use self::options::{ForwarderKind, Options};
use self::publish::Publisher;
use self::reconcile::Retry;
pub use self::route::is_routed;
pub use self::snapshot::{Sighting, Snapshot};
use self::world::World;
use crate::access::alias;
use crate::cluster::Intent;
use crate::control::{self, Identity, Peer, Report, Reports};
use crate::engine::{Engine, Lock};
use crate::error::{Complaint, Failure, explain, failure};
use crate::os::{self, StopSignals};
use crate::task::{Shared, Wake};

/// Behind the events, for damage that raised none.
const AUDIT_INTERVAL: Duration = Duration::from_secs(30);

struct Daemon {
    options: Options,
    wake: Wake,
    world: World,
    machine: Machine,
    exclusion: Exclusion,
    /// By network, as is `retries`.
    networks: BTreeMap<String, Served>,
    retries: BTreeMap<String, Retry>,
    /// By cluster.
    publishers: BTreeMap<String, Publisher>,
    /// The clusters that the log has named.
    reported: Option<BTreeSet<String>>,
    /// When to remove our containers from networks that are no longer served.
    orphans_due: Option<Instant>,
    host_fault: Complaint,
    tidy_fault: Complaint,
    measures: Measures,
}

/// Serves until it is told to stop. `log` is where `start` has sent its standard error.
pub async fn run(options: Options, log: Option<PathBuf>) -> Result<()> {
    let mut signals = StopSignals::listen().context("cannot listen for signals")?;
    let mut daemon = tokio::select! {
        daemon = Daemon::open(options) => daemon?,
        () = signals.wait() => return Ok(()),
    };
    let identity = Shared::new(Identity {
        pid: std::process::id(),
        engine: daemon.world.engine.about.address.clone(),
        network: os::network_identity(),
        ready: false,
        log,
        options: serde_json::to_value(&daemon.options).ok(),
    });
    let ((reports, requests), stop) = (Reports::channel(), Wake::default());
    let _metrics = match daemon.options.metrics_address {
        Some(address) => {
            Some(metrics::serve(address, reports.clone(), daemon.measures.clone()).await?)
        }
        None => None,
    };
    // Serving does not depend on it, and some containers have nowhere to put a socket.
    let control = control::serve(identity.clone(), reports, stop.clone()).inspect_err(|error| {
        tracing::warn!("`kindlb status` and `kindlb stop` will not work: {}", explain(error))
    });
    let outcome = tokio::select! {
        Err(error) = daemon.serve(requests, identity) => Err(error),
        () = stop.wait() => Ok(()),
        () = signals.wait() => Ok(()),
    };
    let outcome = tokio::select! {
        stopped = daemon.stop(outcome.is_ok()) => outcome.and(stopped),
        () = signals.wait() => Err(failure("interrupted while stopping", "run `kindlb cleanup` to remove what is left")),
    };
    // Waits for the socket's file to be removed.
    if let Ok(task) = control {
        task.abort();
        task.await.ok();
    }
    outcome
}

impl Daemon {
    async fn open(options: Options) -> Result<Self> {
        mode::check_early(&options, None)?;
        let engine = Engine::discover().await?;
        mode::check_early(&options, Some(&engine.about))?;
        // Before any node exists there is no image, and so no lock on the engine.
        let other = Peer::find(Some(&engine.about.address)).await;
        if let Some(other) = other.filter(|other| other.identity.network == os::network_identity())
        {
            return Err(Lock::held_by(&format!("pid {}", other.identity.pid)));
        }
        Lock::make_way(&engine).await?;
        let wake = Wake::default();
        let mut machine = Machine::open(wake.clone()).await?;
        if let (Some(ForwarderKind::Host), Err(error)) = (options.forwarder, &machine.host) {
            return Err(Failure::of(error).into());
        }
        tracing::info!(
            "kindlb {} on {} at {}",
            env!("CARGO_PKG_VERSION"),
            engine.about.product,
            engine.about.address
        );
        if !alias::is_permitted() && alias::any_left().await {
            tracing::warn!(
                "this user may not remove the aliases that another kindlb made; unless that one runs, use `sudo kindlb cleanup`"
            );
        }
        let mut world =
            World::open(engine, options.clusters.clone(), Intent::Serve, wake.clone()).await?;
        if let Ok(host) = &mut machine.host {
            world.plan.adopt(host.read_back().await?);
        }
        let (exclusion, networks, retries, publishers, reported, host_fault, tidy_fault, measures) =
            Default::default();
        Ok(Self {
            options,
            wake,
            world,
            machine,
            exclusion,
            networks,
            retries,
            publishers,
            reported,
            orphans_due: Some(Instant::now()),
            host_fault,
            tidy_fault,
            measures,
        })
    }

    async fn serve(
        &mut self,
        mut requests: mpsc::Receiver<oneshot::Sender<Report>>,
        identity: Shared<Identity>,
    ) -> Result<Infallible> {
        let mut due = self.reconcile().await?;
        let mut next_audit = Instant::now() + AUDIT_INTERVAL;
        loop {
            let is_settled = |served: &Served| served.is_ready() || served.failure().is_some();
            if self.networks.values().all(is_settled)
                && !std::mem::replace(&mut identity.lock().ready, true)
            {
                tracing::info!("serving");
            }
            tokio::select! {
                () = self.wake.wait() => {}
                Some(asker) = requests.recv() => {
                    asker.send(self.report().await).ok();
                    continue;
                }
                () = sleep_until(due.map_or(next_audit, |due| due.min(next_audit)).into()) => {}
            }
            if Instant::now() >= next_audit {
                self.audit().await;
                next_audit = Instant::now() + AUDIT_INTERVAL;
            }
            let started = Instant::now();
            due = self.reconcile().await?;
            self.measures.passes.observe(started.elapsed().as_secs_f64());
            // In a storm of events, leaves half the time for them to gather.
            if started.elapsed() > Duration::from_millis(5) {
                sleep(started.elapsed().min(Duration::from_millis(50))).await;
            }
        }
    }

    async fn audit(&mut self) {
        let mut outcome = match &mut self.machine.host {
            Ok(host) => host.audit().await,
            Err(_) => Ok(()),
        };
        for served in self.networks.values_mut() {
            outcome = outcome.and(served.audit().await);
        }
        if let Err(error) = outcome {
            tracing::debug!("cannot check the rules: {error:#}");
        }
    }
}
