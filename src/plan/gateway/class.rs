//! The classes that kindlb creates, and what it says of those that name it.

use std::time::Instant;

use serde_json::{Value, json};

use super::conditions::{ConditionDetail, Verdict, conditions, detail, update};
use crate::model::ObjectName;
use crate::model::gateway::{
    Action, ApiKind, Channel, ClassSpec, GatewayObjects, GatewayUpdate, OWN_CLASS, Object,
    PREDECESSORS_CLASS, is_our_controller,
};

/// The features that pass the conformance suite. A class lists a feature only if its kind is installed.
const FEATURES: [(ApiKind, &[&str]); 9] = [
    (ApiKind::BackendTlsPolicy, &["BackendTLSPolicy", "BackendTLSPolicySANValidation"]),
    (ApiKind::GrpcRoute, &["GRPCRoute", "GRPCRouteNamedRouteRule"]),
    (
        ApiKind::Gateway,
        &[
            "Gateway",
            "GatewayAddressEmpty",
            "GatewayBackendClientCertificate",
            "GatewayFrontendClientCertificateValidation",
            "GatewayFrontendClientCertificateValidationInsecureFallback",
            "GatewayHTTPListenerIsolation",
            "GatewayHTTPSListenerDetectMisdirectedRequests",
            "GatewayInfrastructure",
            "GatewayPort8080",
            "GatewayStaticAddresses",
        ],
    ),
    (
        ApiKind::HttpRoute,
        &[
            "HTTPRoute",
            "HTTPRoute303RedirectStatusCode",
            "HTTPRoute307RedirectStatusCode",
            "HTTPRoute308RedirectStatusCode",
            "HTTPRouteBackendProtocolH2C",
            "HTTPRouteBackendProtocolWebSocket",
            "HTTPRouteBackendRequestHeaderModification",
            "HTTPRouteBackendTimeout",
            "HTTPRouteCORS",
            "HTTPRouteDestinationPortMatching",
            "HTTPRouteHostRewrite",
            "HTTPRouteMethodMatching",
            "HTTPRouteNamedRouteRule",
            "HTTPRouteParentRefPort",
            "HTTPRoutePathRedirect",
            "HTTPRoutePathRewrite",
            "HTTPRoutePortRedirect",
            "HTTPRouteQueryParamMatching",
            "HTTPRouteRequestMirror",
            "HTTPRouteRequestMultipleMirrors",
            "HTTPRouteRequestPercentageMirror",
            "HTTPRouteRequestTimeout",
            "HTTPRouteResponseHeaderModification",
            "HTTPRouteSchemeRedirect",
        ],
    ),
    (ApiKind::ListenerSet, &["ListenerSet"]),
    (ApiKind::ReferenceGrant, &["ReferenceGrant"]),
    (ApiKind::TcpRoute, &["TCPRoute"]),
    (ApiKind::TlsRoute, &["TLSRoute", "TLSRouteModeMixed", "TLSRouteModeTerminate"]),
    (ApiKind::UdpRoute, &["UDPRoute"]),
];

/// Says why a class of ours cannot be served.
pub fn why_not_accepted(class: &Object<ClassSpec>) -> Option<ConditionDetail> {
    let has_parameters = class.spec.parameters_ref.as_ref().map(|_| {
        detail(
            "InvalidParameters",
            format!("kindlb takes no parameters; remove parametersRef from the {}", class.meta),
        )
    });
    let unknown = class.unknown.first().map(|field| {
        detail(
            "Unsupported",
            format!("kindlb does not implement spec.{field} of the {}", class.meta),
        )
    });
    has_parameters.or(unknown)
}

pub fn updates(api: &GatewayObjects, channel: Channel, now: Instant) -> Vec<GatewayUpdate> {
    if api.installed(ApiKind::GatewayClass).is_none() {
        return Vec::new();
    }
    let is_named = api
        .gateways
        .values()
        .any(|gateway| gateway.spec.gateway_class_name == PREDECESSORS_CLASS.0);
    let wanted =
        [Some(OWN_CLASS), (is_named || channel != Channel::Auto).then_some(PREDECESSORS_CLASS)];
    let missing = (wanted.into_iter().flatten())
        .filter(|(name, _)| !api.classes.contains_key(&ObjectName::new("", name)));
    let creations = missing.map(|(name, controller)| {
        GatewayUpdate::new(
            format!("the new GatewayClass {name}"),
            &format!("{now:?}"),
            Action::CreateClass { name, controller },
        )
    });

    let ours = api.classes.values().filter(|class| is_our_controller(&class.spec.controller_name));
    let statuses = ours.filter_map(|class| {
        let accepted = [("Accepted", Verdict::unless(why_not_accepted(class).as_ref()))];
        let mut status =
            json!({"conditions": conditions(&accepted, &class.status.read()["conditions"], class.meta.generation)});
        // Before 1.4 `supportedFeatures` is missing from the standard channel, and has had another shape.
        if api.installed(ApiKind::GatewayClass).is_some_and(|crd| crd.release >= Some((1, 4))) {
            status["supportedFeatures"] = features(api);
        }
        update(class, status)
    });
    creations.chain(statuses).collect()
}

fn features(api: &GatewayObjects) -> Value {
    let served = FEATURES.iter().filter(|(kind, _)| api.installed(*kind).is_some());
    let mut names: Vec<&str> = served.flat_map(|(_, names)| names.iter().copied()).collect();
    // The standard channel's HTTPRoute has no `retry`.
    if api.installed(ApiKind::HttpRoute).is_some_and(|crd| crd.is_experimental) {
        names.push("HTTPRouteRetry");
    }
    names.sort_unstable();
    names.iter().map(|name| json!({"name": name})).collect()
}
