//! The kinds of probe, and their timeout.

use std::time::Duration;

/// Two of these and one interval make the 5 s in which a silent node must be left.
pub(super) const TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Connect,
    Healthz,
}
