//! The sockets of a port that the proxy serves, and the frontends that lead to them.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use super::plan::Proxied;
use super::planner::ProxyPlanner;
use crate::http::PortTable;
use crate::model::{
    Balancer, Cadence, Front, Frontend, Port, Probe, ProbeResult, ProxiedPort, ProxySocket, Reason,
    push_unique,
};
use crate::plan::Phase;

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

    /// Asks for a socket, and returns its port once it has one.
    fn socket(&mut self, port: &ProxiedPort, address: IpAddr, plan: &mut Proxied) -> Option<u16> {
        let socket = ProxySocket { port: port.clone(), address };
        let bound = self.reads.proxy_port(&socket);
        push_unique(&mut plan.sockets, socket);
        match bound {
            None => plan.is_pending = true,
            Some(Ok(number)) => return Some(*number),
            Some(Err(cause)) => {
                plan.problem.get_or_insert(
                    Reason::SyncLoadBalancerFailed
                        .because(format!("the proxy cannot listen on {address}: {cause}")),
                );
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
        let forwarding = self.context.forwarding;
        let Some(connectivity) =
            forwarding.proxy.as_ref().filter(|_| forwarding.phase == Phase::Serving)
        else {
            plan.is_pending = true;
            return None;
        };
        let (target, silence) = match connectivity.listen_address(front.family()) {
            None => (
                None,
                Some(format!("the forwarder has no {} address for this machine", front.family())),
            ),
            Some(listen_address) => {
                let target = SocketAddr::new(
                    listen_address.target,
                    self.socket(port, listen_address.listen, plan)?,
                );
                let cadence = Cadence::Paced {
                    revision: target.port().into(),
                    shortest_pause: Duration::ZERO,
                };
                let outcome = self.reads.probe(Probe::Accepts(front.socket(), 1), cadence);
                plan.is_pending |= outcome.is_none();
                let failure = outcome.filter(|outcome| *outcome != ProbeResult::Up).map(|failure| {
                    let (socket, bridge) = (front.socket(), &self.context.network.bridge);
                    let remedy = match listen_address.listen.is_loopback() {
                        true => String::new(),
                        false => format!(", as `ufw allow in on {bridge}` does"),
                    };
                    format!(
                        "{socket} {}, on its way to the proxy at {}; let this machine's firewall admit the kind network{remedy}",
                        failure.words(), listen_address.target
                    )
                });
                (Some(target), failure)
            }
        };
        match silence {
            Some(cause) if connectivity.is_direct => {
                balancer.closed.insert(front, cause.clone());
                plan.problem.get_or_insert(Reason::NoWayBack.because(cause));
            }
            Some(cause) => {
                balancer.cannot_reach_proxy.insert(front);
                balancer.add_problem(Reason::NoWayBack.because(format!(
                    "{} answers on this machine, and not for pods and containers, because {cause}",
                    front.address
                )));
            }
            None => {}
        }
        target
    }
}
