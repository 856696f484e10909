//! The world around a daemon under test, and ways to wait for it.

mod cluster;
mod kernel;
mod kindlb;
pub mod log;
pub mod manifests;
mod object;
pub mod web;

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use serde_json::{Value, json};

pub use self::cluster::{Cluster, Node};
pub use self::kernel::{Commits, FakeKernel, RecordingKernel};
pub use self::kindlb::Kindlb;
pub use self::object::Object;
use crate::daemon::local;
use crate::engine::fake::FakeEngine;
use crate::model::ProbeResult;
use crate::probe::{self, Check};
use crate::task::Shared;

/// What the hosts file holds at first.
pub const PLAIN_HOSTS: &str = "127.0.0.1 localhost\n";
/// This is shorter than the 30 s after which an audit or a resync would cover for a lost event.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(10);

/// What [`local`] hands to the daemon.
#[derive(Clone)]
pub struct Fakes {
    pub engine: FakeEngine,
    pub kernel: FakeKernel,
    pub hosts_file: PathBuf,
}

pub struct World {
    pub engine: FakeEngine,
    pub kernel: FakeKernel,
    pub hosts_file: PathBuf,
    pub faults: Shared<Faults>,
    clusters: Shared<Vec<Cluster>>,
}

/// What is wrong on the network.
#[derive(Default)]
pub struct Faults {
    /// What a pod does in place of accepting a connection, by its address. `None` is silence.
    pub pods: BTreeMap<IpAddr, Option<ProbeResult>>,
    /// A firewall drops what nodes send to kindlb's addresses.
    pub blocks_nodes: bool,
    /// A firewall drops what this machine sends to the port 80 of any address.
    pub blocks_machine: bool,
}

impl World {
    pub fn without_clusters() -> Self {
        static WORLDS: AtomicUsize = AtomicUsize::new(0);
        let number = WORLDS.fetch_add(1, Ordering::Relaxed);
        let hosts_file =
            std::env::temp_dir().join(format!("kindlb-hosts-{}-{number}", std::process::id()));
        std::fs::write(&hosts_file, PLAIN_HOSTS).unwrap();
        let fakes = Fakes { engine: Default::default(), kernel: Default::default(), hosts_file };
        local::install(fakes.clone());
        log::start();

        let Fakes { engine, kernel, hosts_file } = fakes;
        let world = Self {
            engine,
            kernel,
            hosts_file,
            faults: Shared::default(),
            clusters: Shared::default(),
        };
        let (kernel, clusters) = (world.kernel.clone(), world.clusters.clone());
        let faults = world.faults.clone();
        probe::fake::respond_with(move |check, to, is_from_node| {
            let faults = faults.lock();
            answer(&kernel, &clusters.lock(), &faults, check, to)
                .filter(|_| !(is_from_node && faults.blocks_nodes))
                .filter(|_| is_from_node || !faults.blocks_machine || to.port() != 80)
        });
        world
    }

    /// Makes a world with the cluster `main`, in which no kindlb runs yet.
    pub fn new() -> (Self, Cluster) {
        let world = Self::without_clusters();
        let main = world.create_cluster("main");
        (world, main)
    }

    /// Makes a world with the cluster `main`, and a kindlb that serves it.
    pub async fn serving() -> (Self, Cluster, Kindlb) {
        let (world, main) = Self::new();
        let kindlb = world.start().await;
        (world, main, kindlb)
    }

    pub fn create_cluster(&self, name: &str) -> Cluster {
        let mut clusters = self.clusters.lock();
        let cluster = Cluster::create(&self.engine, name, clusters.len() as u8);
        clusters.push(cluster.clone());
        cluster
    }

    pub async fn start(&self) -> Kindlb {
        self.start_with(json!({})).await
    }

    /// `options` are merged into the defaults, in the JSON that every release can read.
    pub async fn start_with(&self, options: Value) -> Kindlb {
        let kindlb = Kindlb::spawn(options).await.unwrap();
        until("kindlb is ready", || kindlb.is_ready()).await;
        kindlb
    }

    pub fn hosts(&self) -> String {
        std::fs::read_to_string(&self.hosts_file).unwrap()
    }
}

impl Drop for World {
    fn drop(&mut self) {
        std::fs::remove_file(&self.hosts_file).ok();
        if !std::thread::panicking() {
            assert_eq!(log::count("error: "), 0, "kindlb has logged an error");
        }
    }
}

/// Answers a probe as the nodes and the kernel would.
fn answer(
    kernel: &FakeKernel,
    clusters: &[Cluster],
    faults: &Faults,
    check: Check,
    target: SocketAddr,
) -> Option<ProbeResult> {
    if let Some(cluster) = clusters.iter().find(|cluster| cluster.has_node_at(target.ip())) {
        return cluster.answer(check, target);
    }
    let of_backend = |backend: &SocketAddr| {
        faults.pods.get(&backend.ip()).copied().unwrap_or(Some(ProbeResult::Up))
    };
    let answers =
        Vec::from_iter(kernel.backends(target.ip(), target.port()).iter().map(of_backend));
    match answers.first() {
        None => kernel.has_address(target.ip()).then_some(ProbeResult::Refused),
        Some(_) if answers.contains(&Some(ProbeResult::Up)) => Some(ProbeResult::Up),
        Some(failure) => *failure,
    }
}

/// Returns what `find` finds, as soon as it does.
pub async fn eventually<T>(what: &str, mut find: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        if let Some(found) = find().await {
            return found;
        }
        assert!(tokio::time::Instant::now() < deadline, "waited in vain until {what}");
        tokio::time::sleep(POLL).await;
    }
}

pub async fn until(what: &str, mut condition: impl FnMut() -> bool) {
    eventually(what, async || condition().then_some(())).await;
}

pub async fn until_logged(text: &str) {
    until(&format!("the log says {text:?}"), || log::count(text) > 0).await;
}

/// Lets time pass, to show that something does not happen or happens only later.
pub async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in {text:?}");
    }
}

/// Returns the items of a list, or none for a field that is missing.
pub fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

/// Returns one field of each item of a list.
pub fn column(list: &Value, field: &str) -> Value {
    items(list).iter().map(|item| item[field].clone()).collect()
}

/// Compares only the fields that `expected` has.
#[track_caller]
pub fn assert_fields(found: &Value, expected: Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(found[name], *value, "{name} in {found}");
    }
}
