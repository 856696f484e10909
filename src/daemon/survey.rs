//! One look at the clusters and their plan, for `rules` and `doctor`. It changes nothing.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout};

use super::network::{bridge_site, container_segment, local_bridge, machine_address};
use super::state::{ClusterName, NetworkName};
use super::watches::Watches;
use crate::cluster::{Permission, Reader};
use crate::engine::{Engine, Helper, HelperRole};
use crate::error::failure;
use crate::forward::rules::{Listing, Ruleset, Table, build, diff, text};
use crate::forward::{PodRoutes, Segment, host};
use crate::model::text::printable;
use crate::model::{Access, Inventory, Network, Probe, ProbeResult, Report};
use crate::plan::{Forwarding, Options, Phase, Plan, Planner, Settings};
use crate::probe::Prober;

/// Whatever has not answered by then is shown as it stands.
const DEADLINE: Duration = Duration::from_secs(8);
/// A connection error raises no wake-up, so the connections are polled this often.
const POLL: Duration = Duration::from_millis(100);

pub struct Survey {
    pub engine: Engine,
    pub inventory: Arc<Inventory>,
    pub readers: BTreeMap<ClusterName, Reader>,
    /// Only the networks that have a running node.
    pub networks: BTreeMap<NetworkName, NetworkView>,
    pub plan: Plan,
}

/// A network's state, as this process sees it.
pub struct NetworkView {
    pub bridge: Option<String>,
    pub forwarder: Option<Helper>,
    /// The addresses of its portmap containers.
    relays: Vec<IpAddr>,
    /// `None` if nodes can be reached neither from here nor through a forwarder.
    pub prober: Option<Prober>,
}

impl NetworkView {
    async fn of(network: &Network, engine: &Engine, helpers: &[Helper]) -> Self {
        let with_role = |role| {
            helpers
                .iter()
                .filter(move |helper| helper.role == role && helper.network == network.name)
        };
        let forwarder = with_role(HelperRole::Forwarder).find(|helper| helper.running).cloned();
        let bridge = local_bridge(network, &engine.info);
        let prober = match (&bridge, &forwarder) {
            (Some(_), _) => Some(Prober::Local),
            (None, Some(helper)) => Prober::in_container(engine, &helper.id).await.ok(),
            (None, None) => None,
        };
        let mut pools: Vec<&Helper> = with_role(HelperRole::Portmap).collect();
        pools.sort_by_key(|pool| &pool.id);
        let relays = pools.iter().flat_map(|pool| pool.addresses.clone()).collect();
        Self { bridge, forwarder, relays, prober }
    }

    fn forwarding(&self) -> Forwarding {
        let masquerades_as = self.forwarder.as_ref().map(|helper| helper.addresses.clone());
        Forwarding {
            masquerades_as: masquerades_as.unwrap_or_default(),
            phase: Phase::Observed,
            ..Forwarding::default()
        }
    }
}

impl Survey {
    pub async fn take(engine: Engine, options: &Options) -> Result<Self> {
        let mut watches = Watches::open(engine.clone(), options, Permission::ReadOnly).await?;
        watches.refresh();
        let inventory = watches.inventory.clone();
        let helpers = engine.helpers().await?;
        let mut networks = BTreeMap::new();
        for network in inventory.active_networks() {
            networks
                .insert(network.name.clone(), NetworkView::of(network, &engine, &helpers).await);
        }
        let mut survey =
            Self { engine, inventory, readers: watches.readers(), networks, plan: Plan::default() };
        let deadline = Instant::now() + DEADLINE;
        let mut planner = Planner::default();
        while !survey.replan(&mut watches, &mut planner, &options.settings)
            && Instant::now() < deadline
        {
            timeout(POLL, watches.changed.wait()).await.ok();
        }
        Ok(survey)
    }

    /// Plans once more, and returns whether every question had its answer.
    fn replan(
        &mut self,
        watches: &mut Watches,
        planner: &mut Planner,
        settings: &Settings,
    ) -> bool {
        let forwarding =
            self.networks.iter().map(|(name, view)| (name.clone(), view.forwarding())).collect();
        let known = watches.probes.observations().clone();
        watches.plan(planner, settings, &forwarding);
        self.plan = planner.plan().clone();

        let mut is_answered = true;
        for (name, plan) in &self.plan.clusters {
            let Some(view) = self.networks.get(&plan.network) else { continue };
            watches.ask(name, plan, view.prober.as_ref());
            let is_health = |probe: &&Probe| matches!(probe, Probe::Health(_));
            let wanted = &plan.subscriptions;
            let mut awaited: Vec<&Probe> = wanted.probes.keys().collect();
            if view.prober.is_none() {
                // Nodes that cannot be asked count as healthy, and nothing is known of their ports.
                awaited.retain(is_health);
                let assumed = awaited.iter().map(|probe| (**probe, ProbeResult::Up));
                watches.probes.observations().probes.extend(assumed);
            }
            is_answered &= if plan.listed.services {
                awaited.iter().all(|probe| known.probes.contains_key(*probe))
                    && plan.is_gateway_api_complete()
                    && plan.listed.ingresses
                    && plan.served.values().all(|served| plan.is_complete(served))
                    && wanted.dns_names.iter().all(|name| known.names.contains_key(&**name))
            } else {
                self.readers[name].state().error.is_some()
            };
        }
        is_answered
    }

    /// Returns the rules for all networks, as one script for `nft -f`. `daemon` is the report of a
    /// running kindlb.
    pub async fn rules(&self, daemon: Option<&Report>) -> Result<String> {
        let mut header = String::new();
        let mut segments: Vec<Segment> = Vec::new();
        for (name, view) in &self.networks {
            self.check_read(name)?;
            let reported =
                daemon.iter().flat_map(|report| &report.networks).find(|known| known.name == *name);
            let mut segment = self.segment(name, view, reported.and_then(|network| network.access));
            // Each container calls its link the same, and here they all stand in one table.
            if segments.iter().any(|other| other.site.interface == segment.site.interface) {
                segment.site.interface.clone_from(name);
            }
            let place = match &view.forwarder {
                Some(helper) => format!("the container {}, and not for this machine", helper.name),
                None => "the host forwarder".to_owned(),
            };
            header += &format!(
                "# {}\n",
                printable(&format!("The rules of the network {name} are for {place}."))
            );
            segments.push(segment);
        }
        if !self.plan.proxy_sockets().is_empty() {
            header += "# The ways to and from the proxy are left out, because only its process knows their ports.\n";
        }
        segments.retain(|segment| !segment.frontends.is_empty());
        PodRoutes::adopt(&host::installed_routes().await.unwrap_or_default()).follow(&mut segments);
        let replace = |table: Table, rules: &Ruleset| {
            let changes = [diff::removal(), diff::reload(&Listing::default(), rules)].concat();
            text::script(table, &changes)
        };
        let mut script = header + &replace(Table::Inet, &build::ruleset(&segments));
        let bridge = host::bridge_table(&segments, &Listing::default()).await?;
        if !bridge.chains.is_empty() {
            script += &replace(Table::Bridge, &bridge);
        }
        Ok(script)
    }

    fn segment(&self, name: &str, view: &NetworkView, access: Option<Access>) -> Segment {
        let network = &self.inventory.networks[name];
        let Some(helper) = &view.forwarder else {
            let bridge = view.bridge.as_ref().unwrap_or(&network.bridge);
            let site = bridge_site(&self.inventory, network, bridge);
            return Segment { site, frontends: self.plan.frontends(name) };
        };
        let machine = access.and_then(|access| machine_address(network, access, &self.engine.info));
        container_segment(
            &self.inventory,
            network,
            &self.plan,
            helper,
            view.relays.clone(),
            machine,
        )
    }

    /// Fails if a cluster on the network could not be read.
    fn check_read(&self, network: &str) -> Result<()> {
        let mut clusters = self.plan.clusters.iter();
        let Some((name, _)) =
            clusters.find(|(_, plan)| plan.network == network && !plan.listed.services)
        else {
            return Ok(());
        };
        let error = self.readers[name].state().error;
        let cause = error.as_deref().unwrap_or("its API server does not answer");
        Err(failure(
            format!("cannot read the cluster {name}: {cause}"),
            "name the others with --cluster",
        ))
    }
}
