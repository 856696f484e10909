//! Why a balancer does not get all that it asks for.

use derive_more::Display;

use super::text::{printable, shorten};

/// The reason of a Warning Event, or of the condition `kindlb.dev/Reachable` when it is false.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display)]
pub enum Reason {
    AllocationFailed,
    AddressMoved,
    InvalidAnnotation,
    UnsupportedAnnotation,
    InvalidSourceRanges,
    SourceRangesIncomplete,
    LimitExceeded,
    UnAvailableLoadBalancer,
    EndpointRefused,
    EndpointNotResolved,
    NoEndpoints,
    WaitingForNodes,
    WaitingForSlot,
    WaitingForStatus,
    NoAnswer,
    PodLeftOut,
    MachineLeftOut,
    NoAnswerOnNetwork,
    InvalidGateway,
    InvalidListener,
    RouteRefused,
    NotServed,
    ProxyFull,
    SyncLoadBalancerFailed,
    AccessFailed,
    HostPortUnavailable,
    ProtocolNotTunnelled,
    AnotherProvider,
    FieldsRemoved,
    NoWayBack,
    ServiceNameTaken,
    RuleConflict,
    InvalidBackend,
    InvalidCertificate,
    InvalidRule,
    IngressClosed,
    NameConflict,
    NameNotWritten,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    /// Tells whether it is a step of every start, or what the manifest asks for. Nobody is warned of those.
    pub fn is_expected(self) -> bool {
        matches!(
            self,
            Self::WaitingForNodes
                | Self::WaitingForSlot
                | Self::WaitingForStatus
                | Self::MachineLeftOut
        )
    }

    /// The message may quote anything: it is made safe to print, and to fit an Event's 1 KiB.
    pub fn because(self, message: impl AsRef<str>) -> Problem {
        Problem { reason: self, message: shorten(&printable(message.as_ref()), 900) }
    }
}
