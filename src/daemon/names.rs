//! Keeps the hosts file at what the plan says.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Result;
use tokio::time::Interval;

use crate::model::Hosts;
use crate::names::{CHECK_INTERVAL, HostsFile};
use crate::task::ticks;

pub struct Names {
    pub file: HostsFile,
    /// These are the latest plan's, and until the first one those that an earlier process has left.
    pub hosts: Arc<Hosts>,
    checks: Interval,
}

impl Names {
    pub fn open() -> Result<Self> {
        let file = HostsFile::of_this_machine();
        Ok(Self { hosts: Arc::new(file.open()?), file, checks: ticks(CHECK_INTERVAL) })
    }

    /// This waits for the disk, so that whoever sees an address in a status can use its name at once.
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
