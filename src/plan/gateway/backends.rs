//! From a route's reference to a Service, to the pods that get its traffic.

use std::sync::Arc;

use http::StatusCode;

use super::conditions::{ConditionDetail, Findings, detail};
use super::planner::{Planner, Scope};
use super::references::check_grant;
use crate::http::{ClientTls, Upstream};
use crate::model::gateway::{ApiKind, Meta, Object, Reference, RouteRule, RouteSpec};
use crate::model::{PortReference, Protocol};
use crate::plan::proxied::{BackendPort, unusable_upstream};

impl<'a> Planner<'a, '_> {
    pub(super) fn service_port(
        &mut self,
        route: &Meta,
        reference: &Reference,
    ) -> Result<BackendPort<'a>, ConditionDetail> {
        let service = reference.target(route);
        if reference.core_kind("Service") != Some("Service") {
            let kind = reference.full_kind();
            return Err(detail(
                "InvalidKind",
                format!("the backend {service} is a {kind}, and must be a Service"),
            ));
        }
        check_grant(&mut self.proxy.reads, route, "Service", &service)?;
        let number =
            reference.port.ok_or_else(|| format!("the Service {service} is named without a port"));
        let protocol = if route.kind == ApiKind::UdpRoute { Protocol::Udp } else { Protocol::Tcp };
        let find =
            |number| self.proxy.backend_port(&service, protocol, &PortReference::Number(number));
        number.and_then(find).map_err(|cause| detail("BackendNotFound", cause))
    }

    pub(super) fn first_unresolved(
        &mut self,
        route: &Object<RouteSpec>,
    ) -> Option<ConditionDetail> {
        let mut references = route.spec.rules.iter().flat_map(RouteRule::references);
        references.find_map(|reference| self.service_port(&route.meta, &reference).err())
    }

    /// A reference that cannot be resolved gives an upstream that answers 500.
    pub(super) fn upstream(
        &mut self,
        scope: &mut Scope<'a>,
        route: &Meta,
        reference: &Reference,
        findings: &mut Findings,
    ) -> Arc<Upstream> {
        let name = format!("{}:{}", reference.target(route), reference.port.unwrap_or(0));
        let invalid =
            |cause: &str| unusable_upstream(name, StatusCode::INTERNAL_SERVER_ERROR, cause);
        let found = self.service_port(route, reference).and_then(|backend| {
            let tls = self.client_tls(scope, &backend);
            let is_http2 = speaks_http2(route.kind, &backend, !matches!(tls, Ok(None)))?;
            Ok((backend, tls, is_http2))
        });
        let (backend, tls, is_http2): (_, Option<Arc<ClientTls>>, _) = match found {
            Ok((backend, Ok(tls), is_http2)) => (backend, tls, is_http2),
            // The policy or the Gateway reports this in its own status, so the route's stays clean.
            Ok((_, Err(detail), _)) => return invalid(&detail.message),
            Err(detail) => {
                findings.unresolved.get_or_insert_with(|| detail.clone());
                return invalid(&detail.message);
            }
        };
        let upstream = self.proxy.upstream(&backend, is_http2, tls);
        scope.upstreams.push(upstream.clone());
        upstream
    }
}

fn speaks_http2(
    kind: ApiKind,
    backend: &BackendPort<'_>,
    has_tls: bool,
) -> Result<bool, ConditionDetail> {
    if kind == ApiKind::TlsRoute {
        return Ok(false);
    }
    if backend.asks_for_tls() && !has_tls {
        let (service, protocol) = (&backend.service, backend.app_protocol());
        return Err(detail(
            "UnsupportedProtocol",
            format!(
                "the Service {service} has the appProtocol {protocol}, which needs a BackendTLSPolicy"
            ),
        ));
    }
    Ok(kind == ApiKind::GrpcRoute || backend.asks_for_http2())
}
