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
use itertools::Itertools;

use self::delta::Delta;
use self::flows::{LastPods, StaleFlows};
pub use self::kernel::{Drift, Kernel, Mode};
pub use self::name::Name;
pub use self::pods::PodRoutes;
use self::routing::{Route, Transition, Verb};
use self::rules::{Listing, TABLE, build, diff};
pub use self::site::*;
pub use self::traffic::{Counts, OpenFlows};
pub use self::transaction::TooLarge;
use crate::error::{WarnOnce, describe};
use crate::model::{Front, Frontend, Frontends};

/// Keeps a kernel at the wanted segments, writing only what differs.
pub struct Forwarder<K> {
    kernel: K,
    /// The segments that were last written.
    written: Vec<Segment>,
    /// Whether the kernel is known to hold just their rules, and just their routes.
    knows_rules: bool,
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
            written: Vec::new(),
            knows_rules: false,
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

    /// Looks for damage that no event announced. The next [`apply`](Self::apply) repairs it.
    pub async fn audit(&mut self) -> Result<()> {
        self.knows_routes = false;
        if self.knows_rules && !self.kernel.list().await?.resembles(&build::ruleset(&self.written))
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
            tracing::warn!("something else changed the nftables table inet {TABLE}; restoring it");
            (self.knows_rules, self.was_damaged) = (false, true);
            // Packets that met the damaged rules left entries that bypass the repaired ones.
            let fronts = wanted.iter().flat_map(|segment| segment.frontends.keys());
            self.stale.extend(fronts.map(|front| flows::bypassing(*front)));
        }
        let is_known = self.knows_rules && self.knows_routes && !drifted.routes;
        if is_known && self.written == wanted && self.stale.is_empty() {
            return Ok(());
        }

        // Every step runs whatever became of the others, so that a removal leaves as little as it can.
        self.knows_routes = false;
        let compare = if is_known { Delta::between } else { Delta::whole };
        let delta = compare(&self.written, &wanted);
        let mut routes = routing::routes(&delta.new);
        routes.extend(self.routes_to_pods());
        let mut held = routing::routes(&delta.old);
        held.extend(old_pod_routes);
        let mut read = Ok(());
        if !is_known {
            match self.kernel.routes().await {
                Ok(found) => held = found,
                // The routes that were last written are then the best guess.
                Err(error) => read = Err(error),
            }
        }
        let is_wanted =
            |address| wanted.iter().any(|own| own.frontends.at(address).next().is_some());
        self.rejected_addresses.retain(|address, _| is_known && is_wanted(*address));
        let steps = Transition::new(&held, &routes);
        let released = self.kernel.change_routes(Verb::Remove, &steps.released).await;
        let links_changed = !is_known || link_needs(&self.written) != link_needs(&wanted);
        let configured =
            if links_changed { self.kernel.configure_links(&wanted).await } else { Ok(()) };
        let prepared = self.add_routes(&steps.prepared, &wanted).await;
        let superseded = self.kernel.change_routes(Verb::Remove, &steps.superseded).await;
        let inherited = self.last_pods.follow(&delta);
        if !inherited.is_empty() {
            self.conntrack_error.track(self.kernel.forget(inherited).await);
        }
        let can_update = std::mem::take(&mut self.knows_rules);
        let stale = if can_update {
            self.update(&delta, &wanted).await?
        } else {
            self.reload(&wanted).await?
        };
        self.stale.extend(stale);

        let added = if is_known { steps.added } else { routes.iter().collect() };
        let added = self.add_routes(&added, &wanted).await;
        let to_take_back = newly_reserved(&self.written, &wanted);
        (self.written, self.knows_rules) = (wanted, true);
        let removed = self.kernel.change_routes(Verb::Remove, &steps.obsolete).await;
        held.retain(|route| route.address().is_none_or(|address| !to_take_back.contains(&address)));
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

    fn routes_to_pods(&self) -> Vec<Route> {
        self.pod_routes.as_ref().map(PodRoutes::routes).unwrap_or_default()
    }

    /// An address that cannot be held, as when IPv6 has been switched off, fails alone. The next
    /// event on a link, or the next audit, tries it again.
    async fn add_routes(&mut self, routes: &[&Route], wanted: &[Segment]) -> Result<()> {
        if self.kernel.change_routes(Verb::Add, routes).await.is_ok() {
            return Ok(());
        }
        for route in routes {
            if let Err(error) = self.kernel.change_routes(Verb::Add, &[route]).await {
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

    async fn update(&mut self, delta: &Delta, new: &[Segment]) -> Result<Vec<StaleFlows>> {
        let before = delta.old.iter().flat_map(|segment| segment.frontends.iter()).collect();
        let mut stale = stale_flows(before, &delta.new);
        // Each address costs a walk of the kernel's whole table, which a new route would wait for.
        stale.retain(|flows| !flows::bypasses_private(flows, new));
        let [old_rules, new_rules] = build::partial_rulesets(delta);
        let changes = diff::update(&old_rules, &new_rules);
        if let Err(error) = transaction::commit(&mut self.kernel, changes).await {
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
                self.kernel.send(&diff::removal(), Mode::Commit).await?;
                return Ok(Vec::new());
            }
            Err(error) => return Err(error),
        };
        let rules = build::ruleset(new);
        let changes = diff::reload(&found, &rules);
        if let Err(error) = transaction::commit(&mut self.kernel, changes).await {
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
        let held_now = now.iter().filter_map(Route::holding);
        let gained = held_now.filter(|held| !held_before.contains(held)).into_group_map();
        for (interface, addresses) in gained {
            // Without the announcement, neighbours only take longer to follow an address that has moved.
            if let Err(error) = self.kernel.announce(interface, &addresses).await {
                tracing::debug!("cannot announce new addresses on {interface}: {error:#}");
            }
        }
    }
}

fn newly_reserved(old: &[Segment], new: &[Segment]) -> BTreeSet<IpAddr> {
    let [old, new] = [old, new].map(|segments| {
        segments.iter().flat_map(|segment| &segment.site.reserved).collect::<BTreeSet<_>>()
    });
    new.difference(&old).map(|(address, _)| **address).collect()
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
