//! Gateway API. The conformance suite covers what its specification asks for, and these the rest.

mod backends;
mod requests;
mod sessions;
mod statuses;

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::proxied::*;
use super::*;
use crate::http::{PortTable, Refusal, Rule, Security};
use crate::model::gateway::*;

pub fn object<Spec: DeserializeOwned + Default>(
    kind: ApiKind,
    name: ObjectName,
    created: i64,
    spec: Value,
) -> Arc<Object<Spec>> {
    let meta = Meta {
        kind,
        api_version: "v1",
        uid: format!("{kind}/{name}"),
        name,
        version: "1".into(),
        generation: 7,
        created,
        labels: BTreeMap::new(),
        annotations: BTreeMap::new(),
    };
    Arc::new(Object::read(meta, &spec, Value::Null))
}

pub fn to(service: &str) -> Value {
    json!([{"name": service, "port": 80}])
}

/// The Gateway `gate` has an HTTP listener on port 80, and the Service `web` has one pod.
pub fn world() -> World {
    let mut world = World::with_proxy();
    let installed = Installed { release: Some((1, 7)), is_experimental: false, is_listed: true };
    world.api().installed = Some(ApiKind::custom().map(|kind| (kind, installed)).collect());
    let class = ObjectName::new("", "kindlb");
    let spec = json!({"controllerName": "kindlb.dev/gateway"});
    world.api().classes.insert(class.clone(), object(ApiKind::GatewayClass, class, 0, spec));
    world.listeners(json!([{"name": "http", "port": 80, "protocol": "HTTP"}]));

    world
}

impl World {
    pub fn api(&mut self) -> &mut GatewayObjects {
        &mut self.cluster().gateway
    }

    fn listeners(&mut self, listeners: Value) {
        let spec = json!({"gatewayClassName": "kindlb", "listeners": listeners});
        self.api().gateways.insert(name("gate"), object(ApiKind::Gateway, name("gate"), 0, spec));
    }

    /// Each route is younger than the last.
    pub fn route(&mut self, kind: ApiKind, route: &str, mut spec: Value) {
        self.created += 1;
        spec["parentRefs"] = json!([{"name": "gate"}]);
        let object = object(kind, name(route), self.created, spec);
        self.api().routes.entry(kind).or_default().insert(name(route), object);
    }

    pub fn http(&mut self, route: &str, rules: Value) {
        self.route(ApiKind::HttpRoute, route, json!({"rules": rules}));
    }

    fn planned_gate(&mut self) -> (Arc<Balancer>, super::super::gateway::GatewayPlan) {
        self.replan();
        let served =
            &self.plan.clusters["a"].served[&Owner::new(OwnerKind::Gateway, "a", &name("gate"))];
        (served.balancer.clone(), served.as_gateway().unwrap().clone())
    }

    fn gate(&mut self) -> Arc<Balancer> {
        self.settle();
        self.planned_gate().0
    }

    fn table(&mut self) -> Arc<PortTable> {
        self.settle();
        self.planned_gate().1.proxied.tables[0].clone()
    }

    /// Returns the writes that are due, by their subject.
    fn writes(&mut self) -> BTreeMap<String, Action> {
        self.settle();
        let write = |update: Update| match &*update.action {
            Action::Publish(_) => None,
            action => Some((update.subject.to_string(), action.clone())),
        };
        self.announce(&mut Publisher::default()).0.into_iter().filter_map(write).collect()
    }

    fn status(&mut self, subject: &str) -> Value {
        match self.writes().remove(subject) {
            Some(Action::Status { status, .. }) => status,
            other => panic!("{subject} gets {other:?}"),
        }
    }
}

fn ask(table: &PortTable, request: &str) -> Result<Arc<Rule>, Refusal> {
    let parts = parse_request(request);
    let rule = table.route(Security::Plain, &parts)?.0.entry.rule.clone();
    rule.check().map(|()| rule)
}

/// Returns a condition as `STATUS REASON: MESSAGE`.
fn condition(holder: &Value, kind: &str) -> String {
    let found =
        holder["conditions"].as_array().unwrap().iter().find(|it| it["type"] == kind).unwrap();
    let [status, reason, message] =
        ["status", "reason", "message"].map(|key| found[key].as_str().unwrap());
    format!("{status} {reason}: {message}")
}
