//! The proxy's own network namespace on a kind bridge, where pods and containers reach it.
//!
//! A connection to this machine passes the firewall's `input` chain, which ufw closes and our rules cannot
//! override. A connection to this namespace is forwarded instead, like one to a node. Forwarding costs a
//! seventh of the proxy's throughput, so clients come here only while `input` is closed. The namespace
//! ends with the process and needs no cleanup.
//!
//! The proxy listens there on the same ports as on the gateway address. This machine's own clients always
//! stay on loopback.

mod firewall;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod native;

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result};

use self::native::Namespace;
use super::{ReachabilityWatch, inner_listener};
use crate::error::{WarnOnce, failure};
use crate::handover::Handover;
use crate::model::Family;
use crate::task::{Task, Wake};

/// Where a namespace joins a bridge. Each address comes with the gateway through which it replies.
#[derive(PartialEq, Eq)]
pub struct Attachment {
    pub bridge: String,
    pub addresses: Vec<(IpAddr, IpAddr)>,
}

/// The open namespaces, by bridge name.
#[derive(Default)]
pub struct ProxyNamespaces {
    open: BTreeMap<String, Open>,
    warning: WarnOnce,
}

struct Open {
    attachment: Attachment,
    namespace: Arc<Namespace>,
    /// The sockets that are tried through the firewall, and whether they answer.
    firewall: Option<(Vec<SocketAddr>, ReachabilityWatch)>,
    /// For each of the proxy's host sockets, the listener on the same port in the namespace.
    listeners: BTreeMap<SocketAddr, Task>,
}

impl ProxyNamespaces {
    /// Each attachment comes with the proxy's sockets on its bridge. Returns the bridges whose clients
    /// must be sent to the namespace, and signals `wake` when that set changes.
    pub async fn apply(
        &mut self,
        wanted: Vec<(Attachment, BTreeSet<SocketAddr>)>,
        handover: &Handover,
        wake: &Wake,
    ) -> BTreeSet<String> {
        let (mut before, mut outcome) = (std::mem::take(&mut self.open), Ok(()));
        let mut firewalled = BTreeSet::new();
        for (attachment, sockets) in wanted {
            let bridge = attachment.bridge.clone();
            match serve(before.remove(&bridge), attachment, &sockets, handover, wake).await {
                Ok(open) => {
                    if open.firewall.as_ref().is_some_and(|(_, watch)| !watch.is_reachable()) {
                        firewalled.insert(bridge.clone());
                    }
                    self.open.insert(bridge, open);
                }
                Err(error) => outcome = Err(no_namespace(&bridge, &error)),
            }
        }
        for open in before.into_values() {
            open.namespace.detach().await;
        }
        self.warning.track(outcome);
        firewalled
    }
}

fn no_namespace(bridge: &str, error: &anyhow::Error) -> anyhow::Error {
    failure(
        format!("pods reach the proxy through this machine's firewall, because {error:#}"),
        format!("if they time out, let that admit {bridge}, as `ufw allow in on {bridge}` does"),
    )
}

async fn serve(
    earlier: Option<Open>,
    attachment: Attachment,
    sockets: &BTreeSet<SocketAddr>,
    handover: &Handover,
    wake: &Wake,
) -> Result<Open> {
    let mut open = match earlier {
        Some(open) if open.attachment == attachment && open.namespace.is_attached().await => open,
        _ => {
            let namespace = Namespace::attach(&attachment.bridge, &attachment.addresses).await;
            let namespace =
                Arc::new(namespace.context("kindlb cannot give it a network namespace")?);
            Open { attachment, namespace, firewall: None, listeners: BTreeMap::new() }
        }
    };
    open.listeners.retain(|socket, _| sockets.contains(socket));
    for &socket in sockets {
        if !open.listeners.contains_key(&socket) {
            let any = SocketAddr::new(Family::of(socket.ip()).unspecified(), socket.port());
            let task = inner_listener::start(open.namespace.file(), any, socket, handover);
            open.listeners.insert(socket, task.context("it cannot listen")?);
        }
    }
    let first_of =
        |family: Family| sockets.iter().find(|socket| family.holds(socket.ip())).copied();
    let samples: Vec<_> = Family::BOTH.into_iter().filter_map(first_of).collect();
    if open.firewall.as_ref().is_none_or(|(watched, _)| *watched != samples) {
        let watch = firewall::watch(open.namespace.clone(), samples.clone(), wake.clone()).await;
        open.firewall = Some((samples, watch));
    }
    Ok(open)
}
