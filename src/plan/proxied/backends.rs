//! From a route's or an Ingress's reference to a Service, to the upstream that the proxy sends to.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::StatusCode;

use super::ProxyPlanner;
use crate::http::{ClientTls, Refusal, Upstream};
use crate::model::text::join_first;
use crate::model::{ObjectName, PortReference, Protocol, ServicePort, fingerprint};

/// The upstreams of one balancer, by their ID.
pub type Upstreams = BTreeMap<u64, Arc<Upstream>>;

/// One port of a Service.
pub struct BackendPort<'a> {
    pub service: ObjectName,
    pub port: &'a ServicePort,
}

impl BackendPort<'_> {
    /// It is in lower case, and empty if the port has none.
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

impl<'a> ProxyPlanner<'a, '_> {
    /// Finds a Service's port by its number or its name. The error is a whole sentence.
    pub fn backend_port(
        &self,
        service: &ObjectName,
        protocol: Protocol,
        wanted: &PortReference,
    ) -> Result<BackendPort<'a>, String> {
        let lacks = |what: &str| format!("the Service {service} {what}");
        let found = self.objects.services.get(service).ok_or_else(|| lacks("does not exist"))?;
        let ports = found.ports.iter().filter(|port| port.port.protocol == protocol);
        let is_it = |port: &&ServicePort| match wanted {
            PortReference::Number(number) => port.port.number == *number,
            PortReference::Name(name) => port.name == *name,
        };
        let described =
            |port: &ServicePort| format!("{} {}", port.name, port.port.number).trim().to_owned();
        match ports.clone().find(is_it) {
            Some(port) => Ok(BackendPort { service: service.clone(), port }),
            None if ports.clone().next().is_none() => {
                Err(lacks(&format!("has no {protocol} port")))
            }
            None => {
                let others = join_first(4, ports.map(described), ", ");
                Err(lacks(&format!("has no port {wanted}, only {others}")))
            }
        }
    }

    /// Returns the balancer's one upstream for this port and protocol.
    pub fn upstream(
        &mut self,
        known: &mut Upstreams,
        backend: &BackendPort<'_>,
        is_http2: bool,
        tls: Option<Arc<ClientTls>>,
    ) -> Arc<Upstream> {
        let name = format!("{}:{}", backend.service, backend.port.port.number);
        let id = fingerprint((self.cluster, &name, is_http2, tls.is_some()));
        let new = || Upstream { name, id, endpoints: self.endpoints(backend), is_http2, tls };
        known.entry(id).or_insert_with(|| Arc::new(new())).clone()
    }
}
