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

pub use self::links::check_bridge;
use self::netfilter::Netfilter;
pub use self::routes::installed_routes;
use super::flows::StaleFlows;
use super::routing::{Route, Verb};
use super::rules::{Change, Listing, Ruleset, Table, diff, divert, requirements};
use super::{Drift, Kernel, Mode, Name, OpenFlows, Role, Segment, Site, link_needs, transaction};
use crate::model::{ConntrackUsage, Family, Subnet};
use crate::os::rtnl::{self, Rtnl};
use crate::task::{Shared, Task, Wake};

pub struct HostKernel {
    netfilter: Shared<Netfilter>,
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
        let port = netfilter.port;
        let netfilter = Shared::new(netfilter);
        let mut kernel =
            Self { netfilter, rtnl, drift, monitors: Vec::new(), arp: Default::default() };
        if let Err(error) = kernel.send(&requirements::every_kind_of_rule(), Mode::Check).await {
            return Err(transaction::missing_option(&mut kernel).await.unwrap_or(error));
        }
        kernel.monitors = vec![
            monitor::rules(port, kernel.drift.clone()).context("cannot watch nftables")?,
            monitor::routes(kernel.rtnl.port, kernel.drift.clone())
                .context("cannot watch routes")?,
        ];
        Ok(kernel)
    }

    pub fn meter(&self) -> HostMeter {
        HostMeter(self.netfilter.clone())
    }

    async fn send_to(&self, table: Table, changes: Vec<Change>, mode: Mode) -> Result<()> {
        run(&self.netfilter, move |socket| {
            nftables::send(&mut socket.lock(), table, &changes, mode)
        })
        .await
    }

    /// Reconciles the bridge table with `segments`.
    async fn divert_replies(&self, segments: &[Segment]) -> Result<()> {
        let found = run(&self.netfilter, |socket| nftables::list(socket, Table::Bridge)).await?;
        let wanted = bridge_table(segments, &found).await?;
        if found.resembles(&wanted) {
            return Ok(());
        }
        self.send_to(Table::Bridge, diff::reload(&found, &wanted), Mode::Commit).await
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

/// Netfilter does its work inside `send`, which takes long for thousands of rules.
async fn run<T: Send + 'static>(
    netfilter: &Shared<Netfilter>,
    work: impl FnOnce(&Shared<Netfilter>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let netfilter = netfilter.clone();
    tokio::task::spawn_blocking(move || work(&netfilter)).await?
}

/// Reads the counters without the task that programs the kernel.
#[derive(Clone)]
pub struct HostMeter(Shared<Netfilter>);

impl HostMeter {
    pub async fn counters(&self) -> Result<BTreeMap<Name, u64>> {
        let counters = run(&self.0, |socket| nftables::counters(socket, Table::Inet));
        counters.await.context("cannot read the nftables counters")
    }
}

/// Dumping a full table is slow, so it uses its own socket and delays no change.
pub async fn open_flows() -> Result<OpenFlows> {
    tokio::task::spawn_blocking(|| conntrack::open_flows(&mut Netfilter::open()?)).await?
}

/// Reads how full the conntrack table of this network namespace is.
pub fn conntrack_usage() -> Option<ConntrackUsage> {
    let read = |name| std::fs::read_to_string(format!("/proc/sys/net/netfilter/{name}")).ok();
    ConntrackUsage::parse(&(read("nf_conntrack_count")? + &read("nf_conntrack_max")?))
}

impl Kernel for HostKernel {
    async fn list(&mut self) -> Result<Listing> {
        let listing = run(&self.netfilter, |socket| nftables::list(socket, Table::Inet));
        listing.await.context("cannot read the nftables table")
    }

    async fn send(&mut self, changes: &[Change], mode: Mode) -> Result<()> {
        self.send_to(Table::Inet, changes.to_vec(), mode).await
    }

    async fn routes(&mut self) -> Result<BTreeSet<Route>> {
        let routes = installed_routes().await.context("cannot read the routes")?;
        self.arp.routes.lock().clone_from(&routes);
        Ok(routes)
    }

    async fn change_routes(&mut self, verb: Verb, routes: &[&Route]) -> Result<()> {
        // ARP is answered for an address only while the kernel holds it.
        if verb == Verb::Remove {
            routes.iter().for_each(|route| _ = self.arp.routes.lock().remove(*route));
        }
        routes::change(&self.rtnl, verb, routes).await?;
        if verb == Verb::Add {
            self.arp.routes.lock().extend(routes.iter().copied().cloned());
        }
        Ok(())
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
        self.send_to(Table::Bridge, changes, Mode::Check).await
    }

    async fn announce(&mut self, interface: &str, addresses: &[IpAddr]) -> Result<()> {
        announce::send(interface, addresses)
    }

    async fn forget(&mut self, flows: Vec<StaleFlows>) -> Result<()> {
        let deleted =
            run(&self.netfilter, move |socket| conntrack::delete(&mut socket.lock(), &flows));
        deleted.await.context("cannot delete stale conntrack entries")
    }

    fn drift(&self) -> &Drift {
        &self.drift
    }
}
