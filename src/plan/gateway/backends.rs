//! From a route's reference to a Service, to the pods that get its traffic.

use std::sync::Arc;

use http::StatusCode;

use super::compiler::Compiler;
use super::conditions::{ConditionDetail, detail};
use super::references::check_grant;
use crate::http::Upstream;
use crate::model::gateway::{ApiKind, Meta, Object, Reference, RouteRule, RouteSpec};
use crate::model::{PortReference, Protocol};
use crate::plan::proxied::{BackendPort, ProxyPlanner, unusable_upstream};

pub fn service_port<'a>(
    proxy: &mut ProxyPlanner<'a>,
    route: &Meta,
    reference: &Reference,
) -> Result<BackendPort<'a>, ConditionDetail> {
    let service = reference.target(route);
    if reference.core_kind("Service") != Some("Service") {
        let kind = reference.full_kind();
        let message = format!("the backend {service} is a {kind}, and must be a Service");
        return Err(detail("InvalidKind", message));
    }
    check_grant(&mut proxy.reads, route, "Service", &service)?;
    let number =
        reference.port.ok_or_else(|| format!("the Service {service} is named without a port"));
    let protocol = if route.kind == ApiKind::UdpRoute { Protocol::Udp } else { Protocol::Tcp };
    let find = |number| proxy.backend_port(&service, protocol, &PortReference::Number(number));
    number.and_then(find).map_err(|cause| detail("BackendNotFound", cause))
}

pub fn first_unresolved(
    proxy: &mut ProxyPlanner<'_>,
    route: &Object<RouteSpec>,
) -> Option<ConditionDetail> {
    let mut references = route.spec.rules.iter().flat_map(RouteRule::references);
    references.find_map(|reference| service_port(proxy, &route.meta, &reference).err())
}

impl Compiler<'_, '_> {
    /// A reference that cannot be resolved gives an upstream that answers 500.
    pub(super) fn upstream(&mut self, reference: &Reference, is_grpc: bool) -> Arc<Upstream> {
        self.usable_upstream(reference, is_grpc).unwrap_or_else(|invalid| {
            let name = format!("{}:{}", reference.target(self.route), reference.port.unwrap_or(0));
            unusable_upstream(name, StatusCode::INTERNAL_SERVER_ERROR, &invalid.message)
        })
    }

    fn usable_upstream(
        &mut self,
        reference: &Reference,
        is_grpc: bool,
    ) -> Result<Arc<Upstream>, ConditionDetail> {
        let backend = service_port(self.proxy, self.route, reference);
        let backend = backend.map_err(|detail| self.note_unresolved(detail))?;
        // The policy or the Gateway reports an error here in its own status, so the route's stays clean.
        let tls = self.client_tls(&backend)?;
        let is_http = self.route.kind != ApiKind::TlsRoute;
        if is_http && backend.asks_for_tls() && tls.is_none() {
            let (service, protocol) = (&backend.service, backend.app_protocol());
            let message = format!(
                "the Service {service} has the appProtocol {protocol}, which needs a BackendTLSPolicy"
            );
            return Err(self.note_unresolved(detail("UnsupportedProtocol", message)));
        }
        let is_http2 = is_grpc || is_http && backend.asks_for_http2();
        let upstream = self.proxy.upstream(backend.address(), is_http2, tls);
        self.attachment.upstreams.push(upstream.clone());
        Ok(upstream)
    }

    fn note_unresolved(&mut self, detail: ConditionDetail) -> ConditionDetail {
        self.unresolved.get_or_insert_with(|| detail.clone());
        detail
    }
}
