//! A network's task. It applies each pass in that network's containers, however long that takes.

mod connectivity;
mod container;
mod context;
mod link;
mod pool_watch;
mod portmaps;
mod reservations;
mod retry;
mod route;
mod serving;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use self::context::{NetworkContext, Unservable};
pub use self::context::{bridge_site, container_segment, local_bridge};
use self::portmaps::Portmaps;
use self::reservations::Reservations;
use self::retry::Retry;
pub use self::route::{is_routed, machine_addresses};
use self::serving::Serving;
use super::environment::{AUDIT_INTERVAL, Environment};
use super::local;
use super::state::{MachineState, NetworkState, Pass};
use crate::access::link::link_name;
use crate::error::{WarnOnce, to_failure};
use crate::forward::Segment;
use crate::model::{Access, Failure, Frontend, Frontends, Inventory, Network};
use crate::plan::Forwarding;
use crate::task::{Wake, sleep_until, ticks};

/// While a network waits for its nodes to settle, its task polls this often.
const STARTING_INTERVAL: Duration = Duration::from_millis(250);
const TIDY_RETRY: Duration = Duration::from_secs(2);
/// Containers on a network that is no longer served are in nobody's way, so there is no hurry.
pub const REMOVAL_RETRY: Duration = Duration::from_secs(10);

/// Asks the planner for a pass that knows how the network is served now.
pub struct ReplanRequest {
    pub network: String,
    pub forwarding: Forwarding,
    /// The frontends that a container of an earlier process serves.
    pub adopted: Frontends,
    /// Fires once the requested pass is the latest.
    pub done: oneshot::Sender<()>,
}

pub struct NetworkTask {
    environment: Arc<Environment>,
    name: String,
    id: String,
    passes: watch::Receiver<Option<Arc<Pass>>>,
    requests: mpsc::UnboundedSender<ReplanRequest>,
    retire: CancellationToken,
    wake: Wake,
    serving: Serving,
    reservations: Reservations,
    /// The value last sent to the planner.
    forwarding: Option<Forwarding>,
    last_inventory: Arc<Inventory>,
    retry: Retry,
    unservable: Option<Failure>,
    /// The access for which the containers that it does not use have been removed.
    tidied_for: Option<Access>,
    tidy_error: WarnOnce,
    /// The state last posted to the machine task.
    posted: Arc<NetworkState>,
}

/// Returns a network's state until its task has posted one. It keeps what this machine's kernel
/// served there for an earlier process, while other networks go ahead.
pub fn opening_state(
    environment: &Environment,
    inventory: &Inventory,
    network: &Network,
    inherited: &Frontends,
) -> NetworkState {
    let is_here = |frontend: &Frontend| {
        let cluster = inventory.clusters.get(&*frontend.owner.cluster);
        cluster.is_some_and(|cluster| cluster.network == network.name)
    };
    let mut frontends = inherited.clone();
    frontends.retain(|_, frontend| is_here(frontend));
    let host_segment = local_bridge(network, &environment.engine.info)
        .map(|bridge| Segment { site: bridge_site(inventory, network, &bridge), frontends });
    NetworkState { host_segment, ..NetworkState::default() }
}

impl NetworkTask {
    pub fn new(
        environment: &Arc<Environment>,
        network: &Network,
        requests: mpsc::UnboundedSender<ReplanRequest>,
        retire: CancellationToken,
    ) -> Self {
        Self {
            environment: environment.clone(),
            name: network.name.clone(),
            id: network.id.clone(),
            passes: environment.snapshots.pass.subscribe(),
            requests,
            retire,
            wake: Wake::default(),
            serving: Serving::Undecided,
            reservations: Reservations::default(),
            forwarding: None,
            last_inventory: Arc::default(),
            retry: Retry::default(),
            unservable: None,
            tidied_for: None,
            tidy_error: WarnOnce::default(),
            posted: Arc::default(),
        }
    }

    /// Starts with the next pass, and serves until it is retired. Returns the network's name.
    pub async fn run(mut self) -> String {
        let mut audits = ticks(AUDIT_INTERVAL);
        let mut next_wakeup = None;
        loop {
            tokio::select! {
                biased;
                () = self.retire.cancelled() => break,
                _ = audits.tick() => self.audit().await,
                _ = self.passes.changed() => {}
                () = self.wake.wait() => {}
                () = sleep_until(next_wakeup) => {}
            }
            self.step().await;
            next_wakeup = self.next_wakeup();
        }
        self.remove_containers().await;
        self.name
    }

    async fn step(&mut self) {
        let Some(mut context) = self.latest_context() else { return };
        if self.last_inventory.clusters != context.pass.inventory.clusters {
            self.retry.start_afresh();
        }
        self.last_inventory = context.pass.inventory.clone();

        if self.retry.may_try() {
            let found = self.serving.prepare(&context).await;
            self.replan_if_needed(found.as_ref().cloned().unwrap_or_default()).await;
            let prepared = match found {
                Ok(_) => self.serving.adopt_portmaps(&context).await,
                Err(error) => Err(error),
            };

            // Those steps can take seconds, in which the network may have gone.
            let Some(newest) = self.latest_context() else { return };
            context = newest;
            let outcome = match prepared {
                Ok(()) => {
                    self.reservations.apply(&context).await;
                    context.reserved = self.reservations.running.clone();
                    self.serving.apply(&context).await
                }
                failed => failed,
            };
            self.unservable =
                outcome.as_ref().err().filter(|error| error.is::<Unservable>()).map(to_failure);
            self.retry.note(&self.name, &outcome);
        }
        self.post(&context);
        self.tidy().await;
    }

    /// Returns `None` once the network has gone, in which case the task is about to be retired.
    fn latest_context(&mut self) -> Option<NetworkContext> {
        let pass = self.passes.borrow_and_update().clone()?;
        let network = pass.inventory.active_network(&self.name)?.clone();
        let (environment, wake) = (self.environment.clone(), self.wake.clone());
        let is_ours = network.id == self.id && !self.retire.is_cancelled();
        let reserved = self.reservations.running.clone();
        is_ours.then_some(NetworkContext { environment, pass, network, reserved, wake })
    }

    /// A plan that was made without `adopted` would remove it from the kernel.
    async fn replan_if_needed(&mut self, adopted: Frontends) {
        let forwarding = self.serving.forwarding();
        if adopted.is_empty() && self.forwarding.as_ref() == Some(&forwarding) {
            return;
        }
        self.forwarding = Some(forwarding.clone());
        let (done, replanned) = oneshot::channel();
        self.requests
            .send(ReplanRequest { network: self.name.clone(), forwarding, adopted, done })
            .ok();
        if replanned.await.is_err() {
            // The planner gives no answer only to a task that is about to end.
            self.retire.cancelled().await;
        }
    }

    fn post(&mut self, context: &NetworkContext) {
        let mut state = self.serving.describe(context, &self.posted);
        if let Some(cause) = &self.unservable {
            state.failure = Some(format!("network {}: {}", self.name, cause.explain()));
            state.unservable = Some(cause.clone());
            // If no network can be served kindlb exits, and must have changed nothing by then.
            state.applied = None;
        } else if let Some(error) = self.retry.error() {
            state.failure = Some(error.to_owned());
        }
        let has_tidied = self.tidied_for == state.access || self.tidy_error.text().is_some();
        state.is_settled = state.failure.is_some() || (self.serving.is_ready() && has_tidied);
        state.is_retrying = self.retry.due.is_some();
        self.posted = Arc::new(state);
        // The planner removes the entry when it retires this task.
        self.environment.snapshots.networks.send_if_modified(|networks| {
            networks.get_mut(&self.name).map(|entry| *entry = self.posted.clone()).is_some()
        });
    }

    /// Removes the containers of an earlier serving mode, once the new mode works.
    async fn tidy(&mut self) {
        if self.tidied_for == self.serving.access() || !self.serving.is_ready() {
            return;
        }
        // The machine task has a part in every serving mode.
        let has_caught_up = |machine: &Option<Arc<MachineState>>| {
            let state = machine.as_ref().and_then(|machine| machine.networks.get(&self.name));
            state.is_some_and(|state| Arc::ptr_eq(state, &self.posted))
        };
        let mut machine = self.environment.snapshots.machine.subscribe();
        let caught_up = async { machine.wait_for(has_caught_up).await.map(drop) };
        if self.retire.run_until_cancelled(caught_up).await.is_none() {
            return;
        }
        let removed = (self.environment.engine)
            .remove_helpers(|helper| helper.network == self.name && !self.serving.uses(helper.role))
            .await;
        let is_news = removed.is_ok() || self.tidy_error.text().is_none();
        if self.tidy_error.track(removed).is_some() {
            self.tidied_for = self.serving.access();
        }
        if is_news {
            // The next step posts that the network has settled.
            self.wake.now();
        }
    }

    fn next_wakeup(&self) -> Option<Instant> {
        let is_starting = !self.serving.is_ready() && self.retry.error().is_none();
        let delays = [
            is_starting.then_some(STARTING_INTERVAL),
            self.serving.portmaps().and_then(Portmaps::next_wakeup),
            self.tidy_error.text().map(|_| TIDY_RETRY),
        ];
        let soonest = delays.into_iter().flatten().min().map(|delay| Instant::now() + delay);
        soonest.into_iter().chain(self.retry.due).min()
    }

    async fn audit(&mut self) {
        self.reservations.audit();
        let Some(container) = self.serving.container_mut() else { return };
        if let Err(error) = container.audit().await {
            tracing::debug!("network {}: cannot check the rules: {error:#}", self.name);
        }
    }

    /// Keeps trying until it works, or until the network is back and a new task must take over.
    async fn remove_containers(&mut self) {
        if let Some(container) = self.serving.container_mut() {
            container.portmaps.finish_starts().await;
        }
        // Both hold shells in the containers.
        (self.serving, self.posted) = (Serving::Undecided, Arc::default());
        if let Err(error) = local::remove_links(&link_name(&self.id)).await {
            tracing::debug!("network {}: {error:#}", self.name);
        }
        let engine = &self.environment.engine;
        while let Err(error) = engine.remove_helpers(|helper| helper.network == self.name).await {
            tracing::debug!("network {}: {error:#}", self.name);
            let is_back = |pass: &Option<Arc<Pass>>| {
                pass.as_ref()
                    .is_some_and(|pass| pass.inventory.active_network(&self.name).is_some())
            };
            tokio::select! {
                _ = self.passes.wait_for(is_back) => return,
                () = sleep(REMOVAL_RETRY) => {}
            }
        }
    }
}
