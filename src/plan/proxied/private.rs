//! The private frontends, through which the proxy reaches pods.
//!
//! Only a forwarder's rules know the way to a pod. So each endpoint gets a port of a reserved
//! address, which admits only kindlb and leads to that endpoint alone.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::ProxyPlanner;
use crate::model::{
    Backend, Balancer, Family, Front, Frontend, Owner, Port, Routing, Sources, Target,
};
use crate::plan::address::private_address;
use crate::plan::{ClusterPlan, Plan};

const PORTS: RangeInclusive<u16> = 10_000..=60_000;
/// A frontend outlives its last use by this long, because requests may still go by an older table.
const GRACE: Duration = Duration::from_secs(10);

/// Hands out the ports of all clusters in turn, so that none is reused soon.
#[derive(Default)]
pub struct PrivatePorts {
    pub last: u16,
    taken: HashSet<u16>,
}

impl PrivatePorts {
    pub fn after(previous: &Plan) -> Self {
        let leases = previous.clusters.values().flat_map(|cluster| cluster.proxy.leases.0.values());
        Self { last: previous.last_private_port, taken: leases.map(|lease| lease.port).collect() }
    }

    fn take(&mut self) -> Option<u16> {
        let later = PORTS.filter(|port| *port > self.last);
        self.last = later.chain(PORTS).find(|port| !self.taken.contains(port))?;
        self.taken.insert(self.last);
        Some(self.last)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Leases(BTreeMap<Backend, Lease>);

#[derive(Clone, Copy, Debug)]
struct Lease {
    port: u16,

    unwanted_since: Option<Instant>,
}

impl ProxyPlanner<'_, '_> {
    /// Returns the private frontend that leads to a pod, or why there can be none.
    pub(super) fn lease(&mut self, pod: Backend, family: Family) -> Result<Front, String> {
        let address =
            private_address(self.network, family, self.context.ours).ok_or_else(|| {
                format!("the network {} has no free {family} address", self.network.name)
            })?;
        let port = match self.plan.leases.0.get(&pod) {
            Some(lease) => lease.port,
            None => (self.private.take()).ok_or_else(|| {
                format!("the proxy has more than the limit of {} endpoints", PORTS.len())
            })?,
        };
        self.plan.leases.0.insert(pod, Lease { port, unwanted_since: None });
        Ok(Front { address, port: Port::tcp(port) })
    }

    /// A frontend stays while the proxy has a connection through it, which its removal would cut.
    pub(super) fn private_balancer(&mut self, planned: &ClusterPlan) -> Option<Balancer> {
        let mut leases = std::mem::take(&mut self.plan.leases.0);
        planned.proxied().next()?;
        let upstreams = planned.proxied().flat_map(|proxied| &proxied.upstreams);
        let endpoints = upstreams.flat_map(|upstream| upstream.endpoints.iter().flatten());
        let wanted: HashSet<Front> = endpoints.map(|endpoint| endpoint.front).collect();
        let (now, forwarding, network) = (self.context.now, self.context.forwarding, self.network);
        let own = forwarding.proxy.iter().flat_map(|legs| &legs.ways_back).map(|way| way.listen);
        let admitted = own
            .filter(|it| !it.is_loopback())
            .chain(network.gateways())
            .chain(forwarding.masquerades_as.clone());
        let mut balancer = Balancer {
            sources: Sources::only(admitted.map(Into::into)),
            ..Balancer::new(Owner::system(&format!("proxy/{}", self.cluster)))
        };

        leases.retain(|pod, lease| {
            let family = Family::of(pod.next_hop());
            let Some(address) = private_address(network, family, self.context.ours) else {
                return false;
            };
            let front = Front { address, port: Port::tcp(lease.port) };
            if !wanted.contains(&front) {
                if self.queries.proxy().connected.contains(&front) {
                    lease.unwanted_since = None;
                }
                let end = *lease.unwanted_since.get_or_insert(now) + GRACE;
                if end <= now {
                    return false;
                }
                self.plan_again(end);
            }
            add_frontend(&mut balancer, front, *pod);
            true
        });
        self.plan.leases.0 = leases;
        (!balancer.frontends.is_empty()).then_some(balancer)
    }
}

fn add_frontend(balancer: &mut Balancer, front: Front, pod: Backend) {
    let address: IpAddr = front.address;
    if !balancer.addresses.contains(&address) {
        balancer.addresses.push(address);
    }
    let frontend = Frontend {
        target: Target::to([pod]),
        routing: Routing::TO_PODS,
        sources: balancer.sources.of_family(front.family()),
        ..Frontend::plain(&balancer.owner, [])
    };
    balancer.frontends.push((front, frontend));
}
