//! The faults that have been asked for. They live in this process only, so a restart ends them.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, sleep};

use super::environment::Environment;
use super::state::MachineState;
use crate::error::failure;
use crate::model::{ActiveFault, FaultChange, FaultReport, ObjectId, spell_duration};
use crate::plan::FaultOutcome;
use crate::task::{Wake, now};

/// A delay may need a new pool of slots.
const DEADLINE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(5);
/// Each packet meets one rule for every port that has a fault.
const MOST_FAULTS: usize = 100;

pub struct Faults {
    environment: Arc<Environment>,
    planner: Wake,
    last_id: AtomicU64,
}

impl Faults {
    pub fn new(environment: Arc<Environment>, planner: Wake) -> Self {
        Self { environment, planner, last_id: AtomicU64::new(0) }
    }

    /// Returns once the kernels, the relays and the proxy have the change.
    pub async fn change(&self, change: FaultChange) -> Result<()> {
        let (target, fault, duration) = match change {
            FaultChange::Clear(ids) => return self.clear(|fault| ids.contains(&fault.id)).await,
            FaultChange::Add { target, fault, duration } => (target, fault, duration),
        };
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let new = ActiveFault { id, target, fault, until: now() + duration };
        let is_replaced = |old: &ActiveFault| {
            (&old.target, old.fault.port, &old.fault.pod)
                == (&new.target, new.fault.port, &new.fault.pod)
                && old.id < id
        };
        {
            let mut all = self.environment.snapshots.faults.lock();
            all.retain(|fault| now() < fault.until);
            if all.len() >= MOST_FAULTS && !all.iter().any(is_replaced) {
                let what = format!("there are {MOST_FAULTS} faults, which is the limit");
                return Err(failure(what, "end some with `kindlb fault --clear`"));
            }
            all.push(new.clone());
        }
        self.planner.now();
        // The old fault stays until the new one is known to work.
        match self.wait(|machine| self.outcome_of(&new, machine)).await {
            Ok(()) => {
                tracing::info!("{}: {}, for {}", new.target, new.fault, spell_duration(duration));
                self.clear(is_replaced).await
            }
            Err(error) => {
                self.clear(|fault| fault.id == id).await.ok();
                Err(error.context(format!("cannot put that fault on {}", new.target)))
            }
        }
    }

    async fn clear(&self, is_unwanted: impl Fn(&ActiveFault) -> bool) -> Result<()> {
        let all = &self.environment.snapshots.faults;
        let ended = Vec::from_iter(all.lock().extract_if(.., |fault| is_unwanted(fault)));
        self.planner.now();
        let is_gone = |machine: &MachineState| {
            let mut lasting = ended.iter().filter(|own| self.planned(own, machine).is_some());
            lasting.next().is_none().then_some(Ok(()))
        };
        self.wait(is_gone).await
    }

    /// Returns what the pass that has reached the kernels makes of the fault, and its network.
    fn planned(
        &self,
        fault: &ActiveFault,
        machine: &MachineState,
    ) -> Option<(FaultOutcome, String)> {
        let (cluster, latest) = (&*fault.target.cluster, self.environment.snapshots.latest_pass()?);
        let network = &latest.plan.clusters.get(cluster)?.network;
        let plan = machine.pass_of(network)?.plan.clusters.get(cluster)?;
        Some((plan.overlay.outcomes.get(&fault.id)?.clone(), network.clone()))
    }

    /// Returns `None` while the fault is on its way.
    fn outcome_of(&self, fault: &ActiveFault, machine: &MachineState) -> Option<Result<()>> {
        if now() >= fault.until {
            return Some(Err(failure(
                "it has ended before it was in force",
                "give a longer --for",
            )));
        }
        let (outcome, network) = self.planned(fault, machine)?;
        match (outcome, machine.failure_of(&machine.networks[&network])) {
            (FaultOutcome::Refused(cause), _) => Some(Err(cause.into())),
            (_, Some(cause)) => Some(Err(failure(cause, "see `kindlb doctor`"))),
            (FaultOutcome::Pending, None) => None,
            (FaultOutcome::InForce, None) => Some(Ok(())),
        }
    }

    async fn wait(&self, outcome: impl Fn(&MachineState) -> Option<Result<()>>) -> Result<()> {
        let deadline = Instant::now() + DEADLINE;
        while Instant::now() < deadline {
            let machine = self.environment.snapshots.last_published.lock().clone();
            if let Some(outcome) = outcome(&machine) {
                return outcome;
            }
            sleep(POLL).await;
        }
        let what = format!("the change has not taken effect in {}", spell_duration(DEADLINE));
        Err(failure(what, "see `kindlb doctor`"))
    }

    pub fn report(&self) -> Vec<FaultReport> {
        let snapshots = &self.environment.snapshots;
        let (machine, all) = (snapshots.machine_state(), snapshots.faults.lock().clone());
        let describe = |active: ActiveFault| {
            let ObjectId { cluster, kind, object } = &active.target;
            let problem = match self.planned(&active, &machine) {
                Some((FaultOutcome::InForce, _)) => None,
                Some((FaultOutcome::Refused(cause), _)) => Some(cause.explain()),
                Some((FaultOutcome::Pending, _)) => Some("its relay is starting".to_owned()),
                None => Some("its cluster is not being served".to_owned()),
            };
            FaultReport {
                id: active.id,
                cluster: cluster.to_string(),
                namespace: object.namespace.to_string(),
                name: object.name.to_string(),
                kind: kind.to_string(),
                fault: active.fault.to_string(),
                seconds_left: (active.until - now()).as_secs_f64().ceil() as u64,
                problem,
            }
        };
        all.into_iter().filter(|fault| now() < fault.until).map(describe).collect()
    }
}
