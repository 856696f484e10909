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
    /// The message may quote anything: it is made safe to print, and to fit an Event's 1 KiB.
    pub fn because(self, message: impl AsRef<str>) -> Problem {
        Problem { reason: self, message: shorten(&printable(message.as_ref()), 900) }
    }
}
