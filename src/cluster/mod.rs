//! One cluster's API server: watching objects of any kind, and writing statuses, Events and Nodes.

mod connect;
mod connection;
mod convert;
mod coredns;
mod corefile;
mod credentials;
mod data_sources;
mod events;
#[cfg(test)]
pub mod fake;
mod gateway;
mod ingress;
mod kinds;
mod kube_proxy;
mod kubeconfig;
mod nodes;
mod patch;
mod requests;
mod send;
mod store;
mod updates;
mod versions;
mod watch;
mod withdraw;
mod writer;

use std::time::Duration;

pub use self::connect::{connect, keep_alive};
pub use self::connection::{Connection, Connector, Permission, Reader};
pub use self::coredns::{ClusterDns, withdraw_from_coredns};
pub use self::credentials::connect_with_kubeconfig;
pub use self::gateway::follow_kinds as watch_gateway_api;
pub use self::kinds::{INGRESSES, SERVICES};
pub use self::kubeconfig::read_context;
pub use self::store::Store;
pub use self::versions::Versions;
pub use self::watch::{watch_ingresses, watch_services};
pub use self::withdraw::{withdraw, withdraw_gateways};

/// The deadline of every request that is not a watch.
const DEADLINE: Duration = Duration::from_secs(10);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
