//! Keeps the hosts file in sync with the plan.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use tokio::time::Interval;

use super::local;
use super::options::options_of;
use crate::control::Peer;
use crate::error::describe;
use crate::model::{Hosts, System};
use crate::names::{CHECK_INTERVAL, HostsFile};
use crate::task::ticks;

pub struct Names {
    pub file: HostsFile,
    /// The latest plan's hosts or, before the first plan, the hosts that an earlier process left.
    pub hosts: Arc<Hosts>,
    checks: Interval,
}

impl Names {
    pub fn open() -> Result<Self> {
        let file = local::hosts_file();
        Ok(Self { hosts: Arc::new(file.open()?), file, checks: ticks(CHECK_INTERVAL) })
    }

    /// Takes out the names that a crashed kindlb has left, unless a running one keeps the block.
    pub async fn clear_leftovers() {
        let has_names = |peer: &Peer| {
            options_of(&peer.identity).is_ok_and(|options| options.settings.names.is_some())
        };
        let file = local::hosts_file();
        if file.has_block()
            && !local::daemons().await.iter().any(has_names)
            && let Err(error) = file.clear()
        {
            tracing::warn!(
                "the names of an earlier kindlb stay: {}; use {}",
                describe(&error),
                System::THIS.privileged("kindlb cleanup")
            );
        }
    }

    /// Writes synchronously, so that whoever sees an address in a status can use its name at once.
    pub fn follow(&mut self, hosts: &Arc<Hosts>) {
        if self.hosts != *hosts {
            self.hosts = hosts.clone();
            self.file.keep(hosts);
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
