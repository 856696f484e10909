//! The private frontends, through which the proxy and the probes reach single pods.
//!
//! Only a forwarder's rules know the way to a pod. So each endpoint gets a port of a reserved
//! address, which admits only kindlb and leads to that endpoint alone.
//!
//! The same goes for an ExternalName's address, which is reached as a pod would reach it. A Gateway that
//! waits for a Secret keeps its last table, and that table's frontends.

use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::leases::Lease;
use super::planner::ProxyPlanner;
use crate::http::Upstream;
use crate::model::{
    Backend, Balancer, Family, Front, Frontend, Network, ObjectName, Owner, Port, Routing, Sources,
    Target, push_unique,
};
use crate::plan::address::private_address;
use crate::plan::inputs::{Forwarding, Phase};
use crate::plan::memo::{Job, Key};
use crate::plan::pod_health::Pod;
use crate::plan::pods::PodChoice;

const PORTS: RangeInclusive<u16> = 10_000..=60_000;
/// A frontend outlives its last use by this long, because requests may still go by an older table.
const GRACE: Duration = Duration::from_secs(10);

impl ProxyPlanner<'_> {
    /// Returns the address on which the private frontends sit.
    fn private_address(&mut self, family: Family) -> Option<IpAddr> {
        let is_free = |own| self.context.ours.why_no_backend(own, &mut self.reads).is_none();
        private_address(self.context.network, family, is_free)
    }

    /// Returns the private frontend that leads to a pod, or why there can be none.
    pub(super) fn lease(&mut self, pod: Backend, is_for_proxy: bool) -> Result<Front, String> {
        let (network, family) = (self.context.network, Family::of(pod.next_hop()));
        let address = (self.private_address(family))
            .ok_or_else(|| format!("the network {} has no free {family} address", network.name))?;
        let known = self.leases.get(&pod).copied();
        let port =
            known.map(|lease| lease.port).or_else(|| self.ports.take(PORTS)).ok_or_else(|| {
                format!("the proxy has more than the limit of {} endpoints", PORTS.len())
            })?;
        let is_for_proxy = is_for_proxy || known.is_some_and(|lease| lease.is_for_proxy);
        let lease = Lease { port, is_for_proxy, unused_since: None };
        if known != Some(lease) {
            self.leases.insert(pod, lease);
            self.reads.memo.schedule(Job::PrivateFrontends);
        }
        self.reads.depend_on(Key::Lease(port));
        Ok(Front { address, port: Port::tcp(port) })
    }

    /// Probes each pod to which the kernel forwards by itself. One without a frontend counts as working.
    pub fn probe_all(&mut self, choice: &PodChoice<'_>, service: &ObjectName) -> Vec<Pod> {
        let mut pods = choice.pods();
        for pod in &mut pods {
            if let Ok(front) = self.lease(pod.backend, false) {
                pod.probe(front, service, self.context, &mut self.reads);
            }
        }
        pods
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

        let mut leases = std::mem::take(self.leases);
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
                    self.ports.release(lease.port);
                    return false;
                };
                add_frontend(&mut balancer, front, *pod, &sources);
                balancer.without_slot.extend((!lease.is_for_proxy).then_some(front));
                true
            });
        }
        *self.leases = leases;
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
