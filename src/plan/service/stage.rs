//! The state machine that decides whether a port takes new connections.
//!
//! This is the last of three steps: [`port_health`](super::port_health) has judged each port, and
//! [`readiness`](super::readiness) the Service. [`hold`](super::hold) applies the stage to the frontend.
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

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::model::{Backend, Front, Frontend};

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

/// What has been found out about a port in this run.
pub struct Observed {
    /// This is `None` where a first endpoint is not waited for: for datagrams, which cannot wait, in
    /// pod mode, and while the Service's slices are on their way.
    pub endpoints: Option<Endpoints>,
    pub node_path: NodePath,
    /// Some backend accepts connections.
    pub answers: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Endpoints {
    None,
    Ready,
    /// The port was added to an address that is already published, so no status could wait for it.
    ReadyForAddedPort,
}

/// How the port's packets can reach a node.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodePath {
    Dnat,
    /// Passthrough has no node, for this reason.
    NoNode(Loss),
    /// Passthrough has nodes, whose kube-proxy may not know the address.
    Unsynced {
        has_stand_ins: bool,
    },
    Synced {
        is_proven: bool,
    },
}

impl PortStage {
    pub const ROUTED: Self = Self { stage: Stage::Routed { is_proven: true }, loss: None };

    pub fn next(self, observed: &Observed, now: Instant) -> Self {
        let (stage, loss, is_served) = match observed.node_path {
            NodePath::Synced { is_proven } => {
                return Self { stage: Stage::Routed { is_proven }, loss: None };
            }
            NodePath::Dnat => (Stage::Open, None, observed.answers),
            NodePath::NoNode(loss) => {
                (Stage::Syncing, self.has_been_routed().then_some(loss), false)
            }
            NodePath::Unsynced { has_stand_ins } => {
                (Stage::Syncing, self.loss, !has_stand_ins || observed.answers)
            }
        };
        let warming_until = match (observed.endpoints, self.stage) {
            (Some(Endpoints::None), _) => return Self { stage: Stage::NoEndpoint, loss },
            (Some(_), Stage::Warming { until }) => Some(until),
            (Some(_), Stage::NoEndpoint) | (Some(Endpoints::ReadyForAddedPort), _) => {
                Some(now + LONGEST_WARMUP)
            }
            (Some(Endpoints::Ready) | None, _) => None,
        };
        let warming_until = warming_until.filter(|until| !is_served && now < *until);
        Self { stage: warming_until.map_or(stage, |until| Stage::Warming { until }), loss }
    }

    pub fn is_routed(self) -> bool {
        matches!(self.stage, Stage::Routed { .. })
    }

    pub fn has_been_routed(self) -> bool {
        self.is_routed() || self.loss.is_some()
    }

    /// A port that is new, or that has lacked endpoints, waits for kube-proxy's sync period instead.
    pub fn suspects_new_nodes(self) -> bool {
        self.is_routed() || self.loss == Some(Loss::Nodes)
    }

    /// Infers the stage of a frontend that was read back from a kernel, or has lost its nodes while
    /// its cluster could not be read. A kernel does not say whether a closed port was ever routed,
    /// so that is assumed.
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
