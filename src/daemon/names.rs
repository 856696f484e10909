//! Keeps the hosts file and the DNS server in sync with the plan.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::Interval;

use super::dns::Dns;
use super::local::{self, SystemResolver};
use super::options::options_of;
use crate::control::Peer;
use crate::error::describe;
use crate::handover::Handover;
use crate::model::{System, Zone};
use crate::names::{CHECK_INTERVAL, HostsFile};
use crate::plan::names::NameSettings;
use crate::task::ticks;

pub struct Names {
    pub settings: NameSettings,
    file: HostsFile,
    /// The latest plan's names or, before the first plan, those that an earlier process left.
    zone: watch::Sender<Arc<Zone>>,
    checks: Interval,
}

impl Names {
    pub fn open(settings: NameSettings) -> Result<Self> {
        let file = local::hosts_file();
        let zone = watch::Sender::new(Arc::new(file.open()?.into()));
        Ok(Self { settings, file, zone, checks: ticks(CHECK_INTERVAL) })
    }

    /// Returns `None` unless the settings ask for a server.
    pub async fn serve_dns(names: Option<&Self>, handover: &Handover) -> Result<Option<Dns>> {
        let Some(names) = names.filter(|names| names.settings.dns) else { return Ok(None) };
        let domains = names.settings.all_domains();
        Dns::start(names.zone.subscribe(), domains, handover.clone()).await.map(Some)
    }

    pub fn zone(&self) -> Arc<Zone> {
        self.zone.borrow().clone()
    }

    /// Takes out what any kindlb has put into the hosts file, or has told the resolver.
    pub async fn clear() -> Result<()> {
        let unrouted = SystemResolver::clear().await;
        local::hosts_file().clear().and(unrouted)
    }

    /// Takes out what an earlier kindlb has left, if neither these settings nor a running one need it.
    pub async fn clear_leftovers(settings: Option<&NameSettings>) {
        let is_in_use = async |is_needed: fn(&NameSettings) -> bool| {
            let needs = |peer: &Peer| {
                let options = options_of(&peer.identity);
                options.is_ok_and(|own| own.settings.names.as_ref().is_some_and(is_needed))
            };
            settings.is_some_and(is_needed) || local::daemons().await.iter().any(needs)
        };
        let mut outcome = Ok(());
        if local::hosts_file().has_block() && !is_in_use(|_| true).await {
            outcome = local::hosts_file().clear();
        }
        if SystemResolver::OUTLIVES_PROCESS && !is_in_use(|names| names.dns).await {
            outcome = outcome.and(SystemResolver::clear().await);
        }
        if let Err(error) = outcome {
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
            self.file.keep(&zone.hosts());
        }
    }

    /// Puts back what another program has removed, or a full disk has refused. It never returns.
    pub async fn repair(names: Option<&mut Self>) -> Infallible {
        let Some(names) = names else { return std::future::pending().await };
        loop {
            names.checks.tick().await;
            names.file.keep(&names.zone().hosts());
        }
    }
}
