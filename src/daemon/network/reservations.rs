//! Reserves the balancers' addresses that Podman is about to come to.
//!
//! Podman gives out a subnet's addresses in turn, so after some 190 starts of containers it reaches the
//! pool. Each reservation costs a container, so it lasts only until Podman's turn has passed it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::context::NetworkContext;
use crate::engine::HelperRole;
use crate::error::WarnOnce;
use crate::model::Network;
use crate::plan::address::probe_address;

/// So many containers may start before kindlb has seen one of them and made its reservations.
const TURNS_AHEAD: usize = 32;

#[derive(Default)]
pub struct Reservations {
    /// The addresses that others' containers had in the last pass.
    occupied: BTreeSet<IpAddr>,
    /// Podman does not say where its turn is. This is the highest address of the latest arrivals.
    turn: Option<IpAddr>,
    /// The ID of the container that reserves each address.
    pub running: BTreeMap<IpAddr, String>,
    /// What the engine was last asked for.
    asked_for: Option<BTreeSet<IpAddr>>,
    error: WarnOnce,
}

impl Reservations {
    /// Call it before the pass reaches a kernel, so that a new balancer's clients never meet a reservation's start.
    pub async fn apply(&mut self, context: &NetworkContext) {
        let network = &context.network;
        let Some(range) = network.dynamic_range.filter(|_| context.engine().info.is_podman())
        else {
            return;
        };
        let (engine, is_first) = (context.engine(), self.turn.is_none());
        self.observe(network, range);
        if is_first {
            // An earlier process has seen the turns of containers that have gone since.
            let inherited = engine.reservations(&network.name).await.unwrap_or_default();
            self.turn = inherited.into_keys().next().or(self.turn).or(Some(range.network()));
        }
        let (frontends, probe) =
            (context.pass.plan.frontends(&network.name), probe_address(network));
        let is_ours = |address| frontends.at(address).next().is_some() || Some(address) == probe;
        let wanted = self.upcoming(network, range, is_ours);
        if self.asked_for.as_ref() == Some(&wanted) {
            return;
        }
        let Some(image) = context.images().into_iter().next() else { return };
        self.error.track(engine.reserve(&network.name, &image, &wanted).await);
        self.running = engine.reservations(&network.name).await.unwrap_or_default();
        self.asked_for = Some(wanted);
    }

    /// Has the next pass start the reservations that have failed or ended.
    pub fn audit(&mut self) {
        self.asked_for.take_if(|wanted| !wanted.is_empty() || self.error.text().is_some());
    }

    fn observe(&mut self, network: &Network, range: IpNet) {
        // Our own containers choose their addresses, and so take no turn.
        let own =
            [HelperRole::Forwarder, HelperRole::Portmap].map(|role| role.name_on(&network.name));
        let others = network.occupants.iter().filter(|(address, container)| {
            range.contains(*address) && !own.iter().any(|name| container.starts_with(name))
        });
        let occupied: BTreeSet<IpAddr> = others.map(|(address, _)| *address).collect();
        self.turn = occupied.difference(&self.occupied).max().copied().or(self.turn);
        self.occupied = occupied;
    }

    /// Returns those of our addresses that Podman passes in its next turns.
    fn upcoming(
        &self,
        network: &Network,
        range: IpNet,
        is_ours: impl Fn(IpAddr) -> bool,
    ) -> BTreeSet<IpAddr> {
        let later = range.hosts().skip_while(|address| Some(*address) < self.turn);
        let in_turn = later.chain(range.hosts()).filter(|address| !network.is_taken(*address));
        let (mut ours, mut turns) = (BTreeSet::new(), 0);
        for address in in_turn {
            if is_ours(address) {
                ours.insert(address);
            } else if turns == TURNS_AHEAD {
                break;
            } else {
                turns += 1;
            }
        }
        ours
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(last: u8) -> IpAddr {
        [10, 89, 0, last].into()
    }

    /// Shows it one pass with these containers, and returns which of `ours` it would reserve.
    fn reserved(
        reservations: &mut Reservations,
        containers: &[(u8, &str)],
        ours: &[u8],
    ) -> Vec<u8> {
        let occupants = containers.iter().map(|(last, name)| (address(*last), (*name).to_owned()));
        let network =
            Network { name: "kind".into(), occupants: occupants.collect(), ..Network::default() };
        let range = "10.89.0.0/24".parse().unwrap();
        reservations.observe(&network, range);
        let is_ours = |found| ours.iter().any(|last| address(*last) == found);
        let upcoming = reservations.upcoming(&network, range, is_ours);
        ours.iter().copied().filter(|last| upcoming.contains(&address(*last))).collect()
    }

    #[test]
    fn an_address_is_reserved_from_when_podman_nears_it_until_podman_has_passed_it() {
        let (mut reservations, ours) = (Reservations::default(), [200, 240]);
        let mut after = |containers: &[_]| reserved(&mut reservations, containers, &ours);
        assert_eq!(after(&[(2, "node")]), [0; 0]);
        assert_eq!(after(&[(2, "node"), (170, "job")]), [200]);
        assert_eq!(after(&[(2, "node")]), [200], "the turn stays where it was");
        assert_eq!(after(&[(2, "node"), (3, "kindlb-portmap-kind")]), [200], "ours take no turn");
        assert_eq!(after(&[(2, "node"), (220, "other")]), [240]);
        assert_eq!(
            after(&[(2, "node"), (220, "other"), (4, "job")]),
            [0; 0],
            "it has started over"
        );
    }

    #[test]
    fn the_turns_skip_our_addresses_and_start_over_at_the_end_of_the_range() {
        let ours: Vec<u8> = (192..=254).chain([10]).collect();
        assert_eq!(reserved(&mut Reservations::default(), &[(190, "node")], &ours), ours);
    }
}
