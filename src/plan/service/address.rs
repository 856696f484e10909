//! What a Service asks of the allocator.

use std::net::IpAddr;
use std::sync::Arc;

use super::annotations::parse_addresses;
use super::input::ServiceInput;
use crate::model::{Family, Policy, Problem, Reason, Service};
use crate::plan::address::{AddressRequest, Sharing};

impl ServiceInput<'_> {
    /// A Service that exceeds a limit asks for nothing.
    pub fn address_request(&self, network: &Arc<str>) -> Option<AddressRequest> {
        let service = self.exceeded_limit().is_none().then_some(self.service)?;
        let (named, problem) = named_addresses(service);
        let recorded = service.published.assigned.as_deref().map(parse_addresses);
        let sharing = |key: &str| Sharing {
            key: key.to_owned(),
            local_selector: (service.policy != Policy::Cluster).then(|| service.selector.clone()),
        };
        let request = AddressRequest {
            network: network.clone(),
            created: service.created,
            families: service.families.clone(),
            named,
            problems: Vec::from_iter(problem),
            published: service.published.addresses().collect(),
            recorded: recorded.and_then(Result::ok).unwrap_or_default(),
            ports: service.ports.iter().map(|port| port.port).collect(),
            sharing: service.sharing_key().map(sharing).map(Box::new),
            ..AddressRequest::default()
        };
        Some(request.after(self.previous().map(|previous| previous.balancer)))
    }
}

/// Returns the usable addresses that a Service names, and what is wrong with the others.
fn named_addresses(service: &Service) -> (Option<Vec<IpAddr>>, Option<Problem>) {
    let named = match service.requested_addresses() {
        Ok(named) => named,
        Err(cause) => return (None, Some(Reason::AllocationFailed.because(cause))),
    };
    let (usable, stray): (Vec<_>, Vec<_>) =
        named.into_iter().partition(|address| service.families.contains(&Family::of(*address)));
    let Some(stray) = stray.first() else { return (Some(usable), None) };
    let cause = format!("it asks for {stray}, but its ipFamilies has no {}", Family::of(*stray));
    if usable.is_empty() {
        (None, Some(Reason::AllocationFailed.because(cause)))
    } else {
        (Some(usable), Some(Reason::InvalidAnnotation.because(cause)))
    }
}
