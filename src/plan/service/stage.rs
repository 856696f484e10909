//! The state machine that decides whether a port takes new connections.
//!
//! A port that looks ready may not be, for two reasons, and its SYNs are held back meanwhile:
//!
//! - kube-proxy has not learnt of its first endpoint. A script that has waited for its pods connects
//!   just then, and the node would refuse it.
//! - Under passthrough, kube-proxy has not learnt of the address. A packet that comes earlier leaves
//!   a conntrack entry on the node, which we cannot delete, and which all later packets from that
//!   source port follow.
//!
//! ```text
//! NoEndpoint ──an endpoint is ready──> Warming ──the port answers, or 5 s──> Open
//!                                         │ passthrough has a node
//!                       a new port ──> Syncing ──kube-proxy's sync period──> Routed
//! ```
//!
//! Passthrough waits 1.5 s, and UDP and SCTP also wait for the Service's TCP ports to answer, for up to
//! 10 s more. Meanwhile the port's NodePort stands in if it already works, and a UDP flow may change pods when
//! that ends. Otherwise SYNs are dropped, and UDP and SCTP are refused. Only the daemon ends a hold, so one
//! that `--keep-on-exit` leaves behind lasts until the next start.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::port::{PortPlan, Warmup};
use super::readiness::Readiness;
use crate::model::{Backend, Front, Frontend, Reason, Routing, Target};

/// A pod that is ready and does not listen looks the same as a slow kube-proxy, and must get its refusal.
const LONGEST_WARMUP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    /// A TCP port refuses connections until it has an endpoint.
    NoEndpoint,
    Warming {
        until: Instant,
    },
    /// Connections go to the backends by DNAT, or are refused if there is none.
    #[default]
    Open,
    /// Passthrough waits for a node, or for kube-proxy. The NodePorts may stand in.
    Syncing,
    /// Packets are passed through. `is_proven` says that the address has answered through every node.
    Routed {
        is_proven: bool,
    },
}

/// Why a port has stopped being [`Stage::Routed`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    Endpoints,
    /// The nodes may be booting when they come back.
    Nodes,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortStage {
    pub stage: Stage,
    pub loss: Option<Loss>,
}

/// A port that is missing has the default stage.
pub type PortStages = BTreeMap<Front, PortStage>;

impl PortStage {
    pub const ROUTED: Self = Self { stage: Stage::Routed { is_proven: true }, loss: None };

    /// Returns the next stage, and holds the frontend back if it must wait. `stand_ins` finds the
    /// backends that could serve a passthrough port meanwhile.
    pub fn advance(
        self,
        port: &PortPlan<'_>,
        frontend: &mut Frontend,
        readiness: &mut Readiness,
        now: Instant,
        stand_ins: impl FnOnce() -> Vec<Backend>,
    ) -> Self {
        let mut is_silent = port.state.why_closed().is_some();
        let (stage, loss) = if !port.routing.to_nodes {
            (Stage::Open, None)
        } else if port.backends.is_empty() {
            let lacks_endpoints = readiness.is_because_of(Reason::NoEndpoints);
            let loss = if lacks_endpoints { Loss::Endpoints } else { Loss::Nodes };
            (Stage::Syncing, self.has_been_routed().then_some(loss))
        } else if self.is_routed() || readiness.kube_proxy_knows(port, now) {
            return Self { stage: Stage::Routed { is_proven: port.is_proven }, loss: None };
        } else {
            // kube-proxy gets a NodePort back no sooner than the address.
            let stand_ins = if self.has_been_routed() { Vec::new() } else { stand_ins() };
            if stand_ins.is_empty() {
                // This hold is the wait for kube-proxy, so no warm-up is added to it.
                is_silent = false;
                frontend.target.hold();
            } else {
                let to_pods =
                    stand_ins.iter().any(|backend| matches!(backend, Backend::Pod { .. }));
                frontend.routing = Routing { to_nodes: false, to_pods };
                frontend.target = Target::to(stand_ins);
            }
            (Stage::Syncing, self.loss)
        };
        let warming = self.warm_up(port, is_silent, frontend, readiness, now);
        Self { stage: warming.unwrap_or(stage), loss }
    }

    /// Returns the stage of a port that waits for its first endpoint, or for kube-proxy to serve that.
    fn warm_up(
        self,
        port: &PortPlan<'_>,
        is_silent: bool,
        frontend: &mut Frontend,
        readiness: &mut Readiness,
        now: Instant,
    ) -> Option<Stage> {
        let (node_ports, is_added) = match port.warmup.as_ref()? {
            Warmup::NoEndpoint => return Some(Stage::NoEndpoint),
            Warmup::Ready { node_ports, is_added } => (node_ports, *is_added),
        };
        let until = match self.stage {
            Stage::Warming { until } => until,
            before if before == Stage::NoEndpoint || is_added => now + LONGEST_WARMUP,
            _ => return None,
        };
        // `waits_for` sets a deadline, which a port that answers does not need.
        if !is_silent || !readiness.waits_for(until, now) {
            return None;
        }
        // Under the policy Local no node is chosen before kube-proxy's health check passes.
        if frontend.backends().is_empty() {
            frontend.target = Target::to(node_ports.clone());
        }
        frontend.target.hold();
        Some(Stage::Warming { until })
    }

    pub fn is_routed(self) -> bool {
        matches!(self.stage, Stage::Routed { .. })
    }

    fn has_been_routed(self) -> bool {
        self.is_routed() || self.loss.is_some()
    }

    /// A port that is new, or that has lacked endpoints, waits for kube-proxy's sync period instead.
    pub fn suspects_new_nodes(self) -> bool {
        self.is_routed() || self.loss == Some(Loss::Nodes)
    }

    /// Infers the stage of a frontend that was read back from a kernel, or has lost its nodes while
    /// its cluster could not be read. A kernel does not say whether a closed port was ever routed, or
    /// whether an open one was proven, so both are assumed.
    pub fn of_kept(frontend: &Frontend) -> Self {
        // The routing stays when a Service leaves passthrough, so the backends are checked too.
        let is_routed = |backend: &Backend| matches!(backend, Backend::Routed { .. });
        if !frontend.routing.to_nodes || !frontend.backends().iter().all(is_routed) {
            return Self::default();
        }
        // Format 1 records a hold as source ranges that admit nobody.
        if frontend.target.open_backends().is_empty() || frontend.sources.is_nobody() {
            return Self { stage: Stage::Syncing, loss: Some(Loss::Nodes) };
        }
        Self::ROUTED
    }
}
