//! A Gateway and its ListenerSets, as the routes that name them see them.

use std::sync::Arc;

use super::conditions::ConditionDetail;
use super::listener_status::SetPlan;
use super::listeners::Listener;
use crate::http::Hostname;
use crate::model::gateway::{GatewaySpec, Meta, Object, Reference, RouteSpec};
use crate::model::{Health, KeyPair, Reason};
use crate::plan::proxied::wrong_hosts;

/// All that an attachment depends on in the Gateway. If this changes, every route is attached again.
#[derive(Clone)]
pub struct Parent {
    pub gateway: Arc<Object<GatewaySpec>>,
    pub sets: Vec<SetPlan>,
    pub listeners: Vec<ListenerFacts>,
    /// The name by which the Gateway's class knows kindlb.
    pub controller: String,
    /// The certificate that the Gateway shows to backends.
    pub identity: Result<Option<KeyPair>, ConditionDetail>,
}

impl Parent {
    /// Leaves out the statuses, which change with each route that is added.
    pub fn is_like(&self, other: &Self) -> bool {
        let are_alike = |(own, other): (&SetPlan, &SetPlan)| {
            own.object.has_spec_of(&other.object)
                && own.not_accepted.is_none() == other.not_accepted.is_none()
        };
        self.gateway.has_spec_of(&other.gateway)
            && (self.sets.len(), &self.controller, &self.identity)
                == (other.sets.len(), &other.controller, &other.identity)
            && self.listeners == other.listeners
            && self.sets.iter().zip(&other.sets).all(are_alike)
    }

    /// Returns the route's references to the Gateway and to its ListenerSets, each with what it names.
    pub fn references_of(&self, route: &Object<RouteSpec>) -> Vec<(Reference, &Meta)> {
        let gateway = &self.gateway;
        let named = |reference: &Reference| {
            let mut all = self.sets.iter().map(|set| &set.object.meta).chain([&gateway.meta]);
            Some((reference.clone(), all.find(|parent| route.meta.refers_to(reference, parent))?))
        };
        let mut references: Vec<_> = route.spec.parent_refs.iter().filter_map(named).collect();
        let scopes = [&route.spec.use_default_gateways, &gateway.spec.default_scope];
        if references.is_empty() && scopes.iter().all(|scope| scope.as_deref() == Some("All")) {
            references.push((gateway.meta.reference(), &gateway.meta));
        }
        references
    }

    pub fn is_named_by(&self, route: &Object<RouteSpec>) -> bool {
        !self.references_of(route).is_empty()
    }
}

/// What a route's health takes from a listener, beside the Gateway's spec.
#[derive(Clone, PartialEq)]
pub struct ListenerFacts {
    name: String,
    hostname: Hostname,
    why_broken: Option<String>,
    /// The hosts that its certificates are for.
    certified: Vec<String>,
}

impl ListenerFacts {
    pub fn of(listener: &Listener<'_>) -> Self {
        let pairs = listener.tls.iter().flat_map(|tls| &tls.certificates);
        Self {
            name: listener.entry.name.clone(),
            hostname: listener.hostname.clone(),
            why_broken: listener.report.not_programmed.as_ref().map(|why| why.message.clone()),
            certified: pairs.flat_map(|pair| pair.hosts()).collect(),
        }
    }

    /// Tells whether clients of these hosts get through the listener.
    pub fn health(&self, hosts: &[Hostname]) -> Health {
        let name = &self.name;
        if let Some(cause) = &self.why_broken {
            let message = format!("the listener {name} serves nothing: {cause}");
            return Health::failing(Reason::InvalidListener.because(message));
        }
        let served = hosts.iter().filter(|host| host.intersects(&self.hostname));
        let exact = served.filter_map(|host| host.exact().or(self.hostname.exact()));
        Health::answering(wrong_hosts(&self.certified, exact).map(|cause| {
            Reason::InvalidCertificate.because(format!("the listener {name} has a {cause}"))
        }))
    }
}
