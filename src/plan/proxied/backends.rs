//! From a route's or an Ingress's reference to a Service, to the upstream that the proxy sends to.

use std::sync::Arc;

use http::StatusCode;

use super::planner::ProxyPlanner;
use crate::http::{ClientTls, Observed, Refusal, Rule, Upstream, WeightedBackend};
use crate::model::text::join_first;
use crate::model::{
    Health, ObjectName, PortReference, Problem, Protocol, Reason, ServicePort, fingerprint,
};
use crate::plan::memo::{Job, Key, UpstreamHost, UpstreamKey};

/// One port of a Service.
pub struct BackendPort<'a> {
    pub service: ObjectName,
    pub port: &'a ServicePort,
}

impl BackendPort<'_> {
    pub fn address(&self) -> (UpstreamHost, u16) {
        (UpstreamHost::Service(self.service.clone()), self.port.port.number)
    }

    /// Returns the `appProtocol` in lower case, or an empty string.
    pub fn app_protocol(&self) -> String {
        self.port.app_protocol.as_deref().unwrap_or_default().to_ascii_lowercase()
    }

    pub fn asks_for_http2(&self) -> bool {
        ["kubernetes.io/h2c", "h2c", "h2", "http2", "grpc"].contains(&self.app_protocol().as_str())
    }

    pub fn asks_for_tls(&self) -> bool {
        ["https", "kubernetes.io/wss"].contains(&self.app_protocol().as_str())
    }
}

impl ServicePort {
    pub fn is(&self, wanted: &PortReference) -> bool {
        match wanted {
            PortReference::Number(number) => self.port.number == *number,
            PortReference::Name(name) => self.name == *name,
        }
    }
}

impl Upstream {
    /// Returns its health, with its name in each problem that does not have that yet.
    pub fn health(&self) -> Health {
        let health = self.observed.health.clone();
        let is_named = |problem: &Problem| problem.reason == Reason::InvalidBackend;
        if health.problems.iter().all(is_named) {
            return health;
        }
        health.of(format_args!("the backend {}", self.name))
    }
}

impl Rule {
    /// Returns a backend's health, for requests that must first pass each authentication service.
    pub fn health_of(&self, backend: &WeightedBackend) -> Health {
        let policies = self.policies.iter().chain(&backend.policies);
        let needed = policies.filter_map(|policy| policy.depends_on());
        needed.rfold(backend.upstream.health(), |rest, upstream| upstream.health().then(rest))
    }
}

/// Returns an upstream that answers each request with this status.
pub fn unusable_upstream(name: String, status: StatusCode, cause: &str) -> Arc<Upstream> {
    let endpoints = Err(Refusal::new(status, cause));
    let health = Health::failing(Reason::InvalidBackend.because(cause));
    let observed = Observed { health, failing: Vec::new() };
    Arc::new(Upstream { name, id: 0, endpoints, is_http2: false, tls: None, observed })
}

impl<'a> ProxyPlanner<'a> {
    /// Finds a Service's port by its number or its name. The error is a whole sentence.
    pub fn backend_port(
        &mut self,
        service: &ObjectName,
        protocol: Protocol,
        wanted: &PortReference,
    ) -> Result<BackendPort<'a>, String> {
        let lacks = |what: &str| format!("the Service {service} {what}");
        let Some(found) = self.reads.service(service) else {
            return Err(lacks("does not exist") + &self.reads.similar_service(service));
        };
        if let Some(name) = &found.external_name {
            return Err(lacks(&format!(
                "is an ExternalName for {name}, which Gateway API does not follow; \
                 name the Service that has the pods, or give this one an EndpointSlice as type ClusterIP"
            )));
        }
        let ports = found.ports.iter().filter(|port| port.port.protocol == protocol);
        let described =
            |port: &ServicePort| format!("{} {}", port.name, port.port.number).trim().to_owned();
        let port = ports.clone().find(|port| port.is(wanted)).ok_or_else(|| {
            match join_first(4, ports.map(described), ", ").as_str() {
                "" => lacks(&format!("has no {protocol} port")),
                others => lacks(&format!("has no port {wanted}, only {others}")),
            }
        })?;
        Ok(BackendPort { service: service.clone(), port })
    }

    /// Returns the cluster's one upstream for this port and protocol, and plans it if it is new.
    pub fn upstream(
        &mut self,
        (host, port): (UpstreamHost, u16),
        is_http2: bool,
        tls: Option<Arc<ClientTls>>,
    ) -> Arc<Upstream> {
        let key = UpstreamKey { host, port, is_http2, tls: tls.as_ref().map(|tls| tls.id) };
        if let Some((key, known)) = self.plan.upstreams.get_key_value(&key) {
            self.reads.depend_on(Key::Upstream(key.clone()));
            return known.clone();
        }
        let key = Arc::new(key);
        self.reads.depend_on(Key::Upstream(key.clone()));
        let outer = self.reads.suspend();
        let name = format!("{}:{}", key.host, key.port);
        let id = fingerprint((self.context.cluster, &name, is_http2, tls.is_some()));
        let (endpoints, observed) = self.endpoints(&key);
        let upstream = Arc::new(Upstream { name, id, endpoints, is_http2, tls, observed });
        self.plan.upstreams.insert(key.clone(), upstream.clone());
        self.reads.resume(Job::Upstream(key), outer);
        upstream
    }

    /// Chooses an upstream's pods again. Its routes are compiled again only if the pods or their health differ.
    pub fn replan_upstream(&mut self, key: &Arc<UpstreamKey>) {
        let Some(old) = self.plan.upstreams.get(key).cloned() else { return self.reads.retire() };
        let (endpoints, observed) = self.endpoints(key);
        if fingerprint((&endpoints, &observed)) != fingerprint((&old.endpoints, &old.observed)) {
            let (name, tls) = (old.name.clone(), old.tls.clone());
            let new = Upstream { name, endpoints, tls, observed, ..*old };
            self.plan.upstreams.insert(key.clone(), Arc::new(new));
            self.reads.memo.invalidate(&Key::Upstream(key.clone()));
        }
    }
}
