//! Which conntrack entries a change makes stale.
//!
//! A steady UDP sender never lets its entry expire, so it would keep going to a backend that has
//! left, or keep being refused. TCP connections outlive their backend. But a SYN that came while
//! there were no rules leaves an entry, which takes every later SYN from that port past them.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};

use itertools::Itertools;

use super::delta::Delta;
use super::{Mark, Segment};
use crate::model::{Backend, Front, Frontend, OwnerKind, Protocol};

/// Always limited to one front, so nothing can flush the whole conntrack table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StaleFlows {
    pub front: Front,
    pub filter: FlowFilter,
}

impl StaleFlows {
    /// Tells whether these include the entries that a reply has started, the wrong way round, while
    /// no rule was there to drop it. A TCP client resets such a connection by itself.
    pub fn includes_reversed(&self) -> bool {
        self.filter == FlowFilter::All && self.front.port.protocol != Protocol::Tcp
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowFilter {
    All,
    /// The flow is neither translated nor marked, so no rule of ours has met it.
    Untouched,
    Backend(SocketAddr),
    Mark(Mark),
}

/// The fields that kindlb reads from a conntrack entry.
#[derive(Clone, Copy, Debug)]
pub struct Flow {
    pub front: Front,
    /// The source of the replies, which is the front itself unless the flow is translated.
    pub server: SocketAddr,
    pub mark: Mark,
}

impl Flow {
    pub fn is_untouched(&self) -> bool {
        self.server == self.front.socket() && self.mark == Mark(0)
    }
}

/// Tells quickly which of a table's many flows are stale.
pub struct StaleIndex(HashMap<Front, Vec<FlowFilter>>);

impl StaleIndex {
    pub fn new(flows: &[StaleFlows]) -> Self {
        Self(flows.iter().map(|stale| (stale.front, stale.filter)).into_group_map())
    }

    /// Returns the first of the stale flows that `flow` is among.
    pub fn find(&self, flow: &Flow) -> Option<StaleFlows> {
        let filter = self.0.get(&flow.front)?.iter().copied().find(|filter| match *filter {
            FlowFilter::All => true,
            FlowFilter::Untouched => flow.is_untouched(),
            FlowFilter::Backend(backend) => flow.server == backend,
            FlowFilter::Mark(mark) => flow.mark == mark,
        })?;
        Some(StaleFlows { front: flow.front, filter })
    }
}

/// Returns the flows that may have met no rules, or damaged ones.
pub fn bypassing(front: Front) -> StaleFlows {
    let is_tcp = front.port.protocol == Protocol::Tcp;
    StaleFlows { front, filter: if is_tcp { FlowFilter::Untouched } else { FlowFilter::All } }
}

/// Tells whether `flows` went past a private frontend. There are none while the rules are intact,
/// because the proxy learns of such a frontend only once the kernel has it.
pub fn bypasses_private(flows: &StaleFlows, segments: &[Segment]) -> bool {
    let frontend = segments.iter().find_map(|segment| segment.frontends.get(&flows.front));
    flows.filter == FlowFilter::Untouched
        && frontend.is_some_and(|frontend| {
            frontend.owner.kind == OwnerKind::System && frontend.routing.to_pods
        })
}

pub fn stale(
    front: Front,
    old: Option<&Frontend>,
    new: Option<(&Segment, &Frontend)>,
) -> Vec<StaleFlows> {
    let all = vec![StaleFlows { front, filter: FlowFilter::All }];
    // Without its mark, a flow to a pod would follow any route to that address, even into another cluster.
    if let Some(old) = old.filter(|old| old.routing.to_pods)
        && !new.is_some_and(|(_, new)| new.routing.to_pods && new.owner == old.owner)
    {
        return all;
    }
    let is_tcp = front.port.protocol == Protocol::Tcp;
    let was_serving = old.filter(|old| !old.target.open_backends().is_empty());
    match (was_serving, new) {
        // A search takes long in a full table, so it waits until there is a backend to get through to.
        (None, Some((_, new))) if new.backends().is_empty() => Vec::new(),
        (None, None) if is_tcp => Vec::new(),
        (None, _) => vec![bypassing(front)],
        (Some(_), _) if front.port.protocol != Protocol::Udp => Vec::new(),
        (Some(old), Some((segment, new))) if old.sources == new.sources => {
            let marks = segment.site.marks();
            let flows_of = |backend: &Backend| match backend {
                Backend::Dnat(address) | Backend::Pod { address, .. } => {
                    FlowFilter::Backend(*address)
                }
                Backend::Routed { node } => {
                    marks.get(node).map_or(FlowFilter::All, |mark| FlowFilter::Mark(*mark))
                }
            };
            let has_gone =
                |backend: &&Backend| new.target.open_backends().binary_search(backend).is_err();
            let gone = old.target.open_backends().iter().filter(has_gone);
            gone.map(|backend| StaleFlows { front, filter: flows_of(backend) }).collect()
        }
        (Some(_), _) => all,
    }
}

/// Returns the flows to the pods of one node. A mark names a node only within its family and segment.
pub fn through_node(node: IpAddr, mark: Mark, segment: &Segment) -> Vec<StaleFlows> {
    let fronts = segment
        .frontends
        .iter()
        .filter(|(front, frontend)| frontend.routing.to_pods && front.family().holds(node));
    fronts.map(|(front, _)| StaleFlows { front: *front, filter: FlowFilter::Mark(mark) }).collect()
}

/// Which pod each front has last had at each address. A pod that is ready again keeps its
/// connections, so only this tells it from a successor.
#[derive(Default)]
pub struct LastPods(HashMap<Front, HashMap<SocketAddr, u64>>);

impl LastPods {
    /// Returns the flows of the pods whose address another pod has now. They must be
    /// deleted before the rules change, or the new pod's first connections would go with them.
    pub fn follow(&mut self, delta: &Delta) -> Vec<StaleFlows> {
        let frontends = delta.new.iter().flat_map(|segment| segment.frontends.iter());
        let to_pods: HashMap<&Front, &Frontend> =
            frontends.filter(|(_, frontend)| frontend.routing.to_pods).collect();
        match &delta.fronts {
            Some(changed) => {
                for front in changed.iter().filter(|front| !to_pods.contains_key(front)) {
                    self.0.remove(front);
                }
            }
            None => self.0.retain(|front, _| to_pods.contains_key(front)),
        }
        let mut stale = Vec::new();
        for (&front, frontend) in to_pods {
            let pods = self.0.entry(front).or_default();
            for backend in frontend.backends() {
                if let Backend::Pod { address, id, .. } = *backend
                    && pods.insert(address, id).is_some_and(|last| last != id)
                {
                    stale.push(StaleFlows { front, filter: FlowFilter::Backend(address) });
                }
            }
        }
        stale
    }
}
