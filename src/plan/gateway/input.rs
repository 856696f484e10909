//! Which Gateways are served, what each asks of the allocator, and its annotations.

use std::net::IpAddr;
use std::sync::Arc;

use super::class;
use super::conditions::{ConditionDetail, detail, unknown_field};
use crate::model::gateway::{ClassSpec, GatewayObjects, GatewaySpec, Object};
use crate::model::text::{join, shorten};
use crate::model::{
    ASSIGNED_IPS, Balancer, Family, ObjectName, Reason, ServicePort, is_user_annotation,
    push_unique,
};
use crate::plan::address::AddressRequest;
use crate::plan::service::annotations::{HOST_PORTS, host_ports, parse_addresses};

/// Says why nothing of the Gateway is served.
pub fn why_not_accepted(
    gateway: &Object<GatewaySpec>,
    class: &Object<ClassSpec>,
) -> Option<ConditionDetail> {
    if let Some(of_class) = class::why_not_accepted(class) {
        return Some(ConditionDetail { reason: "Invalid".into(), ..of_class });
    }
    let mut kinds = gateway.spec.addresses.iter().filter_map(|address| address.r#type.as_deref());
    if let Some(kind) = kinds.find(|kind| *kind != "IPAddress") {
        let message =
            format!("an address has the type {}, and only IPAddress is served", shorten(kind, 80));
        return Some(detail("UnsupportedAddress", message));
    }
    if gateway.spec.infrastructure.parameters_ref.is_some() {
        let message = "kindlb takes no parameters; remove spec.infrastructure.parametersRef";
        return Some(detail("InvalidParameters", message));
    }
    let unknown = gateway.unknown.iter().find(|field| !field.starts_with("listeners."));
    unknown.map(|field| unknown_field(field))
}

fn named_addresses(spec: &GatewaySpec) -> Result<Vec<IpAddr>, String> {
    let values = spec.addresses.iter().map(|address| &address.value);
    parse_addresses(&join(values, ",")).map_err(|cause| format!("spec.addresses: {cause}"))
}

/// Without addresses in its spec a Gateway gets one of each family that could answer. An entry
/// without a value stands for the next available family.
fn families(spec: &GatewaySpec, named: &[IpAddr], available: &[Family]) -> Vec<Family> {
    let mut families: Vec<Family> = named.iter().copied().map(Family::of).collect();
    for &family in available {
        push_unique(&mut families, family);
    }
    let without_value = spec.addresses.iter().filter(|address| address.value.is_empty()).count();
    let is_unreadable = named.is_empty() && without_value < spec.addresses.len();
    if !spec.addresses.is_empty() && !is_unreadable {
        families.truncate(named.len() + without_value);
    }
    families
}

/// Returns `None` for a Gateway that is not kindlb's. `available` are the families that could answer in the cluster.
pub fn address_request(
    api: &GatewayObjects,
    name: &ObjectName,
    network: &Arc<str>,
    available: &[Family],
) -> Option<AddressRequest> {
    let gateway = api.gateways.get(name)?;
    let is_accepted = why_not_accepted(gateway, api.class_of(gateway)?).is_none();
    let named = named_addresses(&gateway.spec);
    let recorded = gateway.meta.annotations.get(ASSIGNED_IPS);
    let mut request = AddressRequest {
        network: network.clone(),
        created: gateway.meta.created,
        named: named.clone().ok(),
        published: gateway.published().addresses().collect(),
        recorded: recorded.and_then(|list| parse_addresses(list).ok()).unwrap_or_default(),
        ..AddressRequest::default()
    };
    if is_accepted {
        request.families = families(&gateway.spec, named.as_deref().unwrap_or_default(), available);
        request.problems.extend(named.err().map(|cause| Reason::AllocationFailed.because(cause)));
    }
    Some(request)
}

/// Says why the Gateway lacks an address that it asks for.
pub fn why_no_address(spec: &GatewaySpec, balancer: &Balancer) -> Option<ConditionDetail> {
    let mut problems = balancer.problems.iter();
    if let Some(problem) = problems.find(|problem| problem.reason == Reason::AllocationFailed) {
        let names_none = named_addresses(spec).is_ok_and(|named| named.is_empty());
        let reason = if names_none { "AddressNotAssigned" } else { "AddressNotUsable" };
        return Some(detail(reason, &problem.message));
    }
    let message = "no node has an address yet, so the cluster's families are not known";
    balancer.addresses.is_empty().then(|| detail("AddressNotAssigned", message))
}

/// Annotations count on the Gateway itself and in `spec.infrastructure`, where other
/// implementations read their load balancer's annotations.
pub fn read_annotations(
    gateway: &Object<GatewaySpec>,
    ports: &[ServicePort],
    previous: Option<&Arc<Balancer>>,
    balancer: &mut Balancer,
) {
    let infrastructure = &gateway.spec.infrastructure.annotations;
    for (key, value) in infrastructure.iter().chain(&gateway.meta.annotations) {
        let key = key.to_ascii_lowercase();
        if key == HOST_PORTS {
            let read = host_ports(value, ports, "it serves no port");
            balancer.host_ports = read.unwrap_or_else(|cause| {
                balancer.add_problem(Reason::InvalidAnnotation.because(format!("{key}: {cause}")));
                // A typo leaves in force what was working.
                previous.map(|previous| previous.host_ports.clone()).unwrap_or_default()
            });
        } else if is_user_annotation(&key) {
            balancer.add_problem(Reason::UnsupportedAnnotation.because(format!(
                "{key}: on a Gateway kindlb reads only {HOST_PORTS}; an address goes in spec.addresses"
            )));
        }
    }
}
