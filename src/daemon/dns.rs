//! Runs the DNS server, and keeps this machine's resolver asking it for the wildcards.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::local::SystemResolver;
use crate::dns::Server;
use crate::error::{WarnOnce, describe};
use crate::handover::Handover;
use crate::model::text::join_first;
use crate::model::{HostName, Zone, ZoneEntry};
use crate::task::{Backoff, Shared};

/// The resolver may restart, or a VPN may set it up anew.
const CHECK_INTERVAL: Duration = Duration::from_secs(10);
/// systemd-resolved takes no more for one interface.
const MOST_WILDCARDS: usize = 256;

pub struct Dns {
    pub server: Server,
    warning: Shared<WarnOnce>,
    stop: DropGuard,
    task: TaskTracker,
}

impl Dns {
    pub async fn start(
        zone: watch::Receiver<Arc<Zone>>,
        domains: Vec<String>,
        handover: Handover,
    ) -> Result<Self> {
        let server = Server::start(zone.clone(), domains, handover).await?;
        let (warning, stop, task) =
            (Shared::default(), CancellationToken::new(), TaskTracker::new());
        task.spawn(keep_routed(zone, server.address, warning.clone(), stop.clone()));
        Ok(Self { server, warning, stop: stop.drop_guard(), task })
    }

    /// Says which wildcards this machine does not resolve, if any.
    pub fn warning(&self) -> Option<String> {
        self.warning.lock().text().map(str::to_owned)
    }

    /// Lets a change to the resolver end, so that none comes after the removal.
    pub async fn stop(&self) {
        self.stop.token().cancel();
        self.task.close();
        self.task.wait().await;
    }
}

async fn keep_routed(
    mut zone: watch::Receiver<Arc<Zone>>,
    server: SocketAddr,
    warning: Shared<WarnOnce>,
    stop: CancellationToken,
) {
    // What a crashed kindlb has left may name another port.
    SystemResolver::clear().await.ok();
    let (mut resolver, mut routed) = (SystemResolver::default(), BTreeSet::new());
    // The wildcard that came last is the one most likely to be missing.
    let mut newest = None;
    // A resolver needs a moment to take a change in, so the first failures are only retried.
    let mut retries = Backoff::new(Duration::from_millis(100), CHECK_INTERVAL);
    loop {
        let all: BTreeSet<_> = zone.borrow_and_update().wildcard_parents().cloned().collect();
        let wanted: BTreeSet<_> = all.iter().take(MOST_WILDCARDS).cloned().collect();
        let still_wanted = newest.take().filter(|parent| wanted.contains(parent));
        let added = wanted.difference(&routed).next().cloned();
        newest = added.or(still_wanted).or(wanted.first().cloned());
        let mut outcome = Ok(());
        if wanted != routed || retries.failures() > 0 {
            outcome = resolver.route(&wanted, server).await;
            routed = wanted;
        }
        // A user may have pointed another resolver at the server, so only a look-up can tell.
        let check = async {
            let Some(parent) = &newest else { return true };
            let name = format!("kindlb-check.{parent}");
            let found = resolver.look_up(&name).await;
            // A public wildcard may answer too.
            let is_ours =
                |entry: &ZoneEntry| entry.for_machine.iter().any(|own| found.contains(own));
            zone.borrow().find(&name).is_some_and(is_ours)
        };
        let Some(works) = stop.run_until_cancelled(check).await else { return };
        let pause = if works {
            retries.reset();
            match all.len() - routed.len() {
                0 => drop(warning.lock().clear()),
                _ => warning.lock().raise(format!(
                    "it does not resolve {}, which are beyond the limit of {MOST_WILDCARDS} wildcards",
                    wildcards(all.difference(&routed))
                )),
            }
            CHECK_INTERVAL
        } else {
            if outcome.is_err() || retries.failures() > 3 {
                warning.lock().raise(not_resolved(&all, outcome, server));
            }
            retries.fail()
        };
        let change = timeout(pause, zone.wait_for(|new| new.wildcard_parents().ne(&all)));
        if !matches!(stop.run_until_cancelled(change).await, Some(Ok(Ok(_)) | Err(_))) {
            return;
        }
    }
}

fn not_resolved(parents: &BTreeSet<HostName>, routing: Result<()>, server: SocketAddr) -> String {
    let cause = match routing {
        Err(error) => format!("because {}", describe(&error)),
        Ok(()) => "although the system's resolver has been told of them".to_owned(),
    };
    format!(
        "programs here do not resolve {}, {cause}; exact names work, and for wildcards have this \
         machine's resolver ask {server}",
        wildcards(parents.iter())
    )
}

fn wildcards<'a>(parents: impl Iterator<Item = &'a HostName>) -> String {
    join_first(2, parents.map(|parent| format!("*.{parent}")), ", ")
}
