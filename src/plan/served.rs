//! The result of planning a Service, a Gateway or an Ingress. Statuses, names and reports see only this.

use std::sync::Arc;

use super::access::Provisioning;
use super::gateway::GatewayPlan;
use super::ingress::IngressPlan;
use super::names::WantedName;
use super::service::ServicePlan;
use super::status::StatusPlan;
use crate::http::Upstream;
use crate::model::{Balancer, Health, Owner, Problem, Published, Reason, ServicePort, State};

#[derive(Clone, Debug)]
pub struct Served {
    pub owner: Owner,
    /// All Ingresses of a cluster share one balancer.
    pub balancer: Arc<Balancer>,
    /// The names that the object itself asks for. There are none without `--names`.
    pub names: Vec<WantedName>,
    pub source: Source,
}

/// The part that is particular to the kind of object.
#[derive(Clone, Debug)]
pub enum Source {
    Service(Box<ServicePlan>),
    Gateway(Box<GatewayPlan>),
    Ingress(Box<IngressPlan>),
}

/// A result is replaced whenever it is planned anew, so pointer equality tells what has changed.
impl PartialEq for Served {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Served {
    /// Returns `None` for a Service that was read back from a kernel.
    pub fn uid(&self) -> Option<&str> {
        match &self.source {
            Source::Service(plan) => plan.object.as_ref().map(|service| service.uid.as_str()),
            Source::Gateway(plan) => Some(&plan.object.meta.uid),
            Source::Ingress(plan) => Some(&plan.object.uid),
        }
    }

    /// Returns the mode as `kindlb status` shows it.
    pub fn mode(&self) -> &'static str {
        match &self.source {
            Source::Service(plan) => plan.mode.name(),
            Source::Gateway(_) => "gateway",
            Source::Ingress(_) => "ingress",
        }
    }

    pub fn ports(&self) -> &[ServicePort] {
        match &self.source {
            Source::Service(plan) => plan.object.as_ref().map_or(&[], |service| &service.ports),
            Source::Gateway(plan) => &plan.proxied.ports,
            Source::Ingress(_) => super::ingress::ports(),
        }
    }

    /// Each becomes a Warning Event when it first appears.
    pub fn problems(&self) -> &[Problem] {
        match &self.source {
            Source::Service(_) | Source::Gateway(_) => &self.balancer.problems,
            Source::Ingress(plan) => &plan.problems,
        }
    }

    /// Of the Ingresses that share a balancer, only one that asks for a host port hears that it is taken.
    pub(super) fn is_concerned_by(&self, problem: &Problem) -> bool {
        problem.reason != Reason::HostPortUnavailable
            || self.as_ingress().is_none_or(|plan| !plan.host_ports.is_empty())
    }

    /// Returns kindlb's fields as the object has them.
    pub fn published(&self) -> Published {
        match &self.source {
            Source::Service(plan) => {
                plan.object.as_ref().map(|service| service.published.clone()).unwrap_or_default()
            }
            Source::Gateway(plan) => plan.object.published(),
            Source::Ingress(plan) => plan.object.published.clone(),
        }
    }

    /// Tells whether clients get as far as the object's own ports or rules. `overload` is the proxy's.
    pub fn entry(&self, provisioning: &Provisioning, overload: Option<&Health>) -> Health {
        let own = match &self.source {
            Source::Service(_) => Health::READY,
            Source::Gateway(plan) => plan.entry.clone(),
            Source::Ingress(plan) => plan.entry.clone(),
        };
        let overload = overload
            .filter(|_| self.owner.kind.uses_proxy() && !self.balancer.local.is_empty())
            .cloned();
        provisioning.health().then(own).then(overload.unwrap_or(Health::READY))
    }

    /// Returns the object's state, given its [entry](Self::entry).
    pub fn health(&self, entry: Health) -> Health {
        let mut health = entry.then(match &self.source {
            Source::Service(plan) => plan.readiness.health.clone(),
            Source::Gateway(plan) => plan.health(),
            Source::Ingress(plan) => plan.health(),
        });
        if self.balancer.addresses.is_empty() {
            health.state = State::Pending;
            if health.problems.is_empty() {
                health.problems.extend(self.balancer.problems.first().cloned());
            }
        }
        health
    }

    pub fn status(&self, provisioning: &Provisioning, health: &Health) -> StatusPlan {
        match &self.source {
            Source::Service(plan) => plan.status(&self.balancer, provisioning),
            Source::Gateway(plan) => plan.status(&self.balancer, provisioning, health),
            Source::Ingress(plan) => plan.status(&self.owner, &self.balancer, provisioning),
        }
    }

    /// Returns what the proxy serves for it, each written `HTTPRoute NAMESPACE/NAME` or `HOST/PATH`.
    pub fn routes(&self) -> Vec<String> {
        match &self.source {
            Source::Service(_) => Vec::new(),
            Source::Gateway(plan) => plan.route_names(),
            Source::Ingress(plan) => plan.routes(),
        }
    }

    /// Returns the backends of the object's routes.
    pub fn upstreams(&self) -> Vec<Arc<Upstream>> {
        match &self.source {
            Source::Service(_) => Vec::new(),
            Source::Gateway(plan) => plan.upstreams(),
            Source::Ingress(plan) => plan.upstreams(),
        }
    }

    pub fn as_service(&self) -> Option<&ServicePlan> {
        if let Source::Service(plan) = &self.source { Some(plan) } else { None }
    }

    pub fn as_gateway(&self) -> Option<&GatewayPlan> {
        if let Source::Gateway(plan) = &self.source { Some(plan) } else { None }
    }

    pub fn as_ingress(&self) -> Option<&IngressPlan> {
        if let Source::Ingress(plan) = &self.source { Some(plan) } else { None }
    }
}
