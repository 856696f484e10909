//! From an Ingress's backend to the pods that get its traffic.

use std::sync::Arc;

use http::StatusCode;

use super::nginx::BackendProtocol;
use super::rules::Compiler;
use crate::http::policy::BufferBody;
use crate::http::{ClientTls, Policies, Upstream, WeightedBackend};
use crate::model::{IngressBackend, ObjectName, PortReference, Protocol, Reason};
use crate::plan::proxied::{BackendPort, unusable_upstream};

impl<'a> Compiler<'a, '_> {
    /// `position` is the Ingress that names the backend, and `main` the one whose annotations apply.
    pub(super) fn backend(
        &mut self,
        (position, main): (usize, usize),
        backend: &IngressBackend,
        weight: u32,
    ) -> WeightedBackend {
        let behaviour = &self.members[main].behaviour;
        let upstream = self.upstream(position, backend, behaviour.protocol);
        let known = &mut self.shares[position].upstreams;
        if known.iter().all(|other| other.name != upstream.name) {
            known.push(upstream.clone());
        }
        let mut policies = Policies::new();
        // HTTP/2 has no chunks, so its servers all read a body of unknown length.
        if behaviour.buffers_requests && !upstream.is_http2 && upstream.endpoints.is_ok() {
            policies.push(Arc::new(BufferBody));
        }
        WeightedBackend { weight, policies, upstream }
    }

    /// A backend that cannot be found gives an upstream that answers 503, as it does in ingress-nginx.
    fn upstream(
        &mut self,
        position: usize,
        backend: &IngressBackend,
        protocol: Option<BackendProtocol>,
    ) -> Arc<Upstream> {
        let (name, found) = match backend {
            IngressBackend::Service { name, port } => {
                let service = ObjectName::new(&self.members[position].name.namespace, name);
                (format!("{service}:{port}"), self.service_port(&service, port))
            }
            IngressBackend::Resource(name) => {
                (name.clone(), Err(format!("the backend {name} is no Service")))
            }
        };
        let found = match found {
            Ok(found) => found,
            Err(cause) => {
                let warning = format!("{cause}, so its paths answer 503");
                self.shares[position].warn(Reason::InvalidBackend.because(warning));
                return unusable_upstream(name, StatusCode::SERVICE_UNAVAILABLE, &cause);
            }
        };
        let BackendProtocol { is_http2, has_tls } = protocol.unwrap_or(BackendProtocol {
            is_http2: found.asks_for_http2(),
            has_tls: found.asks_for_tls(),
        });
        let tls = has_tls.then(|| Arc::new(ClientTls { id: 0, check: None, identity: None }));
        self.proxy.upstream(&found, is_http2, tls)
    }

    /// ingress-nginx also takes a port's `targetPort` for that port.
    fn service_port(
        &mut self,
        service: &ObjectName,
        wanted: &PortReference,
    ) -> Result<BackendPort<'a>, String> {
        self.proxy.backend_port(service, Protocol::Tcp, wanted).or_else(|cause| {
            let targets = self.proxy.reads.service(service).map(|service| &service.target_ports);
            let mut targets = targets.into_iter().flatten();
            let found =
                targets.find(|(port, target)| port.protocol == Protocol::Tcp && target == wanted);
            let own = PortReference::Number(found.ok_or(cause)?.0.number);
            self.proxy.backend_port(service, Protocol::Tcp, &own)
        })
    }
}
