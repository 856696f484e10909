//! From an Ingress's backend to the pods that get its traffic.

use std::sync::Arc;

use http::StatusCode;

use super::member::Member;
use super::nginx::{BackendProtocol, Behaviour};
use super::rules::Compiler;
use crate::http::policy::BufferBody;
use crate::http::{ClientTls, Policies, Upstream, WeightedBackend};
use crate::model::{IngressBackend, ObjectName, PortReference, Protocol, Reason};
use crate::plan::proxied::{BackendPort, unusable_upstream};

impl<'a> Compiler<'a, '_> {
    /// `member` names the backend. For a canary, `behaviour` is that of the main Ingress.
    pub(super) fn backend(
        &mut self,
        member: &Member,
        backend: &IngressBackend,
        behaviour: &Behaviour,
        weight: u32,
    ) -> WeightedBackend {
        let upstream = self.upstream(member, backend, behaviour.protocol);
        self.shares.of(member).upstreams.push(upstream.clone());
        // HTTP/2 has no chunks, so its servers all read a body of unknown length.
        let buffers =
            behaviour.buffers_requests && !upstream.is_http2 && upstream.endpoints.is_ok();
        let policies: Policies = if buffers { vec![Arc::new(BufferBody)] } else { Vec::new() };
        WeightedBackend { weight, policies, upstream }
    }

    /// A backend that cannot be found gives an upstream that answers 503, as it does in ingress-nginx.
    fn upstream(
        &mut self,
        member: &Member,
        backend: &IngressBackend,
        protocol: Option<BackendProtocol>,
    ) -> Arc<Upstream> {
        let (name, found) = match backend {
            IngressBackend::Service { name, port } => {
                let service = ObjectName::new(&member.name.namespace, name);
                (format!("{service}:{port}"), self.service_port(&service, port))
            }
            IngressBackend::Resource(name) => {
                (name.clone(), Err(format!("the backend {name} is no Service")))
            }
        };
        let found = match found {
            Ok(found) => found,
            Err(cause) => {
                let warning = format!("some paths answer 503, because {cause}");
                self.shares.warn(member, Reason::InvalidBackend.because(warning));
                return unusable_upstream(name, StatusCode::SERVICE_UNAVAILABLE, &cause);
            }
        };
        let is_http2 = protocol.map_or(found.asks_for_http2(), |given| given.is_http2);
        let has_tls = protocol.map_or(found.asks_for_tls(), |given| given.has_tls);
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
