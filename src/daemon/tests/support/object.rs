//! One object in a fake API server, as a user sees it with kubectl.

use std::net::IpAddr;
use std::time::Duration;

use serde_json::Value;

use super::{eventually, items};
use crate::cluster::fake::FakeServer;
use crate::task::{Task, spawn};

const REACHABLE: &str = "kindlb.dev/Reachable";

#[derive(Clone)]
pub struct Object {
    api: FakeServer,
    plural: &'static str,
    /// Outside the namespace `default`, it is `NAMESPACE/NAME`.
    pub name: String,
}

impl Object {
    pub(super) fn new(api: &FakeServer, plural: &'static str, name: &str) -> Self {
        Self { api: api.clone(), plural, name: name.to_owned() }
    }

    pub fn get(&self) -> Value {
        self.api.get(self.plural, &self.name)
    }

    pub fn exists(&self) -> bool {
        !self.get().is_null()
    }

    pub fn history(&self) -> Vec<Value> {
        self.api.history(self.plural, &self.name)
    }

    pub fn patch(&self, patch: Value) {
        self.api.patch(self.plural, &self.name, patch);
    }

    pub fn write_status(&self, manager: &str, status: Value) {
        self.api.patch_status(self.plural, &self.name, manager, status);
    }

    pub fn delete(&self) {
        self.api.delete(self.plural, &self.name);
    }

    /// Runs another controller, which reconciles the object five times a second until it is dropped.
    pub fn reconcile_with(&self, reconcile: impl Fn(&Self) + Send + 'static) -> Task {
        let object = self.clone();
        spawn(async move {
            loop {
                reconcile(&object);
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        })
    }

    pub fn status(&self) -> Value {
        self.get()["status"].clone()
    }

    pub fn annotation(&self, key: &str) -> Value {
        self.get()["metadata"]["annotations"][key].clone()
    }

    pub fn finalizers(&self) -> Vec<Value> {
        items(&self.get()["metadata"]["finalizers"])
    }

    /// Returns the addresses in the status of a Service, an Ingress or a Gateway.
    pub fn addresses(&self) -> Vec<IpAddr> {
        let status = self.status();
        let entries = [items(&status["loadBalancer"]["ingress"]), items(&status["addresses"])];
        let address =
            |entry: &Value| entry["ip"].as_str().or(entry["value"].as_str())?.parse().ok();
        entries.iter().flatten().filter_map(address).collect()
    }

    /// Waits for the first address.
    pub async fn address(&self) -> IpAddr {
        let what = format!("{} has an address", self.name);
        eventually(&what, async || self.addresses().first().copied()).await
    }

    /// Waits for a condition of the object, or of a route's first parent, to give this reason.
    pub async fn condition(&self, kind: &str, reason: &str) -> Value {
        eventually(&format!("{kind} of {} is {reason}", self.name), async || {
            let status = self.status();
            let conditions = [&status["conditions"], &status["parents"][0]["conditions"]];
            let generation = self.get()["metadata"]["generation"].clone();
            conditions.into_iter().flat_map(items).find(|condition| {
                let is_current =
                    condition.get("observedGeneration").is_none_or(|it| *it == generation);
                condition["type"] == kind && condition["reason"] == reason && is_current
            })
        })
        .await
    }

    /// Waits until a Service is reachable, and returns its first address.
    pub async fn reachable(&self) -> IpAddr {
        assert_eq!(self.condition(REACHABLE, "Reachable").await["status"], "True");
        self.addresses()[0]
    }

    /// Waits until a Service is unreachable for this reason, and returns the message.
    pub async fn unreachable(&self, reason: &str) -> String {
        let condition = self.condition(REACHABLE, reason).await;
        assert_eq!(condition["status"], "False");
        condition["message"].as_str().unwrap().to_owned()
    }

    /// Waits until a Gateway is programmed, and returns its first address.
    pub async fn programmed(&self) -> IpAddr {
        assert_eq!(self.condition("Programmed", "Programmed").await["status"], "True");
        self.addresses()[0]
    }

    fn recorded_events(&self) -> Vec<Value> {
        let uid = self.history()[0]["metadata"]["uid"].clone();
        let mut events = self.api.list("events");
        events.retain(|event| event["involvedObject"]["uid"] == uid);
        events.sort_by_key(|event| event["metadata"]["creationTimestamp"].to_string());
        events
    }

    /// Returns the type and the reason of each Event, such as `Normal EnsuredLoadBalancer`.
    pub fn events(&self) -> Vec<String> {
        let summary = |event: &Value| {
            ["type", "reason"].map(|field| event[field].as_str().unwrap()).join(" ")
        };
        self.recorded_events().iter().map(summary).collect()
    }

    /// Waits for a Warning with this reason, and returns its message.
    pub async fn warning(&self, reason: &str) -> String {
        eventually(&format!("{} has the Warning {reason}", self.name), async || {
            let is_it = |event: &Value| event["type"] == "Warning" && event["reason"] == reason;
            Some(self.recorded_events().into_iter().find(is_it)?["message"].as_str()?.to_owned())
        })
        .await
    }
}
