//! From a route's reference to a Service, to the pods that get its traffic.

use std::sync::Arc;

use http::StatusCode;

use super::conditions::{Fault, fault};
use super::references::check_grant;
use super::rules::Findings;
use super::{Planner, Scope};
use crate::http::{ClientTls, Upstream};
use crate::model::gateway::{ApiKind, Meta, Object, Reference, RouteRule, RouteSpec};
use crate::model::{PortReference, Protocol, fingerprint};
use crate::plan::proxied::{BackendPort, unusable_upstream};

/// Where a reference to a backend leads.
#[derive(Debug)]
pub struct Resolved {
    pub key: u64,
    pub reference: Reference,
    upstream: Arc<Upstream>,
    unresolved: Option<Fault>,
    /// This changes with those two.
    pub digest: u64,
}

impl<'a> Planner<'a, '_, '_> {
    pub(super) fn service_port(
        &self,
        route: &Meta,
        reference: &Reference,
    ) -> Result<BackendPort<'a>, Fault> {
        let service = reference.target(route);
        if reference.core_kind("Service") != Some("Service") {
            let kind = reference.full_kind();
            return Err(fault(
                "InvalidKind",
                format!("the backend {service} is a {kind}, and must be a Service"),
            ));
        }
        check_grant(self.api, route, "Service", &service)?;
        let number =
            reference.port.ok_or_else(|| format!("the Service {service} is named without a port"));
        let protocol = if route.kind == ApiKind::UdpRoute { Protocol::Udp } else { Protocol::Tcp };
        let find =
            |number| self.proxy.backend_port(&service, protocol, &PortReference::Number(number));
        number.and_then(find).map_err(|cause| fault("BackendNotFound", cause))
    }

    pub(super) fn first_unresolved(&self, route: &Object<RouteSpec>) -> Option<Fault> {
        let mut references = route.spec.rules.iter().flat_map(RouteRule::references);
        references.find_map(|reference| self.service_port(&route.meta, &reference).err())
    }

    pub(super) fn upstream(
        &mut self,
        scope: &mut Scope<'a>,
        route: &Meta,
        reference: &Reference,
        findings: &mut Findings,
    ) -> Arc<Upstream> {
        let key = fingerprint((route.kind, &route.name.namespace, reference));
        let resolved = self.resolve(scope, route, key, reference).clone();
        findings.unresolved = findings.unresolved.take().or_else(|| resolved.unresolved.clone());
        findings.backends.push(resolved.clone());
        resolved.upstream.clone()
    }

    /// Follows a reference once in a pass, for all routes of one kind and namespace. `key` stands for those three.
    pub(super) fn resolve<'s>(
        &mut self,
        scope: &'s mut Scope<'a>,
        route: &Meta,
        key: u64,
        reference: &Reference,
    ) -> &'s Arc<Resolved> {
        if !scope.resolved.contains_key(&key) {
            let (upstream, unresolved) = self.follow(scope, route, reference);
            let tls = upstream.tls.as_ref().map(|tls| tls.id);
            let digest = fingerprint((upstream.id, &upstream.endpoints, tls, &unresolved));
            scope.resolved.insert(
                key,
                Arc::new(Resolved {
                    key,
                    reference: reference.clone(),
                    upstream,
                    unresolved,
                    digest,
                }),
            );
        }
        &scope.resolved[&key]
    }

    /// A reference that cannot be followed gives an upstream that answers 500.
    fn follow(
        &mut self,
        scope: &mut Scope<'a>,
        route: &Meta,
        reference: &Reference,
    ) -> (Arc<Upstream>, Option<Fault>) {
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
            // The policy or the Gateway has this in its status, and the route is not at fault.
            Ok((_, Err(fault), _)) => return (invalid(&fault.message), None),
            Err(fault) => return (invalid(&fault.message), Some(fault)),
        };
        (self.proxy.upstream(&mut scope.upstreams, &backend, is_http2, tls), None)
    }
}

fn speaks_http2(kind: ApiKind, backend: &BackendPort<'_>, has_tls: bool) -> Result<bool, Fault> {
    if kind == ApiKind::TlsRoute {
        return Ok(false);
    }
    if backend.asks_for_tls() && !has_tls {
        let (service, protocol) = (&backend.service, backend.app_protocol());
        return Err(fault(
            "UnsupportedProtocol",
            format!(
                "the Service {service} has the appProtocol {protocol}, which needs a BackendTLSPolicy"
            ),
        ));
    }
    Ok(kind == ApiKind::GrpcRoute || backend.asks_for_http2())
}
