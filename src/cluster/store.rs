//! A cluster's objects as the watches last saw them, and how each kind's watch is doing.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::watch;

use super::kinds::{NODES, SERVICES, SLICES};
use crate::model::{Node, Objects};
use crate::task::{Shared, Wake};

#[derive(Clone, Default)]
pub struct Store {
    cache: Shared<Cache>,
    /// Without these kinds nothing can be planned. Any other may be missing from the cluster.
    required: &'static [&'static str],
    /// The kinds that have been listed, or have failed, since the connection was made.
    settled: watch::Sender<BTreeSet<&'static str>>,
    /// Woken on every change.
    pub(super) wake: Wake,
    pub(super) nodes_changed: Wake,
}

#[derive(Default)]
struct Cache {
    objects: Objects,
    listed: BTreeSet<&'static str>,
    /// Why a required kind cannot be watched right now.
    errors: BTreeMap<&'static str, String>,
}

impl Store {
    /// Makes a store that requires every kind that a plan needs.
    pub fn new(wake: Wake) -> Self {
        Self { required: &[SERVICES.name, NODES.name, SLICES.name], wake, ..Self::default() }
    }

    pub fn for_services_only(wake: Wake) -> Self {
        Self { required: &[SERVICES.name], wake, ..Self::default() }
    }

    /// Returns a snapshot, or `None` until every required kind has been listed once. After that, a
    /// kind whose watch fails stays as it was last seen.
    pub fn objects(&self) -> Option<Objects> {
        let cache = self.cache.lock();
        self.required.iter().all(|kind| cache.listed.contains(kind)).then(|| cache.objects.clone())
    }

    /// Wakes the planner, as a change would.
    pub fn request_plan(&self) {
        self.wake.now();
    }

    /// Drops all objects, and returns whether a snapshot was available.
    pub fn forget(&self) -> bool {
        let knew = self.objects().is_some();
        let mut cache = self.cache.lock();
        cache.objects = Objects::default();
        cache.listed.clear();
        self.wake.now();
        knew
    }

    /// Nodes are known as soon as they are listed, whatever becomes of the other kinds.
    pub(super) fn node(&self, name: &str) -> Option<Node> {
        self.cache.lock().objects.nodes.get(name).cloned()
    }

    pub(super) fn error(&self) -> Option<String> {
        self.cache.lock().errors.values().next().cloned()
    }

    pub(super) fn requires(&self, kind: &str) -> bool {
        self.required.contains(&kind)
    }

    /// Notes that all kinds are about to be listed anew.
    pub(super) fn reconnected(&self) {
        self.cache.lock().errors.clear();
        self.settled.send_replace(BTreeSet::new());
    }

    /// Waits until these kinds have been listed, or have failed.
    pub(super) async fn wait_for(&self, kinds: &[&str]) {
        let has_all = |settled: &BTreeSet<&str>| kinds.iter().all(|kind| settled.contains(kind));
        self.settled.subscribe().wait_for(has_all).await.map(drop).ok();
    }

    pub(super) fn failed(&self, kind: &'static str, cause: String) {
        if self.requires(kind) {
            self.cache.lock().errors.insert(kind, cause);
        }
        self.settled.send_if_modified(|settled| settled.insert(kind));
    }

    /// Edits the objects of a kind and marks it as listed, so the first call must bring a whole listing.
    /// `edit` returns whether it has changed anything.
    pub(super) fn update(&self, kind: &'static str, edit: impl FnOnce(&mut Objects) -> bool) {
        let mut cache = self.cache.lock();
        let is_first = cache.listed.insert(kind);
        cache.errors.remove(kind);
        if edit(&mut cache.objects) || is_first {
            self.wake.now();
            if kind == NODES.name {
                self.nodes_changed.now();
            }
        }
        self.settled.send_if_modified(|settled| settled.insert(kind));
    }

    /// `edit` returns whether it has changed anything.
    pub(super) fn edit(&self, edit: impl FnOnce(&mut Objects) -> bool) {
        if edit(&mut self.cache.lock().objects) {
            self.wake.now();
        }
    }
}
