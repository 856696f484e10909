//! The routes that lead to pods, and the marks that choose between them.
//!
//! Clusters share pod ranges, so only a mark can say which pod an address means. Unlike a mark for
//! passthrough, it must therefore name one node among all of a kernel's networks. The routes
//! themselves record which node has which mark, and a later process reads them back.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::flows::{self, StaleFlows};
use super::routing::Route;
use super::{Mark, Segment};
use crate::model::{Family, changes};

#[derive(Debug, Default)]
pub struct PodRoutes {
    by_node: BTreeMap<IpAddr, NodeRoutes>,
    /// The segments whose pods all have a route, by their interface.
    covered: BTreeMap<String, Segment>,
}

#[derive(Debug)]
struct NodeRoutes {
    mark: Mark,
    interface: String,
    /// `None` for routes that were read back from a kernel.
    cluster: Option<String>,
    /// A range stays for as long as its node, because a connection outlives its pod's time as a backend.
    ranges: BTreeSet<IpNet>,
}

impl NodeRoutes {
    fn new(mark: Mark, interface: &str, cluster: Option<String>) -> Self {
        Self { mark, interface: interface.to_owned(), cluster, ranges: BTreeSet::new() }
    }
}

/// One route covers a pod and its likely neighbours, so that most new pods need none. A default
/// route would not do: replies carry the mark too, and must find their client by the ordinary routes.
fn range_around(pod: IpAddr) -> IpNet {
    IpNet::new_assert(pod, Family::of(pod).either(24, 64)).trunc()
}

impl PodRoutes {
    pub fn adopt(routes: &BTreeSet<Route>) -> Self {
        let mut nodes = BTreeMap::new();
        for route in routes.iter().filter(|route| route.address().is_none()) {
            if let Route::Via { range, mark, node, interface } = route {
                let first = || NodeRoutes::new(*mark, interface, None);
                nodes.entry(*node).or_insert_with(first).ranges.insert(*range);
            }
        }
        Self { by_node: nodes, covered: BTreeMap::new() }
    }

    /// Covers every pod in `segments`, and writes the marks into their sites. It returns the flows
    /// through the nodes that have gone, which must go too before another node gets their mark.
    pub fn follow(&mut self, segments: &mut [Segment]) -> Vec<StaleFlows> {
        let mut routed: Vec<&mut Segment> =
            segments.iter_mut().filter(|segment| segment.routing().to_pods).collect();
        let mut free = Family::BOTH.map(|family| self.free_marks(family));

        let mut stale = Vec::new();
        self.by_node.retain(|node, routes| {
            let cluster = routed.iter().find_map(|segment| segment.site.nodes.get(node));
            // The engine gives a deleted node's address to the next container, of whichever cluster.
            let stays =
                cluster.is_some_and(|now| routes.cluster.get_or_insert_with(|| now.clone()) == now);
            if !stays {
                let there =
                    routed.iter().filter(|segment| segment.site.interface == routes.interface);
                stale.extend(
                    there.flat_map(|segment| flows::through_node(*node, routes.mark, segment)),
                );
            }
            stays
        });

        let mut covered = std::mem::take(&mut self.covered);
        for Segment { site, frontends } in routed.iter_mut().map(|segment| &mut **segment) {
            let before = covered.remove(&site.interface).filter(|old| old.site.nodes == site.nodes);
            let before = before.map(|old| old.frontends).unwrap_or_default();
            let segment = Segment { site: site.clone(), frontends: frontends.clone() };
            self.covered.insert(site.interface.clone(), segment);
            let changed = changes(&before, frontends).filter_map(|(_, _, new)| new);
            let backends = changed.flat_map(|frontend| frontend.backends());
            for (pod, node) in backends.filter_map(|backend| backend.behind_node()) {
                if !self.by_node.contains_key(&node)
                    && let Some(cluster) = site.nodes.get(&node)
                    && let Some(mark) = Mark::take(&mut free[Family::of(node).either(0, 1)], node)
                {
                    let routes = NodeRoutes::new(mark, &site.interface, Some(cluster.clone()));
                    self.by_node.insert(node, routes);
                }
                if let Some(routes) = self.by_node.get_mut(&node) {
                    routes.ranges.insert(range_around(pod));
                }
            }
            let here = self.by_node.iter().filter(|(node, _)| site.nodes.contains_key(node));
            site.pod_marks = here.map(|(node, routes)| (*node, routes.mark)).collect();
        }
        stale
    }

    fn free_marks(&self, family: Family) -> BTreeSet<Mark> {
        let mut free = Mark::for_nodes();
        for (_, routes) in self.by_node.iter().filter(|(node, _)| family.holds(**node)) {
            free.remove(&routes.mark);
        }
        free
    }

    pub fn routes(&self) -> Vec<Route> {
        let mut all = Vec::new();
        for (&node, NodeRoutes { mark, interface, ranges, .. }) in &self.by_node {
            all.push(Route::Policy { family: Family::of(node), mark: Some(*mark) });
            for &range in ranges {
                all.push(Route::Via { range, mark: *mark, node, interface: interface.clone() });
            }
        }
        all
    }
}
