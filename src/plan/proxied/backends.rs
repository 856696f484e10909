//! From a route's or an Ingress's reference to a Service, to the upstream that the proxy sends to.

use std::sync::Arc;

use http::StatusCode;

use super::planner::ProxyPlanner;
use crate::http::{ClientTls, Refusal, Upstream};
use crate::model::text::join_first;
use crate::model::{ObjectName, PortReference, Protocol, ServicePort, fingerprint};
use crate::plan::memo::{Job, Key, UpstreamKey};

/// One port of a Service.
pub struct BackendPort<'a> {
    pub service: ObjectName,
    pub port: &'a ServicePort,
}

impl BackendPort<'_> {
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

/// Returns an upstream that answers each request with this status.
pub fn unusable_upstream(name: String, status: StatusCode, cause: &str) -> Arc<Upstream> {
    let endpoints = Err(Refusal::new(status, cause));
    Arc::new(Upstream { name, id: 0, endpoints, is_http2: false, tls: None })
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
        let found = self.reads.service(service).ok_or_else(|| lacks("does not exist"))?;
        let ports = found.ports.iter().filter(|port| port.port.protocol == protocol);
        let is_it = |port: &&ServicePort| match wanted {
            PortReference::Number(number) => port.port.number == *number,
            PortReference::Name(name) => port.name == *name,
        };
        let described =
            |port: &ServicePort| format!("{} {}", port.name, port.port.number).trim().to_owned();
        let port = ports.clone().find(is_it).ok_or_else(|| {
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
        backend: &BackendPort<'_>,
        is_http2: bool,
        tls: Option<Arc<ClientTls>>,
    ) -> Arc<Upstream> {
        let (service, port) = (backend.service.clone(), backend.port.port);
        let key = UpstreamKey { service, port, is_http2, tls: tls.as_ref().map(|tls| tls.id) };
        if let Some((key, known)) = self.plan.upstreams.get_key_value(&key) {
            self.reads.depend_on(Key::Upstream(key.clone()));
            return known.clone();
        }
        let key = Arc::new(key);
        self.reads.depend_on(Key::Upstream(key.clone()));
        let outer = self.reads.suspend();
        let name = format!("{}:{}", key.service, port.number);
        let id = fingerprint((self.context.cluster, &name, is_http2, tls.is_some()));
        let upstream =
            Arc::new(Upstream { name, id, endpoints: self.endpoints(&key), is_http2, tls });
        self.plan.upstreams.insert(key.clone(), upstream.clone());
        self.reads.resume(Job::Upstream(key), outer);
        upstream
    }

    /// Chooses an upstream's pods again. Its routes are compiled again only if the pods differ.
    pub fn replan_upstream(&mut self, key: &Arc<UpstreamKey>) {
        let Some(old) = self.plan.upstreams.get(key).cloned() else { return self.reads.retire() };
        let endpoints = self.endpoints(key);
        if fingerprint(&endpoints) != fingerprint(&old.endpoints) {
            let new = Upstream { name: old.name.clone(), endpoints, tls: old.tls.clone(), ..*old };
            self.plan.upstreams.insert(key.clone(), Arc::new(new));
            self.reads.memo.invalidate(&Key::Upstream(key.clone()));
        }
    }
}
