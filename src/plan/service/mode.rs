//! The user's choice of how packets reach the pods, and everything that follows from it directly.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::model::{Backend, Frontend, IpMode};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
pub enum Mode {
    /// Through a node's NodePort and kube-proxy, as most clouds do
    #[default]
    // Daemons of every release report this mode under that name.
    #[serde(rename = "Dnat")]
    #[value(name = "nodeport")]
    NodePort,
    /// To a node with the address unchanged, as MetalLB does
    Passthrough,
    /// Straight to the pods, without kube-proxy: the fastest
    Pod,
}

impl Mode {
    /// Returns the word for it in `kindlb.dev/mode`, in `--mode` and in `kindlb status`.
    pub fn name(self) -> &'static str {
        match self {
            Self::NodePort => "nodeport",
            Self::Passthrough => "passthrough",
            Self::Pod => "pod",
        }
    }

    pub(super) fn ip_mode(self) -> IpMode {
        match self {
            Self::NodePort | Self::Pod => IpMode::Proxy,
            Self::Passthrough => IpMode::Vip,
        }
    }

    /// Returns the mode that a Service with this status was served in.
    pub(super) fn of_status(ip_mode: IpMode) -> Self {
        match ip_mode {
            IpMode::Proxy => Self::NodePort,
            IpMode::Vip => Self::Passthrough,
        }
    }

    /// Returns the mode that a frontend in a kernel was written for.
    pub(super) fn of_frontend(frontend: &Frontend) -> Self {
        match frontend.backends().last() {
            Some(Backend::Dnat(_)) => Self::NodePort,
            Some(Backend::Routed { .. }) => Self::Passthrough,
            Some(Backend::Pod { .. }) => Self::Pod,
            None if frontend.routing.to_pods => Self::Pod,
            None if frontend.routing.to_nodes => Self::Passthrough,
            None => Self::NodePort,
        }
    }

    /// Returns the mode that a Service gets if it asks for this one.
    pub(super) fn adapted(self, has_names: bool, has_node_ports: bool, is_relayed: bool) -> Self {
        match self {
            Self::Pod => Self::Pod,
            // kube-proxy would take the pods' connections to a VIP past the relay.
            _ if is_relayed && !has_names && !has_node_ports => Self::Pod,
            _ if is_relayed => Self::NodePort,
            // As a VIP the address would be rejected on every node, for having no endpoints.
            Self::NodePort | Self::Passthrough if has_names => Self::NodePort,
            Self::NodePort if has_node_ports => Self::NodePort,
            Self::NodePort | Self::Passthrough => Self::Passthrough,
        }
    }
}
