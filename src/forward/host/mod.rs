//! This machine's own kernel, programmed through netlink alone.

mod announce;
mod arp;
mod conntrack;
mod encode;
mod libnftnl;
mod links;
mod monitor;
mod netfilter;
mod nftables;
mod policy;
mod routes;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::{Context, Result};

use self::netfilter::Netfilter;
use super::flows::StaleFlows;
use super::routing::Route;
use super::rules::{Change, Listing, Ruleset, Table, diff, divert};
use super::{Drift, Kernel, Name, OpenFlows, Role, Segment, Site, link_needs, transaction};
use crate::model::{ConntrackUsage, Family, Subnet};
use crate::os::rtnl::{self, Rtnl};
use crate::task::{Shared, Task, Wake};

pub struct HostKernel {
    netfilter: SharedNetfilter,
    rtnl: Rtnl,
    drift: Drift,
    monitors: Vec<Task>,
    arp: arp::Responders,
}

impl HostKernel {
    /// Succeeds only if the kernel accepts a trial of every kind of rule, which changes nothing.
    pub async fn open(wake: Wake) -> Result<Self> {
        let netfilter = Netfilter::open()?;
        let (rtnl, drift) = (Rtnl::open()?, Drift::new(wake));
        let port = netfilter.port();
        let netfilter = SharedNetfilter(Shared::new(netfilter));
        let mut kernel =
            Self { netfilter, rtnl, drift, monitors: Vec::new(), arp: Default::default() };
        if let Err(error) = kernel.check(&nftables::every_kind_of_rule()).await {
            return Err(transaction::missing_option(&mut kernel).await.unwrap_or(error));
        }
        kernel.monitors = vec![
            monitor::rules(port, kernel.drift.clone()).context("cannot watch nftables")?,
            monitor::routes(kernel.rtnl.port(), kernel.drift.clone())
                .context("cannot watch routes")?,
        ];
        Ok(kernel)
    }

    pub fn meter(&self) -> HostMeter {
        HostMeter(self.netfilter.clone())
    }

    /// Reconciles the bridge table with `segments`.
    async fn divert_replies(&self, segments: &[Segment]) -> Result<()> {
        let found =
            self.netfilter.run(|netfilter| nftables::list(netfilter, Table::Bridge)).await?;
        let wanted = bridge_table(segments, &found).await?;
        if found.resembles(&wanted) {
            return Ok(());
        }
        let changes = diff::reload(&found, &wanted);
        self.netfilter
            .run(move |netfilter| nftables::commit(netfilter, Table::Bridge, &changes))
            .await
    }
}

/// Returns the bridge table for `segments`, where the kernel has `found` now.
pub async fn bridge_table(segments: &[Segment], found: &Listing) -> Result<Ruleset> {
    let links = rtnl::links().await?;
    let mac_of = |site: &Site| links.iter().find(|link| link.name == site.interface)?.mac;
    let diverting = segments
        .iter()
        .filter(|segment| segment.keeps_clients() || divert::has_served(found, &segment.site));
    let sites: Vec<_> =
        diverting.filter_map(|segment| Some((&segment.site, mac_of(&segment.site)?))).collect();
    Ok(divert::ruleset(&sites))
}

#[derive(Clone)]
struct SharedNetfilter(Shared<Netfilter>);

impl SharedNetfilter {
    /// Netfilter does its work inside `send`, which takes long for thousands of rules.
    async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Netfilter) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let netfilter = self.0.clone();
        tokio::task::spawn_blocking(move || work(&mut netfilter.lock())).await?
    }
}

/// Reads the counters without the task that programs the kernel.
#[derive(Clone)]
pub struct HostMeter(SharedNetfilter);

impl HostMeter {
    pub async fn counters(&self) -> Result<BTreeMap<Name, u64>> {
        let counters = self.0.run(|netfilter| nftables::counters(netfilter, Table::Inet));
        counters.await.context("cannot read the nftables counters")
    }
}

/// Dumping a full table is slow, so it uses its own socket and delays no change.
pub async fn open_flows() -> Result<OpenFlows> {
    tokio::task::spawn_blocking(|| conntrack::open_flows(&mut Netfilter::open()?)).await?
}

/// Fails if the bridge's sysctls are read-only, as they are in a container.
pub fn check_bridge(bridge: &str) -> Result<()> {
    links::check_writable(bridge)
}

/// Reads how full the conntrack table of this network namespace is.
pub fn conntrack_usage() -> Option<ConntrackUsage> {
    let read = |name| std::fs::read_to_string(format!("/proc/sys/net/netfilter/{name}")).ok();
    ConntrackUsage::parse(&(read("nf_conntrack_count")? + &read("nf_conntrack_max")?))
}

/// Returns the routes that any kindlb has in this network namespace. Asking needs no privilege.
pub async fn installed_routes() -> Result<BTreeSet<Route>> {
    routes::list().await
}

impl Kernel for HostKernel {
    async fn list(&mut self) -> Result<Listing> {
        self.netfilter
            .run(|netfilter| nftables::list(netfilter, Table::Inet))
            .await
            .context("cannot read the nftables table")
    }

    async fn counters(&mut self) -> Result<BTreeMap<Name, u64>> {
        self.meter().counters().await
    }

    async fn check(&mut self, changes: &[Change]) -> Result<()> {
        let changes = changes.to_vec();
        self.netfilter.run(move |netfilter| nftables::check(netfilter, Table::Inet, &changes)).await
    }

    async fn commit(&mut self, changes: &[Change]) -> Result<()> {
        let changes = changes.to_vec();
        self.netfilter
            .run(move |netfilter| nftables::commit(netfilter, Table::Inet, &changes))
            .await
    }

    async fn routes(&mut self) -> Result<BTreeSet<Route>> {
        let routes = routes::list().await.context("cannot read the routes")?;
        self.arp.note_listed(&routes);
        Ok(routes)
    }

    async fn add_routes(&mut self, wanted: &[&Route]) -> Result<()> {
        routes::add(&self.rtnl, wanted).await?;
        self.arp.note_added(wanted);
        Ok(())
    }

    async fn remove_routes(&mut self, unwanted: &[&Route]) -> Result<()> {
        self.arp.note_removed(unwanted);
        routes::remove(&self.rtnl, unwanted).await
    }

    async fn configure_links(&mut self, segments: &[Segment]) -> Result<()> {
        let bridges = segments.iter().filter(|segment| segment.site.role == Role::Bridge);
        // With the usual settings the kernel answers by itself.
        if let Err(error) = self.arp.listen_on(bridges.map(|segment| &*segment.site.interface)) {
            tracing::debug!("cannot answer ARP: {error:#}");
        }
        let configured = links::configure(&self.rtnl, &link_needs(segments)).await;
        configured.and(self.divert_replies(segments).await)
    }

    async fn check_diverting(&mut self) -> Result<()> {
        let gateway = Family::V4.loopback();
        let subnet = Subnet { prefix: gateway.into(), gateway };
        let site = Site::new(Role::Bridge, "trial", vec![subnet], vec![gateway]);
        let changes = diff::reload(&Listing::default(), &divert::ruleset(&[(&site, [0; 6])]));
        self.netfilter
            .run(move |netfilter| nftables::check(netfilter, Table::Bridge, &changes))
            .await
    }

    async fn announce(&mut self, interface: &str, addresses: &[IpAddr]) -> Result<()> {
        announce::send(interface, addresses)
    }

    async fn forget(&mut self, flows: Vec<StaleFlows>) -> Result<()> {
        let deleted = self.netfilter.run(move |netfilter| conntrack::delete(netfilter, &flows));
        deleted.await.context("cannot delete stale conntrack entries")
    }

    fn drift(&self) -> &Drift {
        &self.drift
    }
}
