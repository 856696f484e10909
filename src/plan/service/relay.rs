//! The ports of a Service that asks for the PROXY protocol, whose connections go through a relay.

use super::frontends::ServicePlanner;
use super::port::{PortPlan, PortState};
use crate::model::{ProbeResult, Reason, RelaySocket};

impl ServicePlanner<'_, '_> {
    pub(super) fn is_relayed(&self, port: &PortPlan<'_>) -> bool {
        self.balancer.proxy_protocol.is_some() && port.is_tcp()
    }

    /// A port whose backends answer is open only if clients get as far as its relay.
    pub(super) fn check_relay(&mut self, port: &mut PortPlan<'_>) {
        let state = self.state_of_relay(port);
        if port.state.why_closed().is_none() && state.why_closed().is_some() {
            port.state = state;
        }
    }

    fn state_of_relay(&mut self, port: &PortPlan<'_>) -> PortState {
        let (front, family) = (port.front, port.front.family());
        let starting =
            PortState::Pending("its relay for the PROXY protocol is starting".to_owned());
        let Some(connectivity) = &self.context.forwarding.proxy else { return starting };
        let mut sockets = Vec::from_iter(
            connectivity
                .listen_address(family)
                .map(|own| RelaySocket { front, address: own.listen }),
        );
        let is_main = self.balancer.is_main(front);
        sockets.extend(is_main.then(|| RelaySocket::local(front)));
        for socket in sockets {
            match self.proxy.reads.relay_port(socket) {
                None => return starting,
                Some(Err(cause)) => return PortState::Failing(format!("its relay {cause}")),
                Some(Ok(number)) if is_main && socket == RelaySocket::local(front) => {
                    self.balancer.local.insert(front.port, (socket.address, *number).into());
                }
                Some(Ok(_)) => {}
            }
        }

        let cause = match connectivity.why_unreachable(family) {
            Some(cause) => cause,
            None if !self.can_probe(port) || port.state.why_closed().is_some() => {
                return PortState::Unchecked;
            }
            None => match self.accepts(front.socket()) {
                None => return starting,
                Some(ProbeResult::Up) => return PortState::Open,
                Some(failure) => format!(
                    "{} {}, on its way to kindlb's relay; let this machine's firewall admit the kind network",
                    front.socket(),
                    failure.words()
                ),
            },
        };
        if connectivity.is_direct {
            return PortState::Failing(cause);
        }
        self.balancer.without_slot.insert(front);
        self.balancer.add_problem(Reason::NoWayBack.because(format!(
            "{} answers on this machine, and not for pods and containers, because {cause}",
            front.address
        )));
        PortState::Unchecked
    }
}
