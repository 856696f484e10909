//! Keeps the link to a rootless engine's forwarder container, where this process may make one.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Result, bail};

use super::context::{NetworkContext, takes_link};
use crate::access::alias;
use crate::access::link::{Link, link_name};
use crate::daemon::local;
use crate::error::{WarnOnce, describe, explain};
use crate::forward::Segment;
use crate::forward::container::Shell;
use crate::model::{Access, Subnet, is_on_link};
use crate::plan::address::probe_address;

#[derive(Default)]
pub struct LinkKeeper {
    link: Option<Link>,
    /// Whether this container has been tried. After a failure, the next audit tries again.
    has_tried: bool,
    /// The addresses that lie in a network of this machine, and so get no route.
    pub clashes: BTreeMap<IpAddr, String>,
    warning: WarnOnce,
}

impl LinkKeeper {
    pub fn is_linked(&self) -> bool {
        self.link.is_some()
    }

    /// Call it once the container has the segment's rules, which guard the link.
    pub async fn apply(&mut self, context: &NetworkContext, shell: &Shell, segment: &Segment) {
        if !takes_link(&context.engine().info) || !local::may_make_aliases() {
            return;
        }
        if let Some(link) = &self.link
            && !link.is_up().await
        {
            (self.link, self.has_tried) = (None, false);
        }
        if self.link.is_none() && std::mem::replace(&mut self.has_tried, true) {
            return;
        }
        if matches!(context.options().access, None | Some(Access::Direct)) {
            let Err(error) = self.keep(context, shell, segment).await else {
                self.warning.clear();
                return;
            };
            let (name, cause) = (&context.network.name, describe(&error));
            self.warning.raise(format!("network {name}: cannot link this machine to it: {cause}"));
        }
        (self.link, self.clashes) = Default::default();
        if let Err(error) = local::remove_links(&link_name(&context.network.id)).await {
            tracing::warn!("{}", describe(&error));
        }
    }

    async fn keep(
        &mut self,
        context: &NetworkContext,
        shell: &Shell,
        segment: &Segment,
    ) -> Result<()> {
        let mut addresses = segment.addresses();
        self.clashes = self.find_clashes(&addresses)?;
        addresses.retain(|address| !self.clashes.contains_key(address));
        // No probe would find such a link, so it would only stand beside the tunnels.
        if let Some(cause) = probe_address(&context.network).and_then(|at| self.clashes.get(&at)) {
            bail!("{cause}");
        }
        let link = match &mut self.link {
            Some(link) => link,
            None => {
                let families = Vec::from_iter(context.network.subnets.iter().map(Subnet::family));
                let (name, target) =
                    (link_name(&context.network.id), shell.network_namespace().await?);
                self.link.insert(Link::open(&name, target, &families).await?)
            }
        };
        let sockets = segment.frontends.proxy_sockets().filter(|socket| is_on_link(socket.ip()));
        link.listen(&sockets.collect(), &context.environment.handover)?;
        link.route(&addresses).await
    }

    /// An address that is routed already stays so.
    fn find_clashes(&self, addresses: &BTreeSet<IpAddr>) -> Result<BTreeMap<IpAddr, String>> {
        let is_routed =
            |address| self.link.as_ref().is_some_and(|link| link.routes().contains(address));
        let new = Vec::from_iter(addresses.iter().filter(|address| !is_routed(*address)));
        let mut local = if new.is_empty() { Vec::new() } else { local::addresses()? };
        // The aliases of tunnels go once the link works.
        local.retain(|own| own.interface != "lo");
        let clash = |address: &IpAddr| {
            Some((*address, explain(&alias::check_free(*address, &local, &[]).err()?)))
        };
        Ok(new.into_iter().filter_map(clash).collect())
    }

    /// The next [`apply`](Self::apply) repairs whatever this finds.
    pub async fn audit(&mut self) -> Result<()> {
        self.has_tried = self.link.is_some();
        let Some(link) = &mut self.link else { return Ok(()) };
        link.read_routes().await
    }
}
