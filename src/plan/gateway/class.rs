//! The classes that kindlb creates, and what it says of those that name it.

use std::time::Instant;

use serde_json::{Value, json};

use super::conditions::{ConditionDetail, Verdict, conditions, detail, update};
use crate::model::ObjectName;
use crate::model::gateway::{
    Action, ApiKind, Channel, ClassSpec, GatewayObjects, GatewayUpdate, OWN_CLASS, Object,
    PREDECESSORS_CLASS,
};

/// The features that pass the conformance suite. Each begins with the name of the kind that it needs.
const FEATURES: &[&str] = &[
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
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
    "ListenerSet",
    "ReferenceGrant",
    "TCPRoute",
    "TLSRoute",
    "TLSRouteModeMixed",
    "TLSRouteModeTerminate",
    "UDPRoute",
];

/// Says why a class of ours cannot be served.
pub fn why_not_accepted(class: &Object<ClassSpec>) -> Option<ConditionDetail> {
    let meta = &class.meta;
    if class.spec.parameters_ref.is_some() {
        let message = format!("kindlb takes no parameters; remove parametersRef from the {meta}");
        return Some(detail("InvalidParameters", message));
    }
    let field = class.unknown.first()?;
    Some(detail("Unsupported", format!("kindlb does not implement spec.{field} of the {meta}")))
}

pub fn updates(api: &GatewayObjects, channel: Channel, now: Instant) -> Vec<GatewayUpdate> {
    let Some(crd) = api.installed(ApiKind::GatewayClass) else { return Vec::new() };
    let is_named =
        |class| api.gateways.values().any(|gateway| gateway.spec.gateway_class_name == class);
    let mut updates = Vec::new();
    for (name, controller) in [OWN_CLASS, PREDECESSORS_CLASS] {
        let is_wanted = name == OWN_CLASS.0 || channel != Channel::Auto || is_named(name);
        if is_wanted && !api.classes.contains_key(&ObjectName::new("", name)) {
            let subject = format!("the new GatewayClass {name}");
            let action = Action::CreateClass { name, controller };
            updates.push(GatewayUpdate::new(subject, &format!("{now:?}"), action));
        }
    }
    for class in api.our_classes() {
        let accepted = [("Accepted", Verdict::unless(why_not_accepted(class).as_ref()))];
        let conditions = conditions(&accepted, &class.status.read(), class.meta.generation);
        let mut status = json!({"conditions": conditions});
        // Before 1.4 `supportedFeatures` is missing from the standard channel, and has had another shape.
        if crd.release >= Some((1, 4)) {
            status["supportedFeatures"] = features(api);
        }
        updates.extend(update(class, status, &[]));
    }
    updates
}

fn features(api: &GatewayObjects) -> Value {
    let kinds = api.installed.iter().flat_map(|installed| installed.keys());
    let mut names = FEATURES.to_vec();
    names.retain(|name| kinds.clone().any(|kind| name.starts_with(kind.name())));
    // The standard channel's HTTPRoute has no `retry`.
    if api.installed(ApiKind::HttpRoute).is_some_and(|crd| crd.is_experimental) {
        names.push("HTTPRouteRetry");
    }
    names.sort_unstable();
    names.iter().map(|name| json!({"name": name})).collect()
}
