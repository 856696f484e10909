//! Keeps the relays that add a delay or the PROXY protocol's header.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use crate::handover::Handover;
use crate::model::{Observations, RelayConfig, RelaySocket, assign_all};
use crate::plan::PlannedRelay;
use crate::stream::{Budget, Relay, Workers};

pub struct Relays {
    open: BTreeMap<RelaySocket, Result<Relay, String>>,
    budget: Budget,
    workers: Workers,
    handover: Handover,
}

impl Relays {
    pub fn new(budget: Budget, handover: Handover) -> Self {
        Self { open: BTreeMap::new(), budget, workers: Workers::named("detour"), handover }
    }

    /// Each relay comes with the address at which its private frontend is reached, once there is one.
    /// Only then does it open, so no client is ever sent to a relay that leads nowhere.
    pub fn follow<'a>(
        &mut self,
        wanted: impl Iterator<Item = (&'a PlannedRelay, Option<SocketAddr>)>,
    ) {
        let mut before = std::mem::take(&mut self.open);
        for (planned, upstream) in wanted {
            let PlannedRelay { detour, addresses, neighbours, .. } = planned;
            for socket in
                addresses.iter().map(|&address| RelaySocket { front: detour.front, address })
            {
                let (upstreams, others) = (Vec::from_iter(upstream), neighbours.clone());
                let config =
                    RelayConfig { upstreams, this_machine: true, others, detour: Some(*detour) };
                let relay = match before.remove(&socket) {
                    Some(Ok(relay)) => {
                        relay.reconfigure(config);
                        Ok(relay)
                    }
                    _ if upstream.is_none() => continue,
                    _ => self.start(socket, config),
                };
                self.open.insert(socket, relay);
            }
        }
    }

    fn start(&mut self, socket: RelaySocket, config: RelayConfig) -> Result<Relay, String> {
        let (address, protocol) = ((socket.address, 0).into(), socket.front.port.protocol);
        let open =
            |_in_workers| Relay::open(address, protocol, config, &self.budget, &self.handover);
        let opened = self.workers.enter().and_then(open);
        opened.map_err(|error| format!("cannot listen on {}: {error}", socket.address))
    }

    /// Closes every relayed connection.
    pub async fn stop(mut self) {
        self.workers.stop().await;
    }

    /// Tells the plan of the relays, and returns whether a socket has changed.
    pub fn report_to(&self, observations: &mut Observations) -> bool {
        let is_busy = |relay: &Result<Relay, String>| relay.as_ref().is_ok_and(Relay::is_busy);
        let busy = self.open.iter().filter(|(_, relay)| is_busy(relay));
        observations.busy_relays = busy.map(|(socket, _)| socket.front).collect();
        let port = |relay: &Result<Relay, String>| {
            relay.as_ref().map(|relay| relay.address().port()).map_err(String::clone)
        };
        let ports = self.open.iter().map(|(own, relay)| (*own, port(relay))).collect();
        assign_all(&mut observations.relays, &ports)
    }
}
