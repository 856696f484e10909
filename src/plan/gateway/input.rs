//! Which Gateways are served, what each asks of the allocator, and its annotations.

use std::net::IpAddr;
use std::sync::Arc;

use super::class;
use super::conditions::{ConditionDetail, detail, unknown_field};
use super::listener_status::ListenerReport;
use crate::model::gateway::{ClassSpec, GatewaySpec, Object};
use crate::model::text::{join, shorten};
use crate::model::{
    ASSIGNED_IPS, Balancer, Family, Owner, Reason, ServicePort, is_user_annotation, push_unique,
};
use crate::plan::address::AddressRequest;
use crate::plan::output::ClusterPlan;
use crate::plan::proxied;
use crate::plan::service::annotations::{HOST_PORTS, parse_addresses};

/// One Gateway that is to be planned.
pub struct GatewayInput<'a> {
    pub owner: Owner,
    pub object: &'a Arc<Object<GatewaySpec>>,
    /// The name by which its class knows kindlb.
    pub controller: &'a str,
    /// Why nothing of it is served.
    pub(super) not_accepted: Option<ConditionDetail>,
    /// The addresses that it names, or why they cannot be had.
    named: Result<Vec<IpAddr>, String>,
    families: Vec<Family>,
    previous: Option<Arc<Balancer>>,
}

fn why_not_accepted(gateway: &Object<GatewaySpec>) -> Option<ConditionDetail> {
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

/// Without addresses in its spec a Gateway gets one of each family that could answer. An entry
/// without a value stands for the next available family.
fn families(spec: &GatewaySpec, named: &[IpAddr], available: &[Family]) -> Vec<Family> {
    let mut families: Vec<Family> = named.iter().copied().map(Family::of).collect();
    for &family in available {
        push_unique(&mut families, family);
    }
    if !named.is_empty() || spec.addresses.iter().all(|address| address.value.is_empty()) {
        let without_value =
            spec.addresses.iter().filter(|address| address.value.is_empty()).count();
        let wanted = named.len() + without_value;
        families.truncate(if wanted == 0 { Family::BOTH.len() } else { wanted });
    }
    families
}

impl<'a> GatewayInput<'a> {
    /// `available` are the families that could answer in the cluster.
    pub fn new(
        owner: &Owner,
        object: &'a Arc<Object<GatewaySpec>>,
        class: &'a Object<ClassSpec>,
        available: &[Family],
        plan: &ClusterPlan,
    ) -> Self {
        let of_class = class::why_not_accepted(class)
            .map(|found| ConditionDetail { reason: "Invalid", ..found });
        let not_accepted = of_class.or_else(|| why_not_accepted(object));
        let values = object.spec.addresses.iter().map(|address| &address.value);
        let named =
            parse_addresses(&join(values, ",")).map_err(|cause| format!("spec.addresses: {cause}"));
        let families = match not_accepted {
            Some(_) => Vec::new(),
            None => families(&object.spec, named.as_deref().unwrap_or_default(), available),
        };
        let previous = plan.balancers.get(&owner.as_stored()).cloned();
        let controller = &class.spec.controller_name;
        Self { owner: owner.clone(), object, controller, not_accepted, named, families, previous }
    }

    pub fn address_request(&self, network: &Arc<str>) -> AddressRequest {
        let recorded =
            self.object.meta.annotations.get(ASSIGNED_IPS).map(|list| parse_addresses(list));
        let unreadable = self.named.as_ref().err().filter(|_| self.not_accepted.is_none());
        let request = AddressRequest {
            network: network.clone(),
            created: self.object.meta.created,
            families: self.families.clone(),
            named: self.named.clone().ok(),
            problems: Vec::from_iter(
                unreadable.map(|cause| Reason::AllocationFailed.because(cause)),
            ),
            published: self.object.published().addresses().collect(),
            recorded: recorded.and_then(Result::ok).unwrap_or_default(),
            ..AddressRequest::default()
        };
        request.after(self.previous.as_ref())
    }

    /// Says why the Gateway cannot answer as it asks to, whatever any probe would say.
    pub(super) fn why_not_programmed<'r>(
        &self,
        balancer: &Balancer,
        mut listeners: impl Iterator<Item = &'r ListenerReport>,
    ) -> Option<ConditionDetail> {
        if let Some(not_accepted) = &self.not_accepted {
            return Some(detail("Invalid", &not_accepted.message));
        }
        if let Some(problem) =
            balancer.problems.iter().find(|problem| problem.reason == Reason::AllocationFailed)
        {
            let names_any = self.named.as_ref().map_or(true, |named| !named.is_empty());
            return Some(detail(
                if names_any { "AddressNotUsable" } else { "AddressNotAssigned" },
                &problem.message,
            ));
        }
        if balancer.addresses.is_empty() {
            return Some(detail(
                "AddressNotAssigned",
                "no node has an address yet, so the cluster's families are not known",
            ));
        }
        let none_serves = listeners.all(|listener| listener.not_programmed.is_some());
        none_serves
            .then(|| detail("Invalid", "none of its listeners is valid; see their conditions"))
    }

    /// Annotations count on the Gateway itself and in `spec.infrastructure`, where other
    /// implementations read their load balancer's annotations.
    pub(super) fn read_annotations(&self, ports: &[ServicePort], balancer: &mut Balancer) {
        let infrastructure = &self.object.spec.infrastructure.annotations;
        for (key, value) in infrastructure.iter().chain(&self.object.meta.annotations) {
            let key = key.to_ascii_lowercase();
            if key == HOST_PORTS {
                let checked = proxied::host_ports(value, ports);
                // A typo leaves in force what was working.
                balancer.host_ports = checked.unwrap_or_else(|cause| {
                    balancer.add_problem(
                        Reason::InvalidAnnotation.because(format!("{HOST_PORTS}: {cause}")),
                    );
                    self.previous
                        .as_ref()
                        .map(|previous| previous.host_ports.clone())
                        .unwrap_or_default()
                });
            } else if is_user_annotation(&key) {
                balancer.add_problem(Reason::UnsupportedAnnotation.because(format!(
                    "{key}: on a Gateway kindlb reads only {HOST_PORTS}; an address goes in spec.addresses"
                )));
            }
        }
    }
}
