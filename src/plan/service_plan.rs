//! What is planned for one Service.

use std::net::{IpAddr, SocketAddr};

use super::annotations::HostPort;
use super::readiness::Readiness;
use super::{Problem, Reason, Service};
use crate::forward::{Delivery, Front, Frontend};
use crate::net::Sources;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServicePlan {
    /// `None` for what was read back from a kernel.
    pub uid: Option<String>,
    /// The resource version that it was made from.
    pub version: String,
    pub addresses: Vec<IpAddr>,
    /// What `ipMode` says.
    pub delivery: Delivery,
    pub frontends: Vec<(Front, Frontend)>,
    /// The fronts that may have connections which were passed through.
    pub passed_through: Vec<Front>,
    pub sources: Sources,
    pub host_ports: Vec<HostPort>,
    /// Each becomes a Warning Event when it first appears.
    pub problems: Vec<Problem>,
    pub readiness: Readiness,
    /// The DNS names among its endpoints.
    pub names: Vec<String>,
}

impl ServicePlan {
    pub fn adopt(&mut self, front: Front, frontend: Frontend) {
        if !self.addresses.contains(&front.address) {
            self.addresses.push(front.address);
        }
        self.delivery = frontend.delivery;
        if frontend.delivery == Delivery::Passthrough {
            self.passed_through.push(front);
        }
        self.sources = match (&self.sources, &frontend.sources) {
            (Sources::Only(known), Sources::Only(more)) => Sources::Only(
                known
                    .iter()
                    .chain(more.iter().filter(|range| !known.contains(range)))
                    .copied()
                    .collect(),
            ),
            (_, sources) => sources.clone(),
        };
        self.frontends.push((front, frontend));
    }

    pub(super) fn pending(service: &Service, problems: Vec<Problem>) -> Self {
        let cause =
            problems.iter().find(|problem| problem.reason != Reason::InvalidAnnotation).cloned();
        Self { problems, readiness: Readiness::blocked(cause), ..Self::of(service) }
    }

    pub(super) fn of(service: &Service) -> Self {
        Self { uid: Some(service.uid.clone()), version: service.version.clone(), ..Self::default() }
    }

    pub(super) fn backends(&self, front: Front) -> &[SocketAddr] {
        let same = |known: &Front| known.port == front.port && known.family() == front.family();
        self.frontends
            .iter()
            .find(|(known, _)| same(known))
            .map_or(&[], |(_, frontend)| &frontend.backends)
    }
}
