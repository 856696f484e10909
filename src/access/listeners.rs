//! Reconciles this machine's aliases and relays with the plan.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};

use anyhow::anyhow;

use super::alias::Aliases;
use crate::error::explain;
use crate::handover::Handover;
use crate::model::{Front, ListenerKind, ListenerSpec, Owner, Problem, Reason, System};
use crate::stream::{Budget, Limit, Relay, UDP_SESSIONS_PER_PORT, Workers};
use crate::task::Wake;

const ALIASES_TAKEN: &str =
    "another kindlb owns this machine's aliases; they are taken over when it ends";

pub struct Listeners {
    /// `None` if this process lacks the privilege, or another kindlb owns the aliases.
    aliases: Option<Aliases>,
    /// Whether nftables can redirect an alias's port. If so, the relay binds any free port, and conflicts
    /// neither with a listener on 0.0.0.0 nor with Windows in WSL2's mirrored mode.
    can_redirect: bool,
    open: BTreeMap<Front, Open>,
    pub budget: Budget,
    workers: Workers,
    /// Passes accepted connections to the proxy.
    pub handover: Handover,
}

struct Open {
    owner: Owner,
    kind: ListenerKind,
    /// `None` for a tunnel that leads nowhere, and so refuses connections.
    relay: Option<Relay>,
}

impl Listeners {
    pub fn new(wake: Wake) -> Self {
        Self {
            aliases: None,
            can_redirect: false,
            open: BTreeMap::new(),
            budget: Budget::for_this_process(wake),
            workers: Workers::named("relay"),
            handover: Handover::default(),
        }
    }

    /// Takes the aliases, once no other kindlb has them.
    pub fn take_over(&mut self, aliases: Option<Aliases>, can_redirect: bool) {
        (self.aliases, self.can_redirect) = (aliases, can_redirect);
    }

    /// `bridges` are the kind networks' interfaces. Returns the problems, by owner.
    pub async fn apply(
        &mut self,
        mut wanted: Vec<ListenerSpec>,
        bridges: &[String],
    ) -> Vec<(Owner, Problem)> {
        let on_aliases = wanted.iter().filter(|spec| spec.kind == ListenerKind::Alias);
        let aliased: BTreeSet<IpAddr> = on_aliases.map(|spec| spec.front.address).collect();
        let alias_errors = match &mut self.aliases {
            Some(aliases) => aliases.apply(&aliased, bridges).await,
            None => aliased.iter().map(|address| (*address, anyhow!(ALIASES_TAKEN))).collect(),
        };

        // A port's current owner has priority.
        wanted.sort_by_key(|spec| {
            self.open.get(&spec.front).is_none_or(|open| open.owner != spec.owner)
        });
        let (mut before, mut problems) = (std::mem::take(&mut self.open), Vec::new());
        for ListenerSpec { owner, kind, front, relay: config } in wanted {
            let is_alias = kind == ListenerKind::Alias;
            let reason = if is_alias { Reason::AccessFailed } else { Reason::HostPortUnavailable };
            let relay = if is_alias && let Some(error) = alias_errors.get(&front.address) {
                Err(explain(error))
            } else if let Some(holder) = self.open.get(&front) {
                let holder = &holder.owner;
                Err(format!(
                    "{front} is taken by the {} {holder}; choose another port",
                    holder.kind
                ))
            } else if is_alias && config.upstreams.is_empty() {
                Ok(None)
            } else if let Some(relay) = before.remove(&front).and_then(|open| open.relay) {
                relay.reconfigure(config);
                Ok(Some(relay))
            } else {
                let redirected = is_alias && self.can_redirect;
                let address =
                    SocketAddr::new(front.address, if redirected { 0 } else { front.port.number });
                let handover = match kind {
                    ListenerKind::Alias => self.handover.clone(),
                    ListenerKind::HostPort => self.handover.for_host_port(front.port.number),
                };
                let open = |_in_workers| {
                    Relay::open(address, front.port.protocol, config, &self.budget, &handover)
                };
                (self.workers.enter().and_then(open))
                    .map(Some)
                    .map_err(|error| describe_bind_error(front, kind, &error))
            };
            match relay {
                Ok(relay) => drop(self.open.insert(front, Open { owner, kind, relay })),
                Err(message) => problems.push((owner, reason.because(message))),
            }
        }
        problems
    }

    /// Returns a problem for each relay that has recently hit a limit.
    pub fn overflows(&self) -> impl Iterator<Item = (Owner, Problem)> {
        self.open.iter().filter_map(|(front, open)| {
            Some((open.owner.clone(), overflow(*front, open.relay.as_ref()?.limit_reached()?)))
        })
    }

    pub async fn close(&mut self) -> anyhow::Result<()> {
        self.open.clear();
        self.workers.stop().await;
        match &mut self.aliases {
            Some(aliases) => aliases.remove_all_but(&BTreeSet::new()).await,
            None => Ok(()),
        }
    }

    /// Returns each alias's port that nftables must redirect, with the free port on which its relay listens.
    pub fn redirects(&self) -> impl Iterator<Item = (&Owner, Front, Option<SocketAddr>)> {
        let open = self
            .open
            .iter()
            .filter(|(_, open)| open.kind == ListenerKind::Alias && self.can_redirect);
        open.map(|(front, open)| (&open.owner, *front, open.relay.as_ref().map(Relay::address)))
    }

    /// Returns the host ports that are open, with their owners.
    pub fn host_ports(&self) -> impl Iterator<Item = (Owner, Front)> {
        let open = self.open.iter().filter(|(_, open)| open.kind == ListenerKind::HostPort);
        open.map(|(front, open)| (open.owner.clone(), *front))
    }
}

fn overflow(front: Front, limit: Limit) -> Problem {
    let cause = match limit {
        Limit::Descriptors => {
            "tunnels and host ports have used up their descriptors; close idle connections, or raise the hard `ulimit -n`".to_owned()
        }
        Limit::UdpSessions => {
            format!("it has {UDP_SESSIONS_PER_PORT} UDP sessions; have clients reuse their sockets")
        }
    };
    Reason::LimitExceeded.because(format!("{front} has refused new clients, because {cause}"))
}

fn describe_bind_error(front: Front, kind: ListenerKind, error: &io::Error) -> String {
    let help = match (error.kind(), kind) {
        (io::ErrorKind::PermissionDenied, _) => System::THIS.denied_port(front.port),
        (io::ErrorKind::AddrInUse, ListenerKind::HostPort) => "stop the program that holds it, or choose another port".to_owned(),
        (io::ErrorKind::AddrNotAvailable, ListenerKind::HostPort) => "--listen-address must be an address of this machine".to_owned(),
        (io::ErrorKind::AddrNotAvailable, ListenerKind::Alias) => "its alias is missing from the loopback interface, and kindlb keeps trying".to_owned(),
        (io::ErrorKind::QuotaExceeded, _) => "raise `ulimit -n`".to_owned(),
        _ => "stop the program that holds the port, change the Service's port, or use kindlb.dev/host-ports".to_owned(),
    };
    format!("cannot listen on {front}: {error}; {help}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Port;

    #[test]
    fn a_missing_alias_is_not_called_a_taken_port() {
        let front = Front { address: [172, 18, 240, 7].into(), port: Port::tcp(80) };
        let advice =
            |error: io::ErrorKind| describe_bind_error(front, ListenerKind::Alias, &error.into());
        assert!(advice(io::ErrorKind::AddrNotAvailable).contains("its alias is missing"));
        assert!(advice(io::ErrorKind::AddrInUse).contains("the program that holds the port"));
    }
}
