//! What kindlb keeps on this machine itself: the nftables table, routes, aliases and listeners.

mod task;

use std::net::IpAddr;

use anyhow::Result;

pub use self::task::MachineTask;
use super::local::{self, Claim, HostKernel, ProxyNamespaces};
use crate::access::Listeners;
use crate::access::namespace::Attachment;
use crate::error::to_failure;
use crate::forward::host::HostMeter;
use crate::forward::{Forwarder, Role, Segment, Site};
use crate::model::{Failure, Family, Frontend, Frontends, Owner, OwnerKind};
use crate::task::Wake;

pub struct Machine {
    /// The error says why this process cannot program the kernel.
    host: Result<Forwarder<HostKernel>>,
    pub listeners: Listeners,
    namespaces: ProxyNamespaces,
    /// Woken when something else has changed the kernel, or a relay has reached a limit.
    pub changed: Wake,
    /// `None` while another kindlb has claimed the machine.
    claim: Option<Claim>,
}

impl Machine {
    /// Changes nothing yet.
    pub async fn open() -> Result<Self> {
        let changed = Wake::default();
        let listeners = Listeners::new(changed.clone());
        let mut machine = Self {
            host: Err(local::taken()),
            listeners,
            namespaces: ProxyNamespaces::default(),
            changed,
            claim: None,
        };
        machine.take_over().await?;
        Ok(machine)
    }

    /// Takes the table and the aliases, unless it has them or another kindlb does.
    async fn take_over(&mut self) -> Result<()> {
        if self.claim.is_some() {
            return Ok(());
        }
        let Ok(claim) = Claim::take() else { return Ok(()) };
        let aliases = local::aliases().await?;
        self.host = HostKernel::open(self.changed.clone()).await.map(Forwarder::new);
        self.listeners.take_over(aliases, self.host.is_ok());
        self.claim = Some(claim);
        Ok(())
    }

    /// Fails if another kindlb has this machine's table and aliases.
    pub fn check_unclaimed() -> Result<()> {
        Claim::take().map(drop)
    }

    /// Says why this process cannot program the kernel, if it cannot.
    pub fn host_problem(&self) -> Option<Failure> {
        self.host.as_ref().err().map(to_failure)
    }

    pub fn meter(&self) -> Option<HostMeter> {
        self.host.as_ref().ok().and_then(|host| local::meter(host.kernel()))
    }

    pub async fn read_back(&mut self) -> Result<Frontends> {
        match &mut self.host {
            Ok(host) => host.read_back().await,
            Err(_) => Ok(Frontends::new()),
        }
    }

    /// Programs the kernel for `segments` and for the listeners. `bridges` are the kind networks'
    /// own interfaces, on which the aliases must stay hidden.
    pub async fn apply(&mut self, mut segments: Vec<Segment>, bridges: &[String]) -> Result<()> {
        let Ok(host) = &mut self.host else { return Ok(()) };
        let wanted = segments
            .iter()
            .filter_map(|segment| Some((attachment(&segment.site)?, segment.proxy_sockets())));
        let firewalled =
            self.namespaces.apply(wanted.collect(), &self.listeners.handover, &self.changed).await;
        for segment in
            segments.iter_mut().filter(|segment| !firewalled.contains(&segment.site.interface))
        {
            segment.site.proxy_namespace.clear();
        }
        segments.push(redirects(&self.listeners, bridges));
        host.apply(segments).await
    }

    /// Removes all that any kindlb has left here, as far as this process may.
    pub async fn clear(&mut self) -> Result<()> {
        let aliases = self.listeners.close().await;
        self.apply(Vec::new(), &[]).await.and(aliases)
    }
}

fn attachment(site: &Site) -> Option<Attachment> {
    let with_gateway = |address: &IpAddr| Some((*address, Family::of(*address).pick(&site.own)?));
    let addresses: Vec<_> = site.proxy_namespace.iter().filter_map(with_gateway).collect();
    (!addresses.is_empty()).then(|| Attachment { bridge: site.interface.clone(), addresses })
}

/// Returns the rules that take each alias's ports to its relays.
fn redirects(listeners: &Listeners, bridges: &[String]) -> Segment {
    let own = Family::BOTH.map(Family::loopback).to_vec();
    let site =
        Site { hidden_from: bridges.to_vec(), ..Site::new(Role::Loopback, "lo", Vec::new(), own) };
    // A redirect is kindlb's own, because it dies with its relay and must never be adopted.
    let frontend = |(owner, front, relay): (&Owner, _, _)| {
        let purpose = match owner.kind {
            OwnerKind::Service => format!("tun/{}", owner.as_stored()),
            kind => format!("tun/{kind}/{}", owner.as_stored()),
        };
        (front, Frontend::plain(&Owner::system(&purpose), relay))
    };
    Segment { site, frontends: listeners.redirects().map(frontend).collect() }
}
