//! Runs the node probes and DNS look-ups that the plan asks for.

mod check;
mod dns;
#[cfg(test)]
pub mod fake;
mod health;
mod node;
mod pacer;
mod port;
mod prober;
mod remote;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::{Arc, MutexGuard};

use imbl::ordset::DiffItem;
use tokio::sync::watch;

pub use self::check::Check;
use self::node::NodeNamespace;
use self::pacer::{Load, Pacer};
use self::port::PortWatch;
pub use self::prober::{Prober, is_closed_here};
use crate::engine::Engine;
use crate::model::{
    Cadence, Inventory, Observations, OrdMap, OrdSet, Probe, ProbeResult, Vantage, assign, changes,
};
use crate::task::{Shared, Task, Wake, spawn};

/// Runs one task for each open question.
#[derive(Default)]
pub struct Probes {
    observations: Shared<Observations>,
    wake: Wake,
    probes: HashMap<Probe, Running>,
    load: Load,
    /// The prober in each node, by each of the node's addresses.
    nodes: HashMap<IpAddr, Prober>,
    names: BTreeMap<Arc<str>, Task>,
    /// Each cluster's latest questions.
    clusters: BTreeMap<String, Questions>,
    pacer: Arc<Pacer>,
}

/// The probes and DNS look-ups that one cluster's plan asks for.
#[derive(Default)]
pub struct Questions {
    pub probes: OrdMap<Probe, Cadence>,
    /// Without one the cluster is not probed.
    pub prober: Option<Prober>,
    pub names: OrdSet<Arc<str>>,
}

struct Running {
    prober: Prober,
    cadence: watch::Sender<Cadence>,
    _task: Task,
}

async fn run(
    probe: Probe,
    prober: Prober,
    pacer: Arc<Pacer>,
    cadence: watch::Receiver<Cadence>,
    report: impl Fn(ProbeResult),
) {
    let port = |target, from, cadence| PortWatch::new(target, from, &prober, &pacer, cadence);
    match probe {
        Probe::Health(target) => health::watch(target, &prober, &pacer, cadence, report).await,
        Probe::Accepts(target) | Probe::FromNode(_, target) => {
            port(target, None, cadence).watch(&report).await
        }
        Probe::AcceptsInARow(target, times) => {
            port(target, None, cadence).until_accepted_in_a_row(times, &report).await
        }
        Probe::Path(from, target) => {
            port(target, Some(from), cadence).watch_path(from, &report).await
        }
    }
}

/// Applies `change` to each figure of the load in which the probe counts.
fn count(load: &mut Load, probe: &Probe, cadence: Cadence, change: fn(&mut usize)) {
    match (probe, cadence) {
        (_, Cadence::EverySecond) => {}
        (Probe::Path(..), _) => change(&mut load.paths),
        (Probe::Accepts(_), _) if cadence.turn().position == 0 => {
            change(&mut load.paced);
            change(&mut load.subjects);
        }
        _ => change(&mut load.paced),
    }
}

impl Probes {
    pub fn new(wake: Wake) -> Self {
        Self { wake, ..Self::default() }
    }

    pub fn observations(&self) -> MutexGuard<'_, Observations> {
        self.observations.lock()
    }

    /// Learns in which containers the probes from nodes are to be made.
    pub fn follow_nodes(&mut self, engine: &Engine, inventory: &Inventory) {
        self.nodes.clear();
        for node in inventory.clusters.values().flat_map(|cluster| &cluster.nodes) {
            let prober = Prober::InNode(Arc::new(NodeNamespace::new(engine, node)));
            self.nodes.extend(node.addresses.iter().map(|address| (*address, prober.clone())));
        }
    }

    /// Starts and ends the tasks for which a cluster's questions differ from its last ones. An answer
    /// is forgotten with its question, so one that is asked again starts as unknown.
    pub fn ask(&mut self, cluster: &str, mut new: Questions) {
        let old = self.clusters.remove(cluster).unwrap_or_default();
        if new.prober.is_none() {
            new.probes.clear();
        }
        for (probe, _, cadence) in changes(&old.probes, &new.probes) {
            let is_shared = self.clusters.values().any(|other| other.probes.contains_key(probe));
            if cadence.is_none() && !is_shared {
                self.take(probe);
                self.observations.lock().probes.remove(probe);
            }
        }
        let unchanged = if old.prober == new.prober { &old.probes } else { &OrdMap::new() };
        for (probe, _, cadence) in changes(unchanged, &new.probes) {
            let prober = match probe {
                Probe::Path(Vantage::Machine, _) => Some(Prober::Local),
                Probe::Path(Vantage::Tunnel, _) => Some(Prober::OwnAddresses),
                Probe::Path(Vantage::Node(node), _) | Probe::FromNode(node, _) => {
                    self.nodes.get(node).cloned()
                }
                Probe::Health(_) | Probe::Accepts(_) | Probe::AcceptsInARow(..) => {
                    new.prober.clone()
                }
            };
            match (cadence, prober) {
                (Some(cadence), Some(prober)) => self.start(*probe, *cadence, &prober),
                // The node has gone, and the next plan chooses another.
                (Some(_), None) => self.wake.now(),
                (None, _) => {}
            }
        }
        self.pacer.share_among(self.load);

        for change in old.names.diff(&new.names) {
            match change {
                DiffItem::Add(name) => self.resolve(name),
                DiffItem::Remove(name)
                    if self.clusters.values().any(|other| other.names.contains(name)) => {}
                DiffItem::Remove(name) => {
                    self.names.remove(name);
                    self.observations.lock().names.remove(&**name);
                }
            }
        }
        self.clusters.insert(cluster.to_owned(), new);
    }

    /// Ends the questions of each cluster that `keep` turns down.
    pub fn retain_clusters(&mut self, keep: impl Fn(&str) -> bool) {
        for cluster in Vec::from_iter(self.clusters.keys().filter(|name| !keep(name)).cloned()) {
            self.ask(&cluster, Questions::default());
            self.clusters.remove(&cluster);
        }
    }

    /// A probe that another prober has run keeps its answer until the new one has its own.
    fn start(&mut self, probe: Probe, cadence: Cadence, prober: &Prober) {
        let running =
            self.take(&probe).filter(|running| running.prober == *prober).unwrap_or_else(|| {
                let (observations, wake) = (self.observations.clone(), self.wake.clone());
                let report = move |outcome| {
                    if assign(&mut observations.lock().probes, &probe, Some(outcome)) {
                        wake.now();
                    }
                };
                let (sender, receiver) = watch::channel(cadence);
                let _task = spawn(run(probe, prober.clone(), self.pacer.clone(), receiver, report));
                Running { prober: prober.clone(), cadence: sender, _task }
            });
        running.cadence.send_if_modified(|old| std::mem::replace(old, cadence) != cadence);
        count(&mut self.load, &probe, cadence, |figure| *figure += 1);
        self.probes.insert(probe, running);
    }

    fn take(&mut self, probe: &Probe) -> Option<Running> {
        let running = self.probes.remove(probe)?;
        count(&mut self.load, probe, *running.cadence.borrow(), |figure| *figure -= 1);
        Some(running)
    }

    fn resolve(&mut self, name: &Arc<str>) {
        let (observations, wake) = (self.observations.clone(), self.wake.clone());
        let key = name.to_string();
        let report = move |answer| {
            if assign(&mut observations.lock().names, &key, Some(answer)) {
                wake.now();
            }
        };
        let follow = || spawn(dns::follow(name.to_string(), report));
        self.names.entry(name.clone()).or_insert_with(follow);
    }
}
