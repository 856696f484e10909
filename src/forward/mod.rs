//! Makes a kernel forward: this machine's own through netlink, or a container's through `nft`.

pub mod container;
mod delta;
pub mod flows;
#[cfg_attr(not(target_os = "linux"), path = "host/unsupported.rs")]
pub mod host;
mod kernel;
mod name;
mod pods;
pub mod routing;
pub mod rules;
mod site;
mod traffic;
mod transaction;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use anyhow::Result;

use self::delta::Delta;
use self::flows::{LastPods, StaleFlows};
pub use self::kernel::{Drift, Kernel};
pub use self::name::Name;
pub use self::pods::PodRoutes;
use self::routing::{Route, Transition};
use self::rules::{Listing, build, diff};
pub use self::site::*;
pub use self::traffic::{Counts, OpenFlows};
pub use self::transaction::TooLarge;
use crate::error::{WarnOnce, describe};
use crate::model::{Front, Frontend, Frontends};

/// Keeps a kernel at the wanted segments, writing only what differs.
pub struct Forwarder<K> {
    kernel: K,
    /// The segments in the kernel, or `None` if they are unknown.
    rules: Option<Vec<Segment>>,
    /// The routes that were last written, and whether the kernel is known to hold just those.
    routes: BTreeSet<Route>,
    knows_routes: bool,
    /// `None` until a frontend first needs pod routes. They are then read back from the kernel.
    pod_routes: Option<PodRoutes>,
    last_pods: LastPods,
    /// Whether a neighbour can keep its address. This is `None` until the first frontend asks for that.
    can_divert: Option<bool>,
    /// Flows that are stale and not yet deleted.
    stale: Vec<StaleFlows>,
    /// Whether `stale` includes flows that met damaged rules.
    was_damaged: bool,
    rejected_addresses: BTreeMap<IpAddr, String>,
    conntrack_error: WarnOnce,
}

impl<K: Kernel> Forwarder<K> {
    pub fn new(kernel: K) -> Self {
        Self {
            kernel,
            rules: None,
            routes: BTreeSet::new(),
            knows_routes: false,
            pod_routes: None,
            last_pods: LastPods::default(),
            can_divert: None,
            stale: Vec::new(),
            was_damaged: false,
            rejected_addresses: BTreeMap::new(),
            conntrack_error: WarnOnce::default(),
        }
    }

    pub fn kernel(&self) -> &K {
        &self.kernel
    }

    /// Returns the frontends that the kernel serves now, whoever wrote them.
    pub async fn read_back(&mut self) -> Result<Frontends> {
        Ok(self.kernel.list().await?.frontends())
    }

    /// Returns the connections so far, by [`Name::of_frontend`].
    pub async fn counters(&mut self) -> Result<BTreeMap<Name, u64>> {
        self.kernel.counters().await
    }

    /// Looks for damage that no event announced. The next [`apply`](Self::apply) repairs it.
    pub async fn audit(&mut self) -> Result<()> {
        self.knows_routes = false;
        if let Some(segments) = &self.rules
            && !self.kernel.list().await?.resembles(&build::ruleset(segments))
        {
            self.kernel.drift().in_rules();
        }
        Ok(())
    }

    /// With no frontends, nothing of ours stays in the kernel.
    pub async fn apply(&mut self, mut wanted: Vec<Segment>) -> Result<()> {
        wanted.retain(|segment| !segment.frontends.is_empty());
        let old_pod_routes = self.routes_to_pods();
        self.complete_sites(&mut wanted).await?;
        let drifted = self.kernel.drift().take();
        if drifted.rules {
            tracing::warn!(
                "something else changed the nftables table inet {}; restoring it",
                rules::TABLE
            );
            (self.rules, self.was_damaged) = (None, true);
            // Packets that met the damaged rules left entries that bypass the repaired ones.
            let fronts = wanted.iter().flat_map(|segment| segment.frontends.keys());
            self.stale.extend(fronts.map(|front| flows::bypassing(*front)));
        }
        if drifted.routes {
            self.knows_routes = false;
        }
        if self.rules.as_ref() == Some(&wanted) && self.knows_routes && self.stale.is_empty() {
            return Ok(());
        }

        // Every step runs whatever became of the others, so that a removal leaves as little as it can.
        let is_known = std::mem::take(&mut self.knows_routes);
        let delta = match &self.rules {
            Some(old) if is_known => Delta::between(old, &wanted),
            old => Delta::whole(old.as_deref().unwrap_or_default(), &wanted),
        };
        let mut routes = routing::routes(&delta.new);
        routes.extend(self.routes_to_pods());
        let is_known = is_known && self.rules.is_some();
        let read = if is_known { Ok(()) } else { self.read_routes().await };
        let held = match delta.fronts {
            Some(_) => routing::routes(&delta.old).into_iter().chain(old_pod_routes).collect(),
            None => self.routes.clone(),
        };
        let is_wanted =
            |address| wanted.iter().any(|own| own.frontends.at(address).next().is_some());
        self.rejected_addresses.retain(|address, _| is_known && is_wanted(*address));
        let steps = Transition::new(&held, &routes);
        let released = self.kernel.remove_routes(&steps.released).await;
        let links_changed =
            !is_known || self.rules.as_deref().map(link_needs) != Some(link_needs(&wanted));
        let configured =
            if links_changed { self.kernel.configure_links(&wanted).await } else { Ok(()) };
        let prepared = self.add_routes(&steps.prepared, &wanted).await;
        let superseded = self.kernel.remove_routes(&steps.superseded).await;
        let inherited = self.last_pods.follow(&delta);
        if !inherited.is_empty() {
            self.conntrack_error.track(self.kernel.forget(inherited).await);
        }
        self.write_rules(&delta, &wanted).await?;

        let added = if is_known { steps.added } else { routes.iter().collect() };
        let added = self.add_routes(&added, &wanted).await;
        self.rules = Some(wanted);
        let removed = self.kernel.remove_routes(&steps.obsolete).await;
        self.announce(&held, &routes).await;
        let was_damaged = std::mem::take(&mut self.was_damaged);
        if !self.stale.is_empty() {
            // If the deletion fails, a few clients are slow to follow. That is no reason to stop.
            let stale = std::mem::take(&mut self.stale);
            let forgotten = if was_damaged {
                self.kernel.forget_after_damage(stale).await
            } else {
                self.kernel.forget(stale).await
            };
            self.conntrack_error.track(forgotten);
        }
        for route in &held {
            self.routes.remove(route);
        }
        self.routes.extend(routes);
        read.and(released).and(configured).and(prepared).and(superseded).and(added).and(removed)?;
        self.knows_routes = true;
        Ok(())
    }

    /// Writes into the sites what depends on this kernel and its history.
    async fn complete_sites(&mut self, wanted: &mut [Segment]) -> Result<()> {
        if self.pod_routes.is_none() && wanted.iter().any(|segment| segment.routing().to_pods) {
            // Marks that were given out afresh could lead open connections into another cluster.
            self.pod_routes = Some(PodRoutes::adopt(&self.kernel.routes().await?));
        }
        if let Some(pod_routes) = &mut self.pod_routes {
            self.stale.extend(pod_routes.follow(wanted));
        }

        if self.can_divert.is_none() && wanted.iter().any(Segment::keeps_clients) {
            let checked = self.kernel.check_diverting().await;
            if let Err(error) = &checked {
                tracing::warn!(
                    "pods will see containers and other clusters as the gateway, because {}; \
                     to keep their addresses, use a kernel that has CONFIG_NF_TABLES_BRIDGE",
                    describe(error)
                );
            }
            self.can_divert = Some(checked.is_ok());
        }
        for segment in wanted {
            segment.site.must_masquerade = self.can_divert == Some(false);
        }
        Ok(())
    }

    async fn read_routes(&mut self) -> Result<()> {
        self.routes = self.kernel.routes().await?;
        Ok(())
    }

    fn routes_to_pods(&self) -> Vec<Route> {
        self.pod_routes.as_ref().map(PodRoutes::routes).unwrap_or_default()
    }

    /// An address that cannot be held, as when IPv6 has been switched off, fails alone. The next
    /// event on a link, or the next audit, tries it again.
    async fn add_routes(&mut self, routes: &[&Route], wanted: &[Segment]) -> Result<()> {
        if self.kernel.add_routes(routes).await.is_ok() {
            return Ok(());
        }
        for route in routes {
            if let Err(error) = self.kernel.add_routes(&[route]).await {
                if matches!(route, Route::Policy { .. }) {
                    return Err(error);
                }
                let addresses = route.needed_by(wanted);
                self.rejected_addresses
                    .extend(addresses.into_iter().map(|address| (address, describe(&error))));
            }
        }
        Ok(())
    }

    /// Returns the addresses that the kernel has refused, with the reason.
    pub fn rejected_addresses(&self) -> &BTreeMap<IpAddr, String> {
        &self.rejected_addresses
    }

    async fn write_rules(&mut self, delta: &Delta, wanted: &[Segment]) -> Result<()> {
        let changed = match self.rules.take() {
            Some(_) => self.update(delta, wanted).await,
            None => self.reload(wanted).await,
        };
        self.stale.extend(changed?);
        Ok(())
    }

    async fn update(&mut self, delta: &Delta, new: &[Segment]) -> Result<Vec<StaleFlows>> {
        let before = delta.old.iter().flat_map(|segment| segment.frontends.iter()).collect();
        let mut stale = stale_flows(before, &delta.new);
        // Each address costs a walk of the kernel's whole table, which a new route would wait for.
        stale.retain(|flows| !flows::bypasses_private(flows, new));
        let [old_rules, new_rules] = build::partial_rulesets(delta);
        let changes = diff::update(&old_rules, &new_rules);
        if !changes.is_empty()
            && let Err(error) = transaction::commit(&mut self.kernel, changes).await
        {
            tracing::debug!("reloading the rules, because an update failed: {error:#}");
            return self.reload(new).await;
        }
        Ok(stale)
    }

    async fn reload(&mut self, new: &[Segment]) -> Result<Vec<StaleFlows>> {
        let found = match self.kernel.list().await {
            Ok(found) => found,
            // The table can be removed without knowing what is in it.
            Err(_) if new.is_empty() => {
                self.kernel.commit(&diff::removal()).await?;
                return Ok(Vec::new());
            }
            Err(error) => return Err(error),
        };
        let rules = build::ruleset(new);
        let changes = diff::reload(&found, &rules);
        if !changes.is_empty()
            && let Err(error) = transaction::commit(&mut self.kernel, changes).await
        {
            // An object of the right name and the wrong type only goes with the table.
            tracing::debug!("replacing the table, because a reload failed: {error:#}");
            let changes = [diff::removal(), diff::reload(&Listing::default(), &rules)].concat();
            if let Err(error) = transaction::commit(&mut self.kernel, changes).await {
                return Err(transaction::missing_option(&mut self.kernel).await.unwrap_or(error));
            }
        }
        Ok(stale_flows(found.frontends().iter().collect(), new))
    }

    /// Announces only the addresses that a link has gained, because a container refuses passthrough
    /// to an address while it announces it.
    async fn announce(&mut self, before: &BTreeSet<Route>, now: &BTreeSet<Route>) {
        let held_before: BTreeSet<_> = before.iter().filter_map(Route::holding).collect();
        let mut by_link: BTreeMap<&str, Vec<IpAddr>> = BTreeMap::new();
        for held @ (interface, address) in now.iter().filter_map(Route::holding) {
            if !held_before.contains(&held) {
                by_link.entry(interface).or_default().push(address);
            }
        }
        for (interface, addresses) in by_link {
            // Without the announcement, neighbours only take longer to follow an address that has moved.
            if let Err(error) = self.kernel.announce(interface, &addresses).await {
                tracing::debug!("cannot announce new addresses on {interface}: {error:#}");
            }
        }
    }
}

/// Returns the flows that the change from `old` to `new` makes stale.
fn stale_flows(mut old: BTreeMap<&Front, &Frontend>, new: &[Segment]) -> Vec<StaleFlows> {
    let mut stale = Vec::new();
    for segment in new {
        for (front, frontend) in segment.frontends.iter() {
            let before = old.remove(front);
            if before != Some(frontend) {
                stale.extend(flows::stale(*front, before, Some((segment, frontend))));
            }
        }
    }
    for (front, frontend) in old {
        stale.extend(flows::stale(*front, Some(frontend), None));
    }
    stale
}
