//! A cluster's objects as the watches last saw them, and how each kind's watch is doing.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use tokio::sync::watch;

use super::kinds::Kind;
use crate::model::gateway::GatewayObjects;
use crate::model::{Node, Objects, OrdMap, assign, assign_all};
use crate::task::{Shared, Wake};

#[derive(Clone)]
pub struct Store {
    cache: Shared<Cache>,
    /// The kinds that have been listed, or have failed, since the connection was made.
    settled: watch::Sender<BTreeSet<&'static str>>,
    /// Woken on every change.
    wake: Wake,
    pub(super) nodes_changed: Wake,
}

struct Cache {
    objects: Objects,
    /// Without these kinds nothing can be planned. Any other may be missing from the cluster.
    required: &'static [&'static str],
    listed: BTreeSet<&'static str>,
    /// Why a required kind cannot be watched right now.
    errors: BTreeMap<&'static str, String>,
}

impl Store {
    /// Makes a store that requires every kind that a plan needs.
    pub fn new(wake: Wake) -> Self {
        Self::requiring(&[core::Service::NAME, core::Node::NAME, EndpointSlice::NAME], wake)
    }

    pub fn for_services_only(wake: Wake) -> Self {
        Self::requiring(&[core::Service::NAME], wake)
    }

    fn requiring(required: &'static [&'static str], wake: Wake) -> Self {
        let cache = Cache {
            objects: Objects::default(),
            required,
            listed: BTreeSet::new(),
            errors: BTreeMap::new(),
        };
        Self {
            cache: Shared::new(cache),
            settled: watch::Sender::default(),
            wake,
            nodes_changed: Wake::default(),
        }
    }

    /// Returns a snapshot, or `None` until every required kind has been listed once. After that, a
    /// kind whose watch fails stays as it was last seen.
    pub fn objects(&self) -> Option<Objects> {
        let cache = self.cache.lock();
        cache.required.iter().all(|kind| cache.listed.contains(kind)).then(|| cache.objects.clone())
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

    pub(super) fn requires<K: Kind>(&self) -> bool {
        self.cache.lock().required.contains(&K::NAME)
    }

    /// Notes that all kinds are about to be listed anew.
    pub(super) fn reconnected(&self) {
        self.cache.lock().errors.clear();
        self.settled.send_replace(BTreeSet::new());
    }

    /// Waits until the kinds in `K::AFTER` have been listed, or have failed.
    pub(super) async fn turn_of<K: Kind>(&self) {
        let is_turn = |settled: &BTreeSet<&str>| K::AFTER.iter().all(|kind| settled.contains(kind));
        self.settled.subscribe().wait_for(is_turn).await.map(drop).ok();
    }

    pub(super) fn failed<K: Kind>(&self, cause: String) {
        if self.requires::<K>() {
            self.cache.lock().errors.insert(K::NAME, cause);
        }
        self.settled.send_if_modified(|settled| settled.insert(K::NAME));
    }

    /// Replaces all objects of a kind.
    pub(super) fn listed<K: Kind>(&self, listing: &OrdMap<K::Key, K::Value>) {
        let mut cache = self.cache.lock();
        let is_first = cache.listed.insert(K::NAME);
        cache.errors.remove(K::NAME);
        if assign_all(K::table(&mut cache.objects), listing) || is_first {
            self.changed::<K>();
        }
        self.settled.send_if_modified(|settled| settled.insert(K::NAME));
    }

    /// Adds, changes or, for `None`, removes one object.
    pub(super) fn set<K: Kind>(&self, key: &K::Key, value: Option<K::Value>) {
        if assign(K::table(&mut self.cache.lock().objects), key, value) {
            self.changed::<K>();
        }
    }

    pub(super) fn wake_planner(&self) {
        self.wake.now();
    }

    /// `edit` returns whether it has changed anything.
    pub(super) fn edit(&self, edit: impl FnOnce(&mut Objects) -> bool) {
        if edit(&mut self.cache.lock().objects) {
            self.wake.now();
        }
    }

    pub(super) fn edit_gateway_api(&self, edit: impl FnOnce(&mut GatewayObjects) -> bool) {
        self.edit(|objects| edit(&mut objects.gateway));
    }

    fn changed<K: Kind>(&self) {
        self.wake.now();
        if K::NAME == core::Node::NAME {
            self.nodes_changed.now();
        }
    }
}
