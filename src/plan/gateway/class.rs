//! The classes that kindlb creates, and what it says of those that name it.

use std::time::Instant;

use serde_json::{Value, json};

use super::conditions::{ConditionDetail, Verdict, conditions, detail, update};
use crate::model::gateway::{
    ApiKind, Channel, ClassSpec, GatewayObjects, OWN_CLASS, Object, PREDECESSORS_CLASS,
};
use crate::model::{Action, ObjectName, Update};

/// The features that pass the conformance suite. Each begins with the name of the kind that it needs.
const FEATURES: &[&str] = &[
    "BackendTLSPolicy",
    "BackendTLSPolicySANValidation",
    "GRPCRoute",
    "GRPCRouteNamedRouteRule",
    "GRPCRouteRequestHeaderModifier",
    "Gateway",
    "GatewayAddressEmpty",
    "GatewayBackendClientCertificate",
    "GatewayFrontendClientCertificateValidation",
    "GatewayFrontendClientCertificateValidationInsecureFallback",
    "GatewayHTTPListenerIsolation",
    "GatewayHTTPSListenerDetectMisdirectedRequests",
    "GatewayInfrastructure",
    "GatewayPort8080",
    "GatewayRouteHostnameIntersectionPrecedence",
    "GatewayStaticAddresses",
    "HTTPRoute",
    "HTTPRoute303RedirectStatusCode",
    "HTTPRoute307RedirectStatusCode",
    "HTTPRoute308RedirectStatusCode",
    "HTTPRouteBackendProtocolH2C",
    "HTTPRouteBackendProtocolWebSocket",
    "HTTPRouteBackendRequestHeaderModification",
    "HTTPRouteBackendTimeout",
    "HTTPRouteBackendURLRewrite",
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

const EXPERIMENTAL_FEATURES: &[&str] =
    &["HTTPRouteExternalAuth", "HTTPRouteExternalAuthForwardBody", "HTTPRouteExternalAuthHTTP"];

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

pub fn updates(api: &GatewayObjects, channel: Channel, now: Instant) -> Vec<Update> {
    let Some(crd) = api.installed(ApiKind::GatewayClass) else { return Vec::new() };
    let is_named =
        |class| api.gateways.values().any(|gateway| gateway.spec.gateway_class_name == class);
    let mut updates = Vec::new();
    for (name, controller) in [OWN_CLASS, PREDECESSORS_CLASS] {
        let is_wanted = name == OWN_CLASS.0 || channel != Channel::Auto || is_named(name);
        if is_wanted && !api.classes.contains_key(&ObjectName::new("", name)) {
            let subject = format!("the new GatewayClass {name}");
            let action = Action::CreateClass { name, controller };
            updates.push(Update::new(subject, &format!("{now:?}"), action));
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
    if let Some(crd) = api.installed(ApiKind::HttpRoute) {
        // `retry` has been in the standard channel since 1.7, which has also named its features anew.
        if crd.release >= Some((1, 7)) {
            names.extend(["HTTPRouteRetryCodes", "HTTPRouteRetryConnectionError"]);
        } else if crd.is_experimental {
            names.push("HTTPRouteRetry");
        }
        names.extend(EXPERIMENTAL_FEATURES.iter().filter(|_| crd.is_experimental));
    }
    names.sort_unstable();
    names.iter().map(|name| json!({"name": name})).collect()
}
