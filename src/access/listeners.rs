//! Keeps this machine's aliases and relays at what is wanted.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};

use super::alias::Aliases;
use super::relay::{Budget, Limit, Relay, UDP_SESSIONS_PER_PORT};
use super::{Exposure, Listen};
use crate::error::explain;
use crate::forward::{Front, Frontend, Name, Role, Segment, Site};
use crate::net::Family;
use crate::os;
use crate::plan::{Problem, Reason};
use crate::task::Wake;

pub struct Listeners {
    /// `None` for a process that may not, or must not, touch aliases.
    aliases: Option<Aliases>,
    /// Whether nftables can redirect an alias's port. Then its relay takes any free port, so it
    /// clashes neither with a listener on 0.0.0.0 nor with Windows in WSL2's mirrored mode.
    can_redirect: bool,
    open: BTreeMap<Front, Open>,
    budget: Budget,
    bridges: Vec<String>,
}

struct Open {
    owner: Name,
    listen: Listen,
    relay: Relay,
}

impl Listeners {
    pub fn new(aliases: Option<Aliases>, can_redirect: bool, wake: Wake) -> Self {
        let (open, bridges) = Default::default();
        Self { aliases, can_redirect, open, budget: Budget::for_this_process(wake), bridges }
    }

    /// `bridges` are the kind networks' own interfaces. Returns what failed, by owner.
    pub async fn apply(
        &mut self,
        mut wanted: Vec<Exposure>,
        bridges: &[String],
    ) -> Vec<(Name, Problem)> {
        bridges.clone_into(&mut self.bridges);
        let aliased: BTreeSet<IpAddr> =
            wanted.iter().filter(|e| e.listen == Listen::Alias).map(|e| e.front.address).collect();
        let refused = match &mut self.aliases {
            Some(aliases) => aliases.apply(&aliased, bridges).await,
            None => aliased
                .iter()
                .map(|address| {
                    (*address, anyhow::anyhow!("another kindlb owns this machine's aliases"))
                })
                .collect(),
        };

        // Whoever has a port keeps it.
        wanted.sort_by_key(|exposure| {
            self.open.get(&exposure.front).is_none_or(|open| open.owner != exposure.owner)
        });
        let (mut before, mut problems) = (std::mem::take(&mut self.open), Vec::new());
        for Exposure { owner, listen, front, course } in wanted {
            let reason = if listen == Listen::Alias {
                Reason::AccessFailed
            } else {
                Reason::HostPortUnavailable
            };
            let relay = if let Some(error) =
                refused.get(&front.address).filter(|_| listen == Listen::Alias)
            {
                Err(explain(error))
            } else if let Some(holder) = self.open.get(&front) {
                let holder = holder.owner.without_kind();
                Err(format!("{front} is taken by the Service {holder}; choose another port"))
            } else if let Some(open) = before.remove(&front) {
                open.relay.steer(course);
                Ok(open.relay)
            } else {
                let redirected = listen == Listen::Alias && self.can_redirect;
                let address =
                    SocketAddr::new(front.address, if redirected { 0 } else { front.port.number });
                Relay::open(address, front.port.protocol, course, &self.budget)
                    .map_err(|error| bind_failure(front, listen, &error))
            };
            match relay {
                Ok(relay) => drop(self.open.insert(front, Open { owner, listen, relay })),
                Err(message) => problems.push((owner, reason.because(message))),
            }
        }
        problems
    }

    /// The relays that are open but have lately turned clients away, by owner.
    pub fn overflows(&self) -> impl Iterator<Item = (Name, Problem)> {
        self.open.iter().filter_map(|(front, open)| {
            Some((open.owner.clone(), overflow(*front, open.relay.limit_reached()?)))
        })
    }

    pub async fn close(&mut self) -> anyhow::Result<()> {
        self.open.clear();
        match &mut self.aliases {
            Some(aliases) => aliases.remove_all_but(&BTreeSet::new()).await,
            None => Ok(()),
        }
    }

    /// The rules that take each alias's ports to its relays.
    pub fn redirects(&self) -> Segment {
        let site = Site::new(
            Role::Loopback,
            "lo",
            Vec::new(),
            Family::BOTH.map(Family::loopback).to_vec(),
        );
        let redirected =
            self.open.iter().filter(|(_, open)| open.listen == Listen::Alias && self.can_redirect);
        let redirect = |open: &Open| {
            let owner = Name::new("tun").child(open.owner.without_kind());
            Frontend::plain(owner, vec![open.relay.address()])
        };
        Segment {
            site: Site { hidden_from: self.bridges.clone(), ..site },
            frontends: redirected.map(|(front, open)| (*front, redirect(open))).collect(),
        }
    }

    /// The host ports that are open for an owner.
    pub fn host_ports<'a>(&'a self, owner: &'a Name) -> impl Iterator<Item = Front> {
        self.open
            .iter()
            .filter(move |(_, open)| open.listen == Listen::HostPort && open.owner == *owner)
            .map(|(front, _)| *front)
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

fn bind_failure(front: Front, listen: Listen, error: &io::Error) -> String {
    let help = match (error.kind(), listen) {
        (io::ErrorKind::PermissionDenied, _) => format!("use a port above 1023 that the system does not reserve, or {}", os::ELEVATE),
        (io::ErrorKind::AddrInUse, Listen::HostPort) => "stop the program that holds it, or choose another port".to_owned(),
        (io::ErrorKind::AddrNotAvailable, Listen::HostPort) => "--listen-address must be an address of this machine".to_owned(),
        (io::ErrorKind::QuotaExceeded, _) => "raise `ulimit -n`".to_owned(),
        _ => "stop the program that holds the port, change the Service's port, or use kindlb.dev/host-ports".to_owned(),
    };
    format!("cannot listen on {front}: {error}; {help}")
}
