//! Answers the plan's questions about the world: probes of nodes, and DNS.

mod dns;
#[cfg(test)]
pub mod fake;
mod health;
mod pacer;
mod port;
mod prober;
mod remote;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::MutexGuard;

use tokio::sync::watch;

use self::pacer::Pacer;
use self::prober::Checker;
pub use self::prober::{Check, Prober};
use crate::model::{Cadence, DnsAnswer, Observations, Probe, ProbeResult};
use crate::task::{Shared, Task, Wake, spawn};

/// Runs one task for each open question.
pub struct Probes {
    observations: Shared<Observations>,
    wake: Wake,
    probes: HashMap<Probe, Running>,
    names: BTreeMap<String, Task>,
    pacer: Pacer,
}

struct Running {
    prober: Prober,
    cadence: watch::Sender<Cadence>,
    _task: Task,
}

async fn run(
    probe: Probe,
    prober: impl Checker,
    pacer: Pacer,
    cadence: watch::Receiver<Cadence>,
    report: impl Fn(ProbeResult),
) {
    match probe {
        Probe::Health(target) => health::watch(target, &prober, &pacer, cadence, report).await,
        Probe::Accepts(target, times) => {
            port::watch(target, times, &prober, &pacer, cadence, report).await
        }
    }
}

impl Probes {
    pub fn new(wake: Wake) -> Self {
        Self {
            observations: Shared::default(),
            wake,
            probes: HashMap::new(),
            names: BTreeMap::new(),
            pacer: Pacer::default(),
        }
    }

    pub fn observations(&self) -> MutexGuard<'_, Observations> {
        self.observations.lock()
    }

    /// An answer is forgotten with its question, so one that is asked again starts as unknown.
    pub fn ask(&mut self, probes: &HashMap<Probe, (&Prober, Cadence)>, names: &BTreeSet<&String>) {
        self.probes.retain(|probe, running| {
            probes.get(probe).is_some_and(|(prober, _)| **prober == running.prober)
        });
        self.pacer.share_among(
            probes.values().filter(|(_, cadence)| *cadence != Cadence::EverySecond).count(),
        );
        self.names.retain(|name, _| names.contains(name));
        let mut known = self.observations.lock();
        known.probes.retain(|probe, _| probes.contains_key(probe));
        known.names.retain(|name, _| names.contains(name));

        for (&probe, &(prober, cadence)) in probes {
            let running = self.probes.entry(probe).or_insert_with(|| {
                let (observations, wake) = (self.observations.clone(), self.wake.clone());
                let report = move |outcome| {
                    if observations.lock().probes.insert(probe, outcome) != Some(outcome) {
                        wake.now();
                    }
                };
                let (sender, receiver) = watch::channel(cadence);
                let _task = spawn(run(probe, prober.clone(), self.pacer.clone(), receiver, report));
                Running { prober: prober.clone(), cadence: sender, _task }
            });
            running.cadence.send_if_modified(|old| std::mem::replace(old, cadence) != cadence);
        }
        for name in names.iter().filter(|name| !self.names.contains_key(**name)).collect::<Vec<_>>()
        {
            let (observations, wake, key) =
                (self.observations.clone(), self.wake.clone(), (*name).clone());
            let report = move |answer: DnsAnswer| {
                if observations.lock().names.insert(key.clone(), answer.clone()) != Some(answer) {
                    wake.now();
                }
            };
            self.names.insert((*name).clone(), spawn(dns::follow((*name).clone(), report)));
        }
    }
}
