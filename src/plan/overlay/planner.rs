//! Gives the wanted changes their relays and their private frontends.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::draft::{Draft, FrontChange};
use super::faults;
use crate::model::{
    Backend, Balancer, Detour, Failure, Front, Frontend, Interception, Network, Observations,
    Owner, Port, RelaySocket, Routing, Sources, Target, Weights, push_unique,
};
use crate::plan::address::{Allocator, private_address};
use crate::plan::deadlines::bring_forward;
use crate::plan::inputs::{Forwarding, Inputs};
use crate::plan::output::ClusterPlan;
use crate::plan::overlaid::{FaultOutcome, Overlay, PlannedRelay};
use crate::plan::proxied::{PrivatePorts, private_sources};

/// The ports of the relays' private frontends. Those of the proxy lie above.
const PORTS: RangeInclusive<u16> = 1_000..=9_999;
/// The kernel diverts a port for this long at a time, so a dead kindlb leaves it closed no longer.
const LEASE: Duration = Duration::from_secs(4);
/// A relay whose delay has ended stays while it has connections. Nothing signals their end.
const IDLE_CHECK: Duration = Duration::from_secs(5);

#[derive(Clone, Default)]
pub struct OverlayPlanner {
    /// By the cluster's name. A cluster that has nothing over it is missing.
    pub overlays: BTreeMap<String, Overlay>,
    /// When the overlay must be made anew even if nothing happens.
    pub expires: Option<Instant>,
    relays: BTreeMap<Front, RelayState>,
    ports: PrivatePorts,
}

#[derive(Clone)]
struct RelayState {
    cluster: String,
    /// The change for which the relay was last wanted.
    change: FrontChange,
    /// The port of its private frontend.
    port: u16,
    lease_end: Option<Instant>,
}

impl OverlayPlanner {
    /// Returns whether the overlays have changed.
    pub fn update<'a>(
        &mut self,
        plans: impl Iterator<Item = (&'a String, &'a ClusterPlan)>,
        inputs: &Inputs<'_>,
        allocator: &Allocator,
    ) -> bool {
        let (mut overlays, earlier) = (BTreeMap::new(), std::mem::take(&mut self.relays));
        self.expires = None;
        self.ports.keep_only(earlier.values().map(|relay| relay.port));
        for (name, plan) in plans {
            let Some(network) = inputs.inventory.networks.get(&plan.network) else { continue };
            let mut cluster = ClusterOverlay {
                planner: self,
                earlier: &earlier,
                name,
                plan,
                network,
                forwarding: &inputs.forwarding_of(&plan.network),
                observations: inputs.observations,
                allocator,
                now: inputs.now,
                overlay: Overlay::default(),
            };
            let draft = cluster.draft();
            let overlay = cluster.finish(draft);
            overlays.extend((overlay != Overlay::default()).then(|| (name.clone(), overlay)));
        }
        std::mem::replace(&mut self.overlays, overlays) != self.overlays
    }
}

/// Makes one cluster's overlay.
struct ClusterOverlay<'a> {
    planner: &'a mut OverlayPlanner,
    /// The relays of the last update.
    earlier: &'a BTreeMap<Front, RelayState>,
    name: &'a str,
    plan: &'a ClusterPlan,
    network: &'a Network,
    forwarding: &'a Forwarding,
    observations: &'a Observations,
    allocator: &'a Allocator,
    now: Instant,
    overlay: Overlay,
}

impl ClusterOverlay<'_> {
    fn draft(&mut self) -> Draft {
        let mut draft = Draft::default();
        for balancer in self.plan.relayed.iter().filter_map(|owner| self.plan.balancers.get(owner))
        {
            for (front, _) in balancer.frontends.iter().filter(|(_, own)| own.needs_relay()) {
                draft.change(&balancer.owner, *front).header = balancer.proxy_protocol;
            }
        }
        let own = self.observations.faults.iter().filter(|own| *own.target.cluster == *self.name);
        for fault in own.filter(|fault| self.now < fault.until) {
            bring_forward(&mut self.planner.expires, fault.until);
            let placed = faults::place(fault, self.plan, self.forwarding, &mut draft);
            let outcome = placed.map_or_else(FaultOutcome::Refused, |()| FaultOutcome::InForce);
            self.overlay.outcomes.insert(fault.id, outcome);
        }
        draft
    }

    fn finish(mut self, mut draft: Draft) -> Overlay {
        let mut behind_header = BTreeMap::new();
        for (&front, change) in &draft.fronts {
            let inner = self.change_front(front, change);
            behind_header.extend(inner.filter(|_| change.header.is_some()).map(|own| (front, own)));
        }
        let name = self.name;
        for (&front, relay) in self.earlier.iter().filter(|(_, own)| own.cluster == name) {
            let is_busy = self.observations.busy_relays.contains(&front);
            if is_busy && !self.planner.relays.contains_key(&front) {
                let idle = FrontChange { delay: None, reset: None, ..relay.change.clone() };
                self.add_relay(front, &idle);
                bring_forward(&mut self.planner.expires, self.now + IDLE_CHECK);
            }
        }
        for (front, _) in draft.packet_faults.iter_mut().flat_map(|fault| &mut fault.fronts) {
            *front = behind_header.get(front).copied().unwrap_or(*front);
        }
        let Draft { packet_faults, request_faults, .. } = draft;
        Overlay { packet_faults, request_faults, ..self.overlay }
    }

    /// Returns the private frontend of the front's relay, if it has one.
    fn change_front(&mut self, front: Front, change: &FrontChange) -> Option<Front> {
        let needs_relay = change.header.is_some();
        let mut interception = Interception { needs_relay, ..Interception::default() };
        // A tunnel hands its clients straight to a relay with a header, so their resets come behind it.
        if !needs_relay {
            (interception.reset, interception.only) = (change.reset, change.only);
        }
        let mut inner = None;
        if needs_relay || change.delay.is_some() {
            inner = self.add_relay(front, change);
            let socket = self.socket_of_relay(front);
            interception.relay = socket.as_ref().ok().copied().flatten();
            if let Some((id, delay)) = change.delay {
                interception.relay_until = (!needs_relay).then(|| self.lease(front, delay.until));
                if let Err(outcome) = socket {
                    self.overlay.outcomes.insert(id, outcome);
                }
            }
        }
        let own = self.plan.balancers.get(&change.owner)?;
        let balancer = self.overlay.balancers.entry(change.owner.clone()).or_insert(own.clone());
        let balancer = Arc::make_mut(balancer);
        let (_, frontend) = balancer.frontends.iter_mut().find(|(own, _)| *own == front)?;
        frontend.interception = Some(interception.into());
        inner
    }

    /// Returns where the forwarder finds the relay, or `None` if it has no way there in this family.
    fn socket_of_relay(&self, front: Front) -> Result<Option<SocketAddr>, FaultOutcome> {
        let connectivity = self.forwarding.proxy.as_ref().ok_or(FaultOutcome::Pending)?;
        let Some(way) = connectivity.listen_address(front.family()) else { return Ok(None) };
        match self.observations.relays.get(&RelaySocket { front, address: way.listen }) {
            None => Err(FaultOutcome::Pending),
            Some(Ok(port)) => Ok(Some((way.target, *port).into())),
            Some(Err(cause)) => {
                Err(FaultOutcome::Refused(Failure::new(format!("its relay {cause}"), "")))
            }
        }
    }

    /// Returns the time until which the kernel is to divert the front.
    fn lease(&mut self, front: Front, fault_end: Instant) -> Instant {
        let earlier = self.earlier.get(&front).and_then(|relay| relay.lease_end);
        let end = earlier.filter(|end| self.now + LEASE / 2 < *end).unwrap_or(self.now + LEASE);
        if let Some(relay) = self.planner.relays.get_mut(&front) {
            relay.lease_end = Some(end);
        }
        bring_forward(&mut self.planner.expires, end - LEASE / 2);
        end.min(fault_end)
    }

    /// Returns the relay's private frontend, or `None` if there can be no relay now.
    fn add_relay(&mut self, front: Front, change: &FrontChange) -> Option<Front> {
        self.overlay.needs_connectivity = true;
        let balancer = self.plan.balancers.get(&change.owner)?;
        let (_, outer) = balancer.frontends.iter().find(|(own, _)| *own == front)?;
        let way = self.forwarding.proxy.as_ref()?.listen_address(front.family());
        let mut addresses = Vec::from_iter(way.map(|way| way.listen));
        if change.header.is_some() && balancer.is_main(front) {
            push_unique(&mut addresses, RelaySocket::local(front).address);
        }
        if addresses.is_empty() {
            return None;
        }

        let is_free = |address| !self.allocator.is_allocated(address);
        let address = private_address(self.network, front.family(), is_free)?;
        let known = self.earlier.get(&front).map(|relay| relay.port);
        let port = known.or_else(|| self.planner.ports.take(PORTS))?;
        let inner = Front { address, port: Port { number: port, ..front.port } };
        let owner = Owner::system(&format!("relay/{}", self.name));
        let sources = private_sources(self.network, self.forwarding);
        let frontend = Frontend {
            owner: owner.clone(),
            sources: sources.of_family(front.family()),
            ..behind_relay(outer, change)
        };
        let new = || Arc::new(Balancer { sources, ..Balancer::new(owner.clone()) });
        let private =
            Arc::make_mut(self.overlay.balancers.entry(owner.clone()).or_insert_with(new));
        push_unique(&mut private.addresses, address);
        private.frontends.push((inner, frontend));

        let detour =
            Detour { front, header: change.header, delay: change.delay.map(|(_, own)| own) };
        let neighbours = Sources::only(self.network.subnets.iter().map(|subnet| subnet.prefix));
        self.overlay.relays.push(PlannedRelay { detour, addresses, neighbours, inner });
        let (cluster, change) = (self.name.to_owned(), change.clone());
        self.planner.relays.insert(front, RelayState { cluster, change, port, lease_end: None });
        Some(inner)
    }
}

/// Returns a frontend that leads a relay where `outer` would lead a client.
fn behind_relay(outer: &Frontend, change: &FrontChange) -> Frontend {
    let mut inner = Frontend {
        routing: Routing { to_nodes: false, ..outer.routing },
        keeps_clients: false,
        interception: None,
        ..outer.clone()
    };
    if change.header.is_some() {
        let FrontChange { reset, only, .. } = *change;
        inner.interception =
            reset.map(|_| Interception { reset, only, ..Default::default() }.into());
    } else if let Some(only) = change.only {
        (inner.target, inner.weights) = (Target::to([only]), Weights::default());
    }
    if let Target::Backends(backends) | Target::Held(backends) = &mut inner.target {
        for backend in backends {
            if let (Backend::Routed { node }, Some(port)) = (*backend, change.node_port) {
                *backend = Backend::Dnat((node, port).into());
            }
        }
    }
    inner
}
