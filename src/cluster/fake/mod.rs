//! An API server in memory, for tests that run on a paused clock.
//!
//! It is as strict as the real one wherever kindlb depends on that: see [`storage`].

mod patch;
mod rest;
mod storage;

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result};
use hyper::{Method, Request};
use kube::{Client, Config};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::Instant;

pub use self::patch::merge;
use self::storage::{Part, Storage, key};
use crate::task::Shared;

/// No real server answers at once.
const LATENCY: Duration = Duration::from_millis(10);
/// The field manager of a test's own writes.
const KUBECTL: &str = "kubectl";

thread_local! {
    static LISTENING: RefCell<HashMap<String, FakeServer>> = RefCell::default();
}

/// Returns a client of the server that [listens](FakeServer::listen_on) where `config` points.
pub(super) fn client_for(config: Config) -> Result<Client> {
    let host = config.cluster_url.host().unwrap_or_default();
    LISTENING.with_borrow(|servers| servers.get(host).map(FakeServer::client)).context("no route")
}

#[derive(Clone)]
pub struct FakeServer {
    /// Each change wakes the watches.
    state: watch::Sender<State>,
    requests: Shared<Vec<(Method, String, Instant)>>,
}

#[derive(Default)]
struct State {
    storage: Storage,
    /// A request whose path ends so is answered with that status code, or never for `None`.
    faults: Vec<(&'static str, Option<u16>)>,
    is_down: bool,
    accepts_any_write: bool,
}

impl Default for FakeServer {
    fn default() -> Self {
        Self::new()
    }
}

/// A `name` is `NAMESPACE/NAME`, or just the name for the namespace `default` and for kinds without one.
impl FakeServer {
    pub fn new() -> Self {
        let server = Self { state: watch::Sender::default(), requests: Shared::default() };
        for namespace in ["default", "kube-system"] {
            server.put("namespaces", namespace, json!({}));
        }
        server
    }

    pub fn listen_on(&self, address: IpAddr) {
        LISTENING.with_borrow_mut(|servers| servers.insert(address.to_string(), self.clone()));
    }

    pub fn client(&self) -> Client {
        let server = self.clone();
        let answer = move |request: Request<kube::client::Body>| server.clone().answer(request);
        Client::new(tower::service_fn(answer), "default")
    }

    /// Open watches of such a path fall silent until [`recover`](Self::recover).
    pub fn fail(&self, path_end: &'static str, status: Option<u16>) {
        self.change(|state| state.faults.push((path_end, status)));
    }

    /// Ends every watch, and refuses connections until [`recover`](Self::recover).
    pub fn go_down(&self) {
        self.change(|state| state.is_down = true);
    }

    pub fn recover(&self) {
        self.change(|state| (state.faults, state.is_down) = (Vec::new(), false));
    }

    /// Answers every patch with success and stores nothing, for tests of a writer's timing.
    pub fn accept_any_write(&self) {
        self.change(|state| state.accepts_any_write = true);
    }

    /// Forgets the history, so that a watch which is behind gets 410.
    pub fn compact(&self) {
        self.change(|state| state.storage.compact());
    }

    /// Creates an object, or replaces its metadata and its spec.
    pub fn put(&self, plural: &str, name: &str, object: Value) {
        let key = key(plural, name);
        self.change(|state| match state.storage.get(&key) {
            Some(_) => state.storage.update(&key, Part::Main, KUBECTL, object),
            None => state.storage.create(&key, object),
        })
        .unwrap();
    }

    /// Works as `kubectl patch --type=merge`.
    pub fn patch(&self, plural: &str, name: &str, patch: Value) {
        self.patch_part(plural, name, Part::Main, KUBECTL, &patch);
    }

    pub fn patch_status(&self, plural: &str, name: &str, manager: &str, status: Value) {
        self.patch_part(plural, name, Part::Status, manager, &json!({"status": status}));
    }

    fn patch_part(&self, plural: &str, name: &str, part: Part, manager: &str, patch: &Value) {
        let mut object = self.get(plural, name);
        merge(&mut object, patch);
        self.change(|state| state.storage.update(&key(plural, name), part, manager, object))
            .unwrap();
    }

    /// An object that has a finalizer is only marked.
    pub fn delete(&self, plural: &str, name: &str) {
        self.change(|state| state.storage.delete(&key(plural, name))).unwrap();
    }

    /// Returns `null` for an object that does not exist.
    pub fn get(&self, plural: &str, name: &str) -> Value {
        self.state.borrow().storage.get(&key(plural, name)).cloned().unwrap_or_default()
    }

    pub fn list(&self, plural: &str) -> Vec<Value> {
        self.state.borrow().storage.list(plural).cloned().collect()
    }

    /// Returns every version that the object has had since the last compaction, the oldest first.
    pub fn history(&self, plural: &str, name: &str) -> Vec<Value> {
        let (state, key) = (self.state.borrow(), key(plural, name));
        let changes = state.storage.changes_after(0).iter().filter(|change| change.key == key);
        changes.map(|change| change.object.clone()).collect()
    }

    /// Returns when each request for such a path came.
    pub fn requests(&self, path_end: &str) -> Vec<Instant> {
        let requests = self.requests.lock();
        requests
            .iter()
            .filter(|(_, path, _)| path.ends_with(path_end))
            .map(|(.., time)| *time)
            .collect()
    }

    /// Returns the method and path of each request that was not a GET, whatever became of it.
    pub fn writes(&self) -> Vec<String> {
        let requests = self.requests.lock();
        let writes = requests.iter().filter(|(method, ..)| method != Method::GET);
        writes.map(|(method, path, _)| format!("{method} {path}")).collect()
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut outcome = None;
        self.state.send_modify(|state| outcome = Some(change(state)));
        outcome.expect("the closure has run")
    }
}
