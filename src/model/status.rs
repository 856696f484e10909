//! The fields that kindlb owns on a Service or an Ingress.

use std::net::IpAddr;

use serde::Serialize;

use super::{Port, Problem, Reason};

pub const ASSIGNED_IPS: &str = "kindlb.dev/assigned-ips";
pub const PORTMAPS: &str = "kindlb.dev/portmaps";
pub const CONDITION: &str = "kindlb.dev/Reachable";
/// The message of the condition when there is nothing more to say.
pub const ANSWERS: &str = "the address answers";
/// The API server records this name beside each field that kindlb writes.
pub const FIELD_MANAGER: &str = "kindlb";

/// Every field of a Service that is ours, as it is or as it should be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Published {
    pub ingress: Vec<StatusAddress>,
    pub finalizer: bool,
    pub assigned: Option<String>,
    pub portmaps: Option<String>,
    pub condition: Option<Condition>,
}

impl Published {
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        self.ingress.iter().filter_map(|ingress| ingress.address)
    }

    /// Returns `None` if there is no address, or the API server is too old to keep the field.
    pub fn ip_mode(&self) -> Option<IpMode> {
        self.ingress.first()?.ip_mode
    }

    pub fn is_reachable(&self) -> bool {
        self.condition.as_ref().is_some_and(|condition| condition.reachable)
    }

    /// Returns the condition if it is false.
    pub fn false_condition(&self) -> Option<&Condition> {
        self.condition.as_ref().filter(|condition| !condition.reachable)
    }

    /// Tells whether kindlb has backed off because another provider writes the status too.
    pub fn is_contested(&self) -> bool {
        self.false_condition()
            .is_some_and(|found| found.reason == Reason::AnotherProvider.to_string())
    }
}

/// One entry of `status.loadBalancer.ingress`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StatusAddress {
    /// This is `None` for another provider's host name.
    pub address: Option<IpAddr>,
    /// This is `None` where the API server is too old to keep the field.
    pub ip_mode: Option<IpMode>,
    pub ports: Vec<Port>,
}

impl StatusAddress {
    /// Reads an entry of an Ingress or a Gateway, which has only an address.
    pub fn read(address: &str) -> Self {
        Self { address: address.parse().ok(), ..Self::default() }
    }
}

/// What a status tells kube-proxy about an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub enum IpMode {
    /// Packets arrive with another destination, so kube-proxy ignores the address.
    Proxy,
    /// Packets arrive addressed to it, so kube-proxy must learn it first.
    #[serde(rename = "VIP")]
    Vip,
}

/// The condition `kindlb.dev/Reachable`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Condition {
    pub reachable: bool,
    pub reason: String,
    pub message: String,
}

impl Condition {
    pub fn reachable(message: String) -> Self {
        Self { reachable: true, reason: "Reachable".to_owned(), message }
    }
}

impl From<&Problem> for Condition {
    fn from(problem: &Problem) -> Self {
        Self {
            reachable: false,
            reason: problem.reason.to_string(),
            message: problem.message.clone(),
        }
    }
}
