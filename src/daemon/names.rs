//! Keeps the hosts file and the DNS server in sync with the plan.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::Interval;

use super::dns::Dns;
use super::local;
use super::options::options_of;
use crate::control::Peer;
use crate::error::describe;
use crate::handover::Handover;
use crate::model::{Hosts, System, Zone};
use crate::names::{CHECK_INTERVAL, HostsFile};
use crate::plan::names::NameSettings;
use crate::task::ticks;

pub struct Names {
    file: HostsFile,
    /// The latest plan's names or, before the first plan, those that an earlier process left.
    zone: watch::Sender<Arc<Zone>>,
    /// The part of them that is in the file.
    hosts: Hosts,
    checks: Interval,
}

impl Names {
    pub fn open() -> Result<Self> {
        let file = local::hosts_file();
        let hosts = file.open()?;
        let zone = watch::Sender::new(Arc::new(hosts.clone().into()));
        Ok(Self { file, zone, hosts, checks: ticks(CHECK_INTERVAL) })
    }

    /// Returns `None` unless the settings ask for a server.
    pub async fn serve_dns(
        &self,
        settings: &NameSettings,
        handover: &Handover,
    ) -> Result<Option<Dns>> {
        if !settings.dns {
            return Ok(None);
        }
        Dns::start(self.zone.subscribe(), settings.all_domains(), handover.clone()).await.map(Some)
    }

    pub fn zone(&self) -> Arc<Zone> {
        self.zone.borrow().clone()
    }

    /// Takes out what any kindlb has put into the hosts file, or has told the resolver.
    pub async fn clear() -> Result<()> {
        let unrouted = local::SystemResolver::clear().await;
        local::hosts_file().clear().and(unrouted)
    }

    /// Takes out the names that a crashed kindlb has left, unless a running one keeps the block.
    pub async fn clear_leftovers() {
        let has_names = |peer: &Peer| {
            options_of(&peer.identity).is_ok_and(|options| options.settings.names.is_some())
        };
        if local::hosts_file().has_block()
            && !local::daemons().await.iter().any(has_names)
            && let Err(error) = Self::clear().await
        {
            tracing::warn!(
                "the names of an earlier kindlb stay: {}; use {}",
                describe(&error),
                System::THIS.privileged("kindlb cleanup")
            );
        }
    }

    /// Writes synchronously, so that whoever sees an address in a status can use its name at once.
    pub fn follow(&mut self, zone: &Arc<Zone>) {
        if self.zone() != *zone {
            self.zone.send_replace(zone.clone());
            self.hosts = zone.hosts();
            self.file.keep(&self.hosts);
        }
    }

    /// Puts back what another program has removed, or a full disk has refused. It never returns.
    pub async fn repair(names: Option<&mut Self>) -> Infallible {
        let Some(names) = names else { return std::future::pending().await };
        loop {
            names.checks.tick().await;
            names.file.keep(&names.hosts);
        }
    }
}
