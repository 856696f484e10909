//! From an Ingress's backend to the pods that get its traffic.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::StatusCode;

use super::nginx::BackendProtocol;
use super::{IngressPlan, Member};
use crate::model::text::join_first;
use crate::model::{
    IngressBackend, ObjectName, Objects, PortReference, Protocol, Reason, ServicePort, fingerprint,
};
use crate::plan::proxied::{BackendPort, ProxyPlanner};
use crate::plan::routing::{ClientTls, Refusal, Upstream};

/// The key is the upstream's ID.
#[derive(Default)]
pub struct Upstreams(pub BTreeMap<u64, Arc<Upstream>>);

impl Upstreams {
    /// A backend that cannot be found gives an upstream that answers 503, as it does in ingress-nginx.
    pub(super) fn get(
        &mut self,
        member: &Member<'_>,
        backend: &IngressBackend,
        protocol: Option<BackendProtocol>,
        plan: &mut IngressPlan,
        proxy: &mut ProxyPlanner<'_, '_>,
    ) -> Arc<Upstream> {
        let upstream = match find(proxy.objects, &member.name.namespace, backend) {
            Ok(found) => {
                let protocol = protocol.unwrap_or(BackendProtocol {
                    is_http2: found.asks_for_http2(),
                    has_tls: found.asks_for_tls(),
                });
                let name = format!("{}:{}", found.service, found.port.port.number);
                let id = fingerprint((proxy.cluster, &name, protocol));
                let new = || {
                    let tls = protocol
                        .has_tls
                        .then(|| Arc::new(ClientTls { id: 0, check: None, identity: None }));
                    Arc::new(Upstream {
                        name,
                        id,
                        endpoints: proxy.endpoints(&found),
                        is_http2: protocol.is_http2,
                        tls,
                    })
                };
                self.0.entry(id).or_insert_with(new).clone()
            }
            Err((name, cause)) => {
                plan.warn(
                    Reason::InvalidBackend.because(format!("{cause}, so its paths answer 503")),
                );
                let endpoints = Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, cause));
                Arc::new(Upstream { name, id: 0, endpoints, is_http2: false, tls: None })
            }
        };
        if plan.upstreams.iter().all(|known| known.name != upstream.name) {
            plan.upstreams.push(upstream.clone());
        }
        upstream
    }
}

/// The error is the backend's name, and what is wrong with it.
fn find<'a>(
    objects: &'a Objects,
    namespace: &str,
    backend: &IngressBackend,
) -> Result<BackendPort<'a>, (String, String)> {
    let (service, wanted) = match backend {
        IngressBackend::Service { name, port } => (ObjectName::new(namespace, name), port),
        IngressBackend::Resource(name) => {
            return Err((name.clone(), format!("the backend {name} is no Service")));
        }
    };
    let missing =
        |what: &str| (format!("{service}:{wanted}"), format!("the Service {service} {what}"));
    let found = objects.services.get(&service).ok_or_else(|| missing("does not exist"))?;
    let ports = found.ports.iter().filter(|it| it.port.protocol == Protocol::Tcp);
    let is_it = |it: &&ServicePort| match wanted {
        PortReference::Number(number) => it.port.number == *number,
        PortReference::Name(name) => it.name == *name,
    };
    let described = |it: &ServicePort| format!("{} {}", it.name, it.port.number).trim().to_owned();
    match ports.clone().find(is_it) {
        Some(port) => Ok(BackendPort { service, port }),
        None if ports.clone().next().is_none() => Err(missing("has no TCP port")),
        None => Err(missing(&format!(
            "has no port {wanted}, only {}",
            join_first(4, ports.map(described), ", ")
        ))),
    }
}
