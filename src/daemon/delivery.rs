//! From the plan to local listeners, and from how all that went to each Service's outcome.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;

use super::network::Served;
use super::scene::Scene;
use crate::access::{Access, Exposure, Listen, format_portmaps};
use crate::error::explain;
use crate::forward::{Front, Name};
use crate::net::{Port, Protocol};
use crate::plan::annotations::HOST_PORTS;
use crate::plan::{Delivered, Plan, Problem, Reason, ServicePlan};

/// By owner. A Service that is missing has nothing to report.
#[derive(Default)]
pub struct Deliveries {
    outcomes: HashMap<Name, Delivered>,
    pub exposures: Vec<Exposure>,
}

impl Deliveries {
    pub fn add_network(&mut self, scene: &Scene<'_>, served: &Served, plan: &Plan) {
        let slots =
            served.portmaps.as_ref().map(|portmaps| portmaps.by_front()).unwrap_or_default();
        for (.., service) in plan.services_on(&scene.network.name) {
            let Some((_, frontend)) = service.frontends.first() else { continue };
            let outcome = self.add_service(scene, served, service, &slots);
            if outcome != Delivered::default() {
                self.outcomes.insert(frontend.owner.clone(), outcome);
            }
        }
    }

    fn add_service(
        &mut self,
        scene: &Scene<'_>,
        served: &Served,
        service: &ServicePlan,
        slots: &HashMap<Front, SocketAddr>,
    ) -> Delivered {
        let mut outcome = Delivered { pending: !served.is_ready(), ..Delivered::default() };
        let Some(reach) = served.reach(scene) else { return outcome };
        let mut portmaps: BTreeMap<Port, SocketAddr> = BTreeMap::new();
        if let Some(pools) = &served.portmaps {
            for (front, _) in reach.slots(service) {
                match slots.get(&front) {
                    Some(portmap) => drop(portmaps.insert(front.port, *portmap)),
                    None => match pools.obstacle(&front, scene.engine, &scene.network.name) {
                        Some(error) => {
                            outcome.failure = Some(Reason::AccessFailed.because(explain(&error)))
                        }
                        None => outcome.pending = true,
                    },
                }
            }
        }
        if reach.access != Access::Direct
            && service.frontends.iter().any(|(front, _)| front.port.protocol == Protocol::Sctp)
        {
            let message = "SCTP ports answer on the kind network only, because no portmap or tunnel carries SCTP";
            outcome.warnings.push(Reason::ProtocolNotTunnelled.because(message));
        }
        let mut exposures = reach.exposures(service, &portmaps);
        if !service.host_ports.is_empty() && has_own_localhost(scene) {
            exposures.retain(|exposure| exposure.listen != Listen::HostPort);
            outcome.warnings.push(Reason::HostPortUnavailable.because(format!(
                "{HOST_PORTS} would open on the localhost of kindlb's own container; run that with `--network host`, \
                 or with `--listen-address 0.0.0.0` and publish the ports"
            )));
        }
        if reach.relay_is_turned_away(service) {
            outcome.warnings.push(Reason::HostPortUnavailable.because(format!(
                "in passthrough, {HOST_PORTS} reaches the Service from the network's gateway; \
                 add that to the source ranges, or use the mode nodeport"
            )));
        }
        self.exposures.extend(exposures);
        Delivered { portmaps: format_portmaps(&portmaps), ..outcome }
    }

    pub fn add_problem(&mut self, owner: Name, problem: Problem) {
        let outcome = self.outcomes.entry(owner).or_default();
        if matches!(problem.reason, Reason::HostPortUnavailable | Reason::LimitExceeded) {
            outcome.warnings.push(problem);
        } else {
            outcome.failure.get_or_insert(problem);
        }
    }

    pub fn of(&self, service: &ServicePlan) -> Delivered {
        let outcome =
            service.frontends.first().and_then(|(_, frontend)| self.outcomes.get(&frontend.owner));
        outcome.cloned().unwrap_or_default()
    }
}

fn has_own_localhost(scene: &Scene<'_>) -> bool {
    let own_container = scene.engine.about.own_container.as_ref();
    scene.options.listen_address.is_loopback()
        && own_container.is_some_and(|own| !own.shares_host_network())
}
