//! Attributes a forwarder's counters and open flows to frontends and backends.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::flows::Flow;
use super::{Mark, Name};
use crate::model::{Backend, BackendTraffic, Front, Frontend, Traffic};

/// How many connections of each front are open, by the server that answers and by their mark.
#[derive(Debug, Default)]
pub struct OpenFlows(HashMap<Front, HashMap<(SocketAddr, Mark), u64>>);

impl FromIterator<(Flow, u64)> for OpenFlows {
    fn from_iter<I: IntoIterator<Item = (Flow, u64)>>(counts: I) -> Self {
        let mut open = Self::default();
        for (flow @ Flow { front, server, mark }, count) in counts {
            if !flow.is_untouched() && ![Mark::REFUSED, Mark::DENIED].contains(&mark) {
                *open.0.entry(front).or_default().entry((server, mark)).or_default() += count;
            }
        }
        open
    }
}

impl OpenFlows {
    fn count(&self, front: &Front, picks: impl Fn(SocketAddr, Mark) -> bool) -> u64 {
        let flows = self.0.get(front).into_iter().flatten();
        flows.filter(|((server, mark), _)| picks(*server, *mark)).map(|(_, count)| count).sum()
    }
}

#[derive(Clone, Debug, Default)]
pub struct Counts {
    pub counters: Arc<BTreeMap<Name, u64>>,
    pub open: Arc<OpenFlows>,
}

impl Counts {
    /// `marks` has each node's passthrough mark, which is all that tells routed backends apart.
    pub fn of(
        &self,
        front: &Front,
        frontend: &Frontend,
        marks: &BTreeMap<IpAddr, Mark>,
    ) -> Traffic {
        let name = Name::of_frontend(&frontend.owner, front);
        let counted = |name: &Name| self.counters.get(name).copied().unwrap_or(0);
        let of_backend = |(backend, counter): (&Backend, Name)| BackendTraffic {
            connections: counted(&counter),
            open: self.open.count(front, |server, mark| match backend {
                Backend::Dnat(address) | Backend::Pod { address, .. } => server == *address,
                Backend::Routed { node } => {
                    server == front.socket() && marks.get(node) == Some(&mark)
                }
            }),
        };
        let backends = frontend.backends();
        Traffic {
            admitted: counted(&name),
            served: counted(&name.served()),
            refused: counted(&name.refused()),
            denied: counted(&name.denied()),
            open: self.open.count(front, |_, _| true),
            backends: backends.iter().zip(name.of_backends(backends)).map(of_backend).collect(),
        }
    }
}
