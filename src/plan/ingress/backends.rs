//! From an Ingress's backend, or another name in it, to the servers that get its traffic.

use std::sync::Arc;

use http::{HeaderName, StatusCode};

use super::authentication::Origin;
use super::member::{HTTP, HTTPS, Member};
use super::nginx::{BackendProtocol, Behaviour};
use super::rules::Compiler;
use crate::http::policy::{
    BufferBody, ErrorBackend, LoopGuard, TemplateEdit, TemplateRequestHeaders,
};
use crate::http::{Callee, ClientTls, Part, Policies, Template, Upstream, WeightedBackend};
use crate::model::{IngressBackend, ObjectName, PortReference, Protocol, Reason, Service};
use crate::plan::memo::UpstreamHost;
use crate::plan::proxied::{BackendPort, unusable_upstream};

/// An ExternalName may name another, as far as this.
const MOST_ALIASES: usize = 8;

/// A port to send to, and how its Service says to speak to it.
struct Found {
    address: (UpstreamHost, u16),
    protocol: BackendProtocol,
}

impl Found {
    fn server_name(&self) -> String {
        match &self.address.0 {
            UpstreamHost::Service(service) => format!("{}.{}.svc", service.name, service.namespace),
            UpstreamHost::External(name) => name.to_string(),
        }
    }
}

impl<'a> Compiler<'a, '_> {
    /// `member` names the backend. For a canary, `behaviour` is that of the main Ingress.
    pub(super) fn backend(
        &mut self,
        member: &Member,
        backend: &IngressBackend,
        behaviour: &Behaviour,
        weight: u32,
    ) -> WeightedBackend {
        let (name, found) = match backend {
            IngressBackend::Service { name, port } => {
                let service = ObjectName::new(&member.name.namespace, name);
                (format!("{service}:{port}"), self.follow(service, port.clone()))
            }
            IngressBackend::Resource(name) => {
                (name.clone(), Err(format!("the backend {name} is no Service")))
            }
        };
        let (of_host, mut policies) = (self.server_snippet(), Policies::new());
        let upstream = found.map(|found| {
            if let (UpstreamHost::External(_), _) = found.address {
                policies.push(Arc::new(LoopGuard));
            }
            let BackendProtocol { is_http2, has_tls } =
                behaviour.protocol.unwrap_or(found.protocol);
            let tls = has_tls.then(|| {
                let tls = behaviour.backend_tls.as_deref().cloned().unwrap_or_default();
                tls.for_backend(found.server_name(), behaviour.snippet.as_deref(), of_host)
            });
            self.proxy.upstream(found.address, is_http2, tls)
        });
        let upstream = self.note_upstream(member, name, "some paths answer 503", upstream);
        // HTTP/2 has no chunks, so its servers all read a body of unknown length.
        if behaviour.buffers_requests && !upstream.is_http2 && upstream.endpoints.is_ok() {
            policies.push(Arc::new(BufferBody));
        }
        WeightedBackend { weight, policies, upstream }
    }

    /// Returns the Service of the annotation `default-backend`, by its first port.
    pub(super) fn error_service(&mut self, member: &Member) -> Option<Arc<Upstream>> {
        let name = member.behaviour.error_service.as_ref()?;
        let service = ObjectName::new(&member.name.namespace, name);
        let first = self.proxy.reads.service(&service).and_then(|found| found.ports.first());
        let port = PortReference::Number(first.map_or(HTTP, |first| first.port.number));
        let (name, found) = (format!("{service}:{port}"), self.follow(service, port));
        let upstream = found.map(|found| self.proxy.upstream(found.address, false, None));
        Some(self.note_upstream(member, name, "its default-backend is not used", upstream))
    }

    /// Returns what gets the requests for a backend that has no pod.
    pub(super) fn stand_in(&mut self, member: &Member) -> Option<WeightedBackend> {
        let upstream = self.error_service(member).filter(|upstream| upstream.endpoints.is_ok())?;
        let code = ("x-code", Template(vec![Part::text("503")]));
        let edits = ErrorBackend::descriptions().into_iter().chain([code]);
        let edits =
            edits.map(|(name, value)| TemplateEdit::Set(HeaderName::from_static(name), value));
        Some(WeightedBackend {
            weight: 1,
            policies: vec![Arc::new(TemplateRequestHeaders(edits.collect()))],
            upstream,
        })
    }

    /// A host that an Ingress of the cluster has is asked within the proxy, so it needs no name in DNS.
    pub(super) fn auth_service(&mut self, member: &Member, origin: &Origin) -> Callee {
        let usual_port = if origin.has_tls { HTTPS } else { HTTP };
        let Some(host) = &origin.host else { return Callee::OwnPort(usual_port) };
        let port = origin.port.unwrap_or(usual_port);
        let address = match self.proxy.target_of(host, &member.name.namespace) {
            UpstreamHost::Service(service) => {
                self.follow(service, PortReference::Number(port)).map(|found| found.address)
            }
            UpstreamHost::External(name)
                if port == usual_port && (self.is_served)(&name, &mut self.proxy.reads) =>
            {
                return Callee::OwnPort(port);
            }
            external @ UpstreamHost::External(_) => Ok((external, port)),
        };
        // As in ingress-nginx, the service's certificate is not checked.
        let tls = origin.has_tls.then(|| ClientTls::new(host.clone(), true, None, None));
        let effect = "its auth-url cannot be asked, so it answers 500";
        let upstream = address.map(|address| self.proxy.upstream(address, false, tls));
        Callee::Upstream(self.note_upstream(member, format!("{host}:{port}"), effect, upstream))
    }

    /// What cannot be found gives an upstream that answers 503, as it does in ingress-nginx.
    fn note_upstream(
        &mut self,
        member: &Member,
        name: String,
        effect: &str,
        found: Result<Arc<Upstream>, String>,
    ) -> Arc<Upstream> {
        let upstream = found.unwrap_or_else(|cause| {
            let problem = Reason::InvalidBackend.because(format!("{effect}, because {cause}"));
            self.shares.warn(member, problem);
            unusable_upstream(name, StatusCode::SERVICE_UNAVAILABLE, &cause)
        });
        self.shares.of(member).upstreams.push(upstream.clone());
        upstream
    }

    /// Finds a Service's port, or what an ExternalName leads to.
    fn follow(
        &mut self,
        mut service: ObjectName,
        mut port: PortReference,
    ) -> Result<Found, String> {
        // The first port that names a protocol decides.
        let mut declared = None;
        for _ in 0..MOST_ALIASES {
            let object = self.proxy.reads.service(&service);
            let Some((object, name)) =
                object.and_then(|found| Some((found, found.external_name.as_ref()?)))
            else {
                let found = self.service_port(&service, &port)?;
                let protocol = declared.unwrap_or_else(|| protocol_of(&found));
                return Ok(Found { address: found.address(), protocol });
            };
            let (number, protocol) = external_port(&service, object, &port)?;
            declared = declared.or(protocol);
            match self.proxy.target_of(name, &service.namespace) {
                UpstreamHost::Service(next) => {
                    (service, port) = (next, PortReference::Number(number))
                }
                external @ UpstreamHost::External(_) => {
                    let address = (external, number);
                    return Ok(Found { address, protocol: declared.unwrap_or_default() });
                }
            }
        }
        Err(format!(
            "the Service {service} is one of more than {MOST_ALIASES} ExternalNames in a row, or in a circle"
        ))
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

fn protocol_of(port: &BackendPort<'_>) -> BackendProtocol {
    BackendProtocol { is_http2: port.asks_for_http2(), has_tls: port.asks_for_tls() }
}

/// An ExternalName needs no ports. Where it has the wanted one, ingress-nginx dials that one's `targetPort`.
fn external_port(
    name: &ObjectName,
    service: &Service,
    wanted: &PortReference,
) -> Result<(u16, Option<BackendProtocol>), String> {
    let Some(port) = service.ports.iter().find(|port| port.is(wanted)) else {
        return match wanted {
            PortReference::Number(number) => Ok((*number, None)),
            PortReference::Name(_) => {
                Err(format!("the Service {name} has no port {wanted}; name the port by its number"))
            }
        };
    };
    let number = match service.target_ports.iter().find(|(own, _)| *own == port.port) {
        Some((_, PortReference::Number(target))) => *target,
        _ => port.port.number,
    };
    let protocol = protocol_of(&BackendPort { service: name.clone(), port });
    Ok((number, port.app_protocol.is_some().then_some(protocol)))
}
