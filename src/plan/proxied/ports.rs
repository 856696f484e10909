//! The sockets of a port that the proxy serves, and the frontends that lead to them.
//!
//! A plan asks for a socket as it asks for a probe, and the next plan sends the port's frontend there. So
//! the forwarder needs no special target for the proxy, and adopting drops just those backends. Each port
//! also has a socket on loopback. A tunnel or a host port that would lead there hands its client's
//! connection to the proxy instead.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::plan::Proxied;
use super::planner::ProxyPlanner;
use crate::http::PortTable;
use crate::model::{
    Balancer, Cadence, Front, Frontend, Health, ListenAddress, Port, Probe, ProbeResult,
    ProxiedPort, ProxySocket, Reason, push_unique,
};
use crate::plan::{Phase, paths};

const BIND_RETRY: Duration = Duration::from_secs(2);

impl ProxyPlanner<'_> {
    /// Has the proxy serve the table's port on each of the balancer's addresses.
    pub fn serve(&mut self, table: PortTable, balancer: &mut Balancer, plan: &mut Proxied) {
        let port = Port::tcp(table.port.number);
        if let Some(local) = self.socket(&table.port, Ipv4Addr::LOCALHOST.into(), plan) {
            balancer.local.insert(port, SocketAddr::new(Ipv4Addr::LOCALHOST.into(), local));
        }
        for address in balancer.addresses.clone() {
            let front = Front { address, port };
            let listen_address = self.proxy_target(front, &table.port, balancer, plan);
            balancer.frontends.push((front, Frontend::plain(&balancer.owner, listen_address)));
        }
        plan.tables.push(Arc::new(table));
    }

    /// Sums up whether clients get as far as the proxy, once all the balancer's ports are planned.
    pub fn observe_paths(&mut self, balancer: &mut Balancer, plan: &mut Proxied) {
        // A firewall may close one family only.
        let is_open = |front: &Front| !balancer.closed.contains_key(front);
        let has_open_front = |table: &Arc<PortTable>| {
            let port = Port::tcp(table.port.number);
            plan.answering.keys().any(|front| front.port == port && is_open(front))
        };
        if plan.tables.iter().all(has_open_front) {
            plan.answering.retain(|front, _| is_open(front));
            let closed = plan.problem.take_if(|problem| problem.reason == Reason::NoWayBack);
            balancer.problems.extend(closed);
        }
        plan.health = if let Some(problem) = &plan.problem {
            Health::failing(problem.clone())
        } else if plan.is_pending {
            Health::UNOBSERVED
        } else {
            let closed = balancer.problems.iter().filter(|one| one.reason == Reason::NoWayBack);
            paths::observe(plan.answering.clone(), self.context, &mut self.reads)
                .then(Health::answering(closed.cloned()))
        };
    }

    /// Asks for a socket, and returns its port once it has one.
    fn socket(&mut self, port: &ProxiedPort, address: IpAddr, plan: &mut Proxied) -> Option<u16> {
        let socket = ProxySocket { port: port.clone(), address };
        let bound = self.reads.proxy_port(&socket);
        push_unique(&mut plan.sockets, socket);
        match bound {
            None => plan.is_pending = true,
            Some(Ok(number)) => return Some(*number),
            Some(Err(cause)) => {
                let message = format!("the proxy cannot listen on {address}: {cause}");
                plan.problem.get_or_insert(Reason::SyncLoadBalancerFailed.because(message));
                self.reads.rerun_at(self.context.now + BIND_RETRY);
            }
        }
        None
    }

    /// Returns where the forwarder sends a front's connections, and notes whether they arrive.
    fn proxy_target(
        &mut self,
        front: Front,
        port: &ProxiedPort,
        balancer: &mut Balancer,
        plan: &mut Proxied,
    ) -> Option<SocketAddr> {
        let (forwarding, team) =
            (self.context.forwarding, self.context.team_of(&port.owner.object));
        let Some(connectivity) =
            forwarding.proxy.as_ref().filter(|_| forwarding.phase == Phase::Serving)
        else {
            plan.is_pending = true;
            return None;
        };
        plan.answering.insert(front, team);
        let family = front.family();
        let mut note_unreachable = |observed: Option<String>, plan: &mut Proxied| {
            let cause = connectivity.why_unreachable(family).or(observed).unwrap_or_default();
            if connectivity.is_direct {
                balancer.closed.insert(front, cause.clone());
                plan.problem.get_or_insert(Reason::NoWayBack.because(cause));
            } else {
                balancer.without_slot.insert(front);
                // The other ports fail for the same cause.
                if balancer.problems.iter().any(|problem| problem.reason == Reason::NoWayBack) {
                    return;
                }
                balancer.add_problem(Reason::NoWayBack.because(format!(
                    "{} answers on this machine, and not for pods and containers, because {cause}",
                    front.address
                )));
            }
        };
        let Some(&ListenAddress { target, listen }) = connectivity.listen_address(family) else {
            note_unreachable(None, plan);
            return None;
        };
        let number = self.socket(port, listen, plan)?;
        let cadence = Cadence::paced(number.into(), team);
        match self.reads.probe(Probe::Accepts(front.socket()), cadence) {
            None => plan.is_pending = true,
            Some(ProbeResult::Up) => {}
            Some(failure) => {
                let mut cause = format!(
                    "{} {}, on its way to the proxy at {target}; let this machine's firewall admit the kind network",
                    front.socket(),
                    failure.words()
                );
                if !listen.is_loopback() {
                    cause +=
                        &format!(", as `ufw allow in on {}` does", self.context.network.bridge);
                }
                note_unreachable(Some(cause), plan);
            }
        }
        Some(SocketAddr::new(target, number))
    }
}
