//! The one state that each Service, Gateway, route and Ingress has.

use serde::{Deserialize, Serialize};

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumIter,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum State {
    /// Every port or rule that has a backend answers, from this machine and from the kind network.
    Ready,
    /// It answers, but not for every port, rule, pod or client.
    Degraded,
    /// It has an address, and does not answer.
    Failing,
    /// It has no address, or has not been observed yet.
    #[default]
    Pending,
}

impl State {
    pub fn answers(self) -> bool {
        matches!(self, Self::Ready | Self::Degraded)
    }
}
