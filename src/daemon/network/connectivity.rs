//! Finds how a forwarder container and the proxy reach each other.

use crate::forward::container::Shell;
use crate::model::{Access, Family, ListenAddress, Network, ProxyConnectivity};
use crate::os;
use crate::task::{Job, Wake};

/// A name can take seconds to fail, so the search runs in the background and holds up no Service.
#[derive(Default)]
pub struct ConnectivitySearch {
    found: Option<ProxyConnectivity>,
    search: Option<Job<ProxyConnectivity>>,
    is_due_again: bool,
}

impl ConnectivitySearch {
    pub fn found(&self) -> Option<&ProxyConnectivity> {
        self.found.as_ref()
    }

    /// A name that did not resolve may do so by now.
    pub fn retry(&mut self) {
        self.is_due_again = self
            .found
            .as_ref()
            .is_some_and(|connectivity| connectivity.listen_addresses.is_empty());
    }

    /// `wake` is told whenever there is something new.
    pub fn advance(&mut self, shell: &Shell, network: &Network, access: Access, wake: &Wake) {
        if let Some(connectivity) = self.search.as_mut().and_then(Job::take) {
            (self.found, self.search) = (Some(connectivity), None);
            wake.now();
        } else if self.search.is_none() && (self.found.is_none() || self.is_due_again) {
            self.is_due_again = false;
            self.search = Some(Job::start(wake, find(shell.clone(), network.clone(), access)));
        }
    }
}

/// The proxy listens only on the network itself, or on loopback for the runtime to relay to, and so never on the LAN.
async fn find(shell: Shell, network: Network, access: Access) -> ProxyConnectivity {
    let subnets = network.subnets.iter();
    let mut connectivity = ProxyConnectivity::on_link(subnets.filter_map(|subnet| {
        os::source_towards(subnet.gateway).filter(|own| subnet.contains(*own))
    }));
    connectivity.is_direct = access == Access::Direct;
    if connectivity.listen_addresses.is_empty() {
        connectivity.uses_slots = !connectivity.is_direct;
        let targets = shell.host_addresses().await.unwrap_or_default().into_iter();
        connectivity.listen_addresses = targets
            .map(|target| ListenAddress { target, listen: Family::of(target).loopback() })
            .collect();
    }
    connectivity
}
