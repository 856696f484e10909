//! Which port of the private address leads to which pod.

use std::collections::{BTreeMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Instant;

use crate::model::{Backend, Family, Front, Port};
use crate::plan::context::ClusterContext;
use crate::plan::memo::{Job, Key};
use crate::plan::pod_health::Pod;
use crate::plan::pods::PodChoice;
use crate::plan::reads::Reads;

pub(super) const PORTS: RangeInclusive<u16> = 10_000..=60_000;

/// Hands out the ports of all clusters in turn, so that none is reused soon.
#[derive(Clone, Default)]
pub struct PrivatePorts {
    last: u16,
    taken: HashSet<u16>,
}

impl PrivatePorts {
    /// Frees the ports of the clusters that have gone.
    pub fn keep_only<'a>(&mut self, leases: impl Iterator<Item = &'a Leases>) {
        self.taken = leases.flat_map(Leases::values).map(|lease| lease.port).collect();
    }

    pub(super) fn release(&mut self, port: u16) {
        self.taken.remove(&port);
    }

    pub(super) fn take(&mut self) -> Option<u16> {
        let later = (self.last + 1).max(*PORTS.start())..=*PORTS.end();
        self.last = later.chain(PORTS).find(|port| !self.taken.contains(port))?;
        self.taken.insert(self.last);
        Some(self.last)
    }
}

pub type Leases = BTreeMap<Backend, Lease>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    pub port: u16,
    /// The proxy sends to the pod, or has done so. Otherwise only probes use the frontend.
    pub is_for_proxy: bool,
    /// When no upstream had the pod any more, or the proxy last had a connection to it after that.
    pub unused_since: Option<Instant>,
}

/// Gives out one cluster's private frontends.
pub struct Lender<'a> {
    pub leases: &'a mut Leases,
    pub ports: &'a mut PrivatePorts,
}

impl Lender<'_> {
    /// Returns the private frontend that leads to a pod, or why there can be none.
    pub fn lease(
        &mut self,
        pod: Backend,
        is_for_proxy: bool,
        context: &ClusterContext<'_>,
        reads: &mut Reads<'_>,
    ) -> Result<Front, String> {
        let (network, family) = (context.network, Family::of(pod.next_hop()));
        let address = (context.ours.private_address(network, family, reads))
            .ok_or_else(|| format!("the network {} has no free {family} address", network.name))?;
        let known = self.leases.get(&pod).copied();
        let port =
            known.map(|lease| lease.port).or_else(|| self.ports.take()).ok_or_else(|| {
                format!("the proxy has more than the limit of {} endpoints", PORTS.len())
            })?;
        let is_for_proxy = is_for_proxy || known.is_some_and(|lease| lease.is_for_proxy);
        let lease = Lease { port, is_for_proxy, unused_since: None };
        if known != Some(lease) {
            self.leases.insert(pod, lease);
            reads.memo.schedule(Job::PrivateFrontends);
        }
        reads.depend_on(Key::Lease(port));
        Ok(Front { address, port: Port::tcp(port) })
    }

    /// Probes each pod to which the kernel forwards by itself. One without a frontend counts as working.
    pub fn probe_all(
        &mut self,
        choice: &PodChoice<'_>,
        context: &ClusterContext<'_>,
        reads: &mut Reads<'_>,
    ) -> Vec<Pod> {
        let mut pods = choice.pods();
        for pod in &mut pods {
            if let Ok(front) = self.lease(pod.backend, false, context, reads) {
                pod.probe(front, context, reads);
            }
        }
        pods
    }
}
