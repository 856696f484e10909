//! Starts the daemon's tasks, runs them, and stops them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;

use super::clusters::ServedClusters;
use super::controls::Controls;
use super::environment::Environment;
use super::faults::Faults;
use super::local;
use super::machine::{Machine, MachineTask};
use super::measures::Measures;
use super::names::Names;
use super::options::check_early;
use super::planner::PlannerTask;
use super::relays::Relays;
use super::reporter::Reporter;
use super::state::{Pass, Snapshots};
use super::stop::{judge_removal, running_clusters, take_down};
use super::watches::Watches;
use crate::access::link::link_name;
use crate::authority::Authority;
use crate::cluster::Permission;
use crate::control::{Ending, Identity, Launch};
use crate::engine::{Engine, Lock};
use crate::error::explain;
use crate::model::{EngineInfo, ForwarderKind, Frontends, System};
use crate::os;
use crate::plan::Options;
use crate::proxy::{self, Proxy};
use crate::task::within;

/// After this the engine removes the lock by itself, a moment after this process has gone.
const LOCK_DEADLINE: Duration = Duration::from_millis(800);

pub(super) struct Daemon {
    planner: PlannerTask,
    machine: MachineTask,
    pub controls: Arc<Controls>,
}

impl Daemon {
    /// Changes nothing yet, except that it clears away the lock and the names of a kindlb that has died.
    pub async fn open(
        options: Options,
        launch: Launch,
        authority: Option<Arc<Authority>>,
        engine: impl Future<Output = Result<Engine>>,
    ) -> Result<Self> {
        check_early(&options, None)?;
        let names = options.settings.names.clone().map(Names::open).transpose()?;
        let engine = engine.await?;
        check_early(&options, Some(&engine.info))?;
        check_alone(&engine).await?;
        Names::clear_leftovers(options.settings.names.as_ref()).await;

        let mut machine = Machine::open().await?;
        let handover = machine.listeners.handover.clone();
        let host_problem = machine.host_problem();
        if let (Some(ForwarderKind::Host), Some(problem)) = (options.forwarder, &host_problem) {
            return Err(problem.clone().into());
        }
        let EngineInfo { product, address, .. } = &*engine.info;
        tracing::info!("kindlb {} on {product} at {address}", env!("CARGO_PKG_VERSION"));
        if !local::may_make_aliases() && local::has_aliases().await {
            tracing::warn!(
                "this user may not remove the aliases that another kindlb made; unless that one runs, use {}",
                System::THIS.privileged("kindlb cleanup")
            );
        }
        let identity = Identity::of_this_process(address.clone(), &launch, &options)?;

        let watches = Watches::open(engine.clone(), &options, Permission::ReadWrite).await?;
        let inherited: Frontends = machine.read_back().await?;
        let dns = Names::serve_dns(names.as_ref(), &handover).await?;
        let metrics = proxy::Metrics::default();
        let proxy = Proxy::new(metrics.clone(), handover.clone());
        if let Some(authority) = authority {
            proxy.sign_with(authority);
        }
        let relays = Relays::new(machine.listeners.budget.clone(), handover.clone());
        let measures = Measures::new(metrics, proxy.refusals());
        let snapshots = Snapshots::default();
        let environment = Arc::new(Environment {
            options,
            engine,
            host_problem,
            handover,
            dns,
            measures,
            snapshots,
        });
        let reporter = Reporter::new(environment.clone(), machine.meter(), proxy.watchers());
        let clusters =
            ServedClusters::new(watches.inventory_watch.filter.clone(), environment.clone());
        let faults = Faults::new(environment.clone(), watches.changed.clone());
        let machine = MachineTask::start(machine, environment.clone());
        let planner = PlannerTask::new(&environment, watches, inherited, proxy, relays, names);
        let controls = Arc::new(Controls { environment, identity, reporter, clusters, faults });
        Ok(Self { planner, machine, controls })
    }

    /// Returns only if it cannot go on.
    pub async fn serve(&mut self) -> anyhow::Error {
        tokio::select! {
            Err(error) = self.planner.run() => error,
            error = self.machine.failure() => error,
            cause = self.controls.environment.snapshots.nothing_servable() => cause.into(),
        }
    }

    /// Waits until a cluster runs on another engine, while none runs on this one.
    pub fn other_engine_in_use(
        &self,
        shunned: Vec<String>,
    ) -> impl Future<Output = Engine> + use<> {
        let controls = self.controls.clone();
        let is_idle = |pass: &Option<Arc<Pass>>| {
            pass.as_ref().is_some_and(|pass| pass.inventory.active_networks().next().is_none())
        };
        async move {
            let environment = &controls.environment;
            let mut passes = environment.snapshots.pass.subscribe();
            loop {
                passes.wait_for(is_idle).await.ok();
                let filter = || controls.clusters.filter();
                tokio::select! {
                    other = environment.engine.another_with_a_cluster(filter, &shunned) => return other,
                    _ = passes.wait_for(|pass| !is_idle(pass)) => {}
                }
            }
        }
    }

    /// `asked` is `None` if a failure has ended the daemon.
    pub async fn stop(self, asked: Option<Ending>) -> Result<()> {
        let was_asked = asked.is_some();
        let Self { mut planner, machine, controls } = self;
        let environment = &controls.environment;
        controls.reporter.stopping.cancel();
        // A start that failed has published nothing, and leaves what it found as it was.
        let has_served = was_asked || planner.publishers.has_announced();
        let keep_on_exit = environment.options.keep_on_exit || asked == Some(Ending::Replace);
        let must_clear = !keep_on_exit
            && !planner.lock.is_lost()
            && (has_served || !planner.has_found_balancers().await);

        let PlannerTask { watches, lock, networks, names, proxy, relays, .. } = planner;
        let clients = if has_served { running_clusters(&watches) } else { Vec::new() };
        let links =
            Vec::from_iter(watches.inventory.networks.values().map(|own| link_name(&own.id)));
        drop(watches);
        let has_containers =
            environment.snapshots.networks.borrow().values().any(|own| own.has_containers());
        let is_ours = networks.abort().await;
        let machine = machine.stop();

        if let Some(dns) = &environment.dns {
            dns.stop().await;
        }

        let outcome = if must_clear {
            // Without the rules no FIN would reach a pod, which would keep its end of each connection open.
            tokio::join!(proxy.stop(), relays.stop());
            // A block that an earlier process has left would lead nowhere now, but is no reason to fail.
            let unnamed =
                Names::clear().await.or_else(|error| names.map_or(Ok(()), |_| Err(error)));
            let engine = &environment.engine;
            let containers = engine.while_it_answers(async {
                engine.finish_starts().await;
                engine.remove_helpers(is_ours).await
            });
            let on_machine = async {
                // The machine's relays end first, because their FINs may need a link.
                let cleared = async { machine.await?.clear().await }.await;
                let unlinked = try_join_all(links.iter().map(|name| local::remove_links(name)));
                cleared.and(unlinked.await.map(drop))
            };
            let channel = environment.options.settings.gateway.channel;
            let (cleared, removed) = take_down(on_machine, containers, &clients, channel).await;
            cleared.and(unnamed).and(judge_removal(removed, has_containers))
        } else {
            machine.await.map(drop)
        };
        within(LOCK_DEADLINE, lock.release()).await.ok();
        if was_asked && outcome.is_ok() {
            let kept = if keep_on_exit { "; the load balancers stay in place" } else { "" };
            tracing::info!("stopped{kept}");
        }
        outcome
    }
}

async fn check_alone(engine: &Engine) -> Result<()> {
    // Before any node exists there is no image, and so no lock on the engine.
    let other = local::daemon_for(engine).await.unwrap_or_else(|error| {
        // The other daemon cannot say which engine it serves. If we share one, the lock decides.
        tracing::warn!("{}", explain(&error));
        None
    });
    let is_rival = |Identity { pid, network, standby, .. }: &Identity| {
        *network == os::network_identity() && standby.is_none() && *pid != std::process::id()
    };
    if let Some(other) = other.filter(|other| is_rival(&other.identity)) {
        return Err(Lock::held_by(&format!("pid {}", other.identity.pid)));
    }
    Lock::make_way(engine).await
}
