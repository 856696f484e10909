//! The private frontends, through which the proxy and the probes reach single pods.
//!
//! Only a forwarder's rules know the way to a pod. So each endpoint gets a port of a reserved
//! address, which admits only kindlb and leads to that endpoint alone.
//!
//! The same goes for an ExternalName's address, which is reached as a pod would reach it. A Gateway that
//! waits for a Secret keeps its last table, and that table's frontends.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::leases::Lease;
use super::planner::ProxyPlanner;
use crate::http::Upstream;
use crate::model::{
    Backend, Balancer, Family, Front, Frontend, Network, Owner, Port, Routing, Sources, Target,
    push_unique,
};
use crate::plan::inputs::{Forwarding, Phase};
use crate::plan::memo::Key;

/// A frontend outlives its last use by this long, because requests may still go by an older table.
const GRACE: Duration = Duration::from_secs(10);

impl ProxyPlanner<'_> {
    fn private_address(&mut self, family: Family) -> Option<IpAddr> {
        self.context.ours.private_address(self.context.network, family, &mut self.reads)
    }

    /// Has the job keep the private frontends of upstreams that an earlier run has planned.
    pub fn keep_leases(&mut self, upstreams: &[Arc<Upstream>]) {
        for endpoint in upstreams.iter().flat_map(|upstream| upstream.endpoints.iter().flatten()) {
            self.reads.depend_on(Key::Lease(endpoint.front.port.number));
        }
    }

    /// A frontend stays while the proxy has a connection through it, which its removal would cut.
    pub fn plan_private_frontends(&mut self) {
        let (now, forwarding) = (self.context.now, self.context.forwarding);
        let sources = private_sources(self.context.network, forwarding);
        let owner = Owner::system(&format!("proxy/{}", self.context.cluster));
        let mut balancer = Balancer { sources, ..Balancer::new(owner) };

        let mut leases = std::mem::take(self.lender.leases);
        for family in Family::BOTH {
            let is_of_family = |pod: &Backend| family.holds(pod.next_hop());
            let is_needed = leases.keys().any(is_of_family);
            let address = if is_needed { self.private_address(family) } else { None };
            let sources = balancer.sources.of_family(family);
            leases.retain(|pod, lease| {
                if !is_of_family(pod) {
                    return true;
                }
                lease.is_for_proxy &= !self.plan.proxied.is_empty();
                let front = address.map(|address| Front { address, port: Port::tcp(lease.port) });
                let Some(front) = front.filter(|front| self.is_in_use(front, lease, now)) else {
                    self.lender.ports.release(lease.port);
                    return false;
                };
                add_frontend(&mut balancer, front, *pod, &sources);
                balancer.without_slot.extend((!lease.is_for_proxy).then_some(front));
                true
            });
        }
        *self.lender.leases = leases;
        if balancer.frontends.is_empty() || forwarding.phase == Phase::Observed {
            self.plan.remove(&balancer.owner);
        } else {
            self.plan.set_balancer(balancer.into());
        }
    }

    fn is_in_use(&mut self, front: &Front, lease: &mut Lease, now: Instant) -> bool {
        if self.reads.memo.is_read(&Key::Lease(lease.port)) {
            return true;
        }
        if !lease.is_for_proxy {
            return false;
        }
        if self.reads.proxy_connections().contains(front) {
            lease.unused_since = None;
        }
        let end = *lease.unused_since.get_or_insert(now) + GRACE;
        if now < end {
            self.reads.rerun_at(end);
        }
        now < end
    }
}

/// Returns the addresses from which kindlb itself connects to a frontend.
pub fn private_sources(network: &Network, forwarding: &Forwarding) -> Sources {
    let own = forwarding.proxy.iter().flat_map(|connectivity| &connectivity.listen_addresses);
    let admitted = own
        .map(|listen_address| listen_address.listen)
        .filter(|address| !address.is_loopback())
        .chain(network.gateways())
        .chain(forwarding.masquerades_as.clone());
    Sources::only(admitted.map(Into::into))
}

fn add_frontend(balancer: &mut Balancer, front: Front, pod: Backend, sources: &Sources) {
    push_unique(&mut balancer.addresses, front.address);
    let frontend = Frontend {
        target: Target::to([pod]),
        routing: Routing::TO_PODS,
        sources: sources.clone(),
        ..Frontend::plain(&balancer.owner, [])
    };
    balancer.frontends.push((front, frontend));
}
