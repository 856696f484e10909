//! One look at the daemon, the clusters and their plan, for `rules` and `doctor`. It changes nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use super::network::{bridge_site, container_segment, is_routed, local_bridge, machine_addresses};
use super::options::options_of;
use super::state::{ClusterName, NetworkName};
use super::watches::Watches;
use crate::cluster::{Permission, Reader};
use crate::control::Peer;
use crate::engine::{Engine, Helper, HelperRole};
use crate::error::failure;
use crate::forward::container::ContainerKernel;
use crate::forward::host::{self, HostKernel};
use crate::forward::routing::Route;
use crate::forward::rules::{Listing, Ruleset, Table, build, diff, text};
use crate::forward::{Kernel, PodRoutes, Segment};
use crate::model::text::printable;
use crate::model::{
    Access, BalancerReport, Frontends, Inventory, Network, NetworkReport, ObjectId, Owner, Probe,
    ProbeResult, Report, RouteReport,
};
use crate::plan::access::choice::given_access;
use crate::plan::{Forwarding, Options, Phase, Plan, Planner, Served};
use crate::probe::Prober;
use crate::task::Wake;

/// Whatever has not answered by then is shown as it stands.
const DEADLINE: Duration = Duration::from_secs(8);
/// A connection error raises no wake-up, so the connections are polled this often.
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Rules,
    /// It goes on without a daemon that does not answer, and leaves the probes to one that does.
    Doctor,
}

pub struct Survey {
    pub engine: Engine,
    /// The running daemon's options, or the given ones if none runs.
    pub options: Options,
    /// The report of a daemon that seems to be there, or why it cannot be asked.
    pub daemon: Option<Result<Report>>,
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
    /// `None` if nothing is probed, or if nodes can be reached neither from here nor through a forwarder.
    pub prober: Option<Prober>,
    installed: OnceCell<Installed>,
}

/// What a network's forwarder holds, and how this machine reaches it.
pub struct Installed {
    /// `None` if this user may not read the rules.
    pub rules: Option<Listing>,
    /// The frontends in `rules`.
    pub frontends: Frontends,
    pub routes: BTreeSet<Route>,
    pub access: Access,
}

impl NetworkView {
    async fn of(network: &Network, engine: &Engine, helpers: &[Helper], probes: bool) -> Self {
        let with_role = |role| {
            helpers
                .iter()
                .filter(move |helper| helper.role == role && helper.network == network.name)
        };
        let forwarder = with_role(HelperRole::Forwarder).find(|helper| helper.running).cloned();
        let bridge = local_bridge(network, &engine.info);
        let prober = match (&bridge, &forwarder) {
            _ if !probes => None,
            (Some(_), _) => Some(Prober::Local),
            (None, Some(helper)) => Prober::in_container(engine, &helper.id).await.ok(),
            (None, None) => None,
        };
        let mut pools: Vec<&Helper> = with_role(HelperRole::Portmap).collect();
        pools.sort_by_key(|pool| &pool.id);
        let relays = pools.iter().flat_map(|pool| pool.addresses.clone()).collect();
        Self { bridge, forwarder, relays, prober, installed: OnceCell::new() }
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
    pub async fn take(given: Options, purpose: Purpose) -> Result<Self> {
        let engine = Engine::discover().await?;
        let found = match Peer::find(Some(&engine.info.address)).await {
            Err(error) if purpose == Purpose::Rules => return Err(error),
            found => found,
        };
        let peer = found.as_ref().ok().and_then(Option::as_ref);
        let options = given.overruled_by(peer.and_then(|peer| options_of(&peer.identity).ok()));
        let probes = purpose == Purpose::Rules || peer.is_none();
        let mut watches = Watches::open(engine.clone(), &options, Permission::ReadOnly).await?;
        watches.refresh();
        let inventory = watches.inventory.clone();
        let helpers = engine.helpers().await?;
        let mut networks = BTreeMap::new();
        for network in inventory.active_networks() {
            let view = NetworkView::of(network, &engine, &helpers, probes).await;
            networks.insert(network.name.clone(), view);
        }
        let (readers, plan) = (watches.readers(), Plan::default());
        let mut survey = Self { engine, options, daemon: None, inventory, readers, networks, plan };
        let deadline = Instant::now() + DEADLINE;
        let mut planner = Planner::default();
        while !survey.replan(&mut watches, &mut planner) && Instant::now() < deadline {
            timeout(POLL, watches.changed.wait()).await.ok();
        }
        // The report comes last, so that it is no older than the objects that were read.
        survey.daemon = match found {
            Ok(Some(peer)) => Some(peer.report().await),
            Ok(None) => None,
            Err(error) => Some(Err(error)),
        };
        Ok(survey)
    }

    /// Plans once more, and returns whether every question had its answer.
    fn replan(&mut self, watches: &mut Watches, planner: &mut Planner) -> bool {
        let forwarding =
            self.networks.iter().map(|(name, view)| (name.clone(), view.forwarding())).collect();
        let known = watches.probes.observations().clone();
        watches.plan(planner, &self.options.settings, &forwarding);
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

    pub fn report(&self) -> Option<&Report> {
        self.daemon.as_ref()?.as_ref().ok()
    }

    pub fn reported(&self, network: &str) -> Option<&NetworkReport> {
        self.report()?.network(network)
    }

    pub fn report_on(&self, owner: &Owner) -> Option<&BalancerReport> {
        self.report()?.balancer(owner)
    }

    pub fn report_on_route(&self, id: &ObjectId) -> Option<&RouteReport> {
        let mut named = self.report()?.routes.iter().filter(|own| *own.name == *id.object.name);
        named.find(|route| route.id().as_ref() == Some(id))
    }

    pub fn served(&self, owner: &Owner) -> Option<&Served> {
        Some(self.plan.clusters.get(&*owner.cluster)?.served.get(owner)?.as_ref())
    }

    pub fn network_of(&self, owner: &Owner) -> Option<&Network> {
        self.inventory.networks.get(&self.inventory.clusters.get(&*owner.cluster)?.network)
    }

    /// Returns `None` if no node of the owner's network is running.
    pub fn view_for(&self, owner: &Owner) -> Option<&NetworkView> {
        self.networks.get(&self.plan.clusters.get(&*owner.cluster)?.network)
    }

    /// Returns the access that the daemon has, or that one would have without a probe.
    pub fn access(&self, network: &str) -> Option<Access> {
        let given = || Some(given_access(&self.options, &self.engine.info)?.0);
        self.reported(network).and_then(|network| network.access).or_else(given)
    }

    /// A forwarder is read once, when it is first asked for.
    pub async fn installed(&self, owner: &Owner) -> Option<&Installed> {
        let network = self.network_of(owner)?;
        let view = self.networks.get(&network.name)?;
        Some(view.installed.get_or_init(|| self.read_forwarder(network, view)).await)
    }

    async fn read_forwarder(&self, network: &Network, view: &NetworkView) -> Installed {
        let (rules, routes) = match view.forwarder.clone() {
            Some(helper) => {
                match ContainerKernel::attach(&self.engine, helper, Wake::default()).await {
                    Ok(mut kernel) => (kernel.list().await.ok(), kernel.routes().await),
                    Err(error) => (None, Err(error)),
                }
            }
            None => {
                let listing = async { HostKernel::open(Wake::default()).await?.list().await };
                (listing.await.ok(), host::installed_routes().await)
            }
        };
        let access = match self.access(&network.name) {
            Some(access) => access,
            None if view.bridge.is_some() => Access::Direct,
            None if is_routed(network, &self.engine.info).await => Access::Direct,
            None if self.options.port_mapping => Access::Portmap,
            None => Access::Tunnel,
        };
        let frontends = rules.as_ref().map(Listing::frontends).unwrap_or_default();
        Installed { rules, frontends, routes: routes.unwrap_or_default(), access }
    }

    /// Returns the rules for all networks, as one script for `nft -f`.
    pub async fn rules(&self) -> Result<String> {
        let mut header = String::new();
        let mut segments: Vec<Segment> = Vec::new();
        for (name, view) in &self.networks {
            self.check_read(name)?;
            let mut segment = self.segment(name, view);
            // Each container calls its link the same, and here they all stand in one table.
            if segments.iter().any(|other| other.site.interface == segment.site.interface) {
                segment.site.interface.clone_from(name);
            }
            let place = match &view.forwarder {
                Some(helper) => format!("the container {}, and not for this machine", helper.name),
                None => "the host forwarder".to_owned(),
            };
            header += &printable(&format!("# The rules of the network {name} are for {place}."));
            header.push('\n');
            segments.push(segment);
        }
        let has_pod_mode = segments.iter().any(|segment| segment.routing().to_pods);
        if has_pod_mode || !self.plan.proxy_sockets().is_empty() {
            header += "# The ways of the proxy and of probes to pods are left out, because only the daemon knows their ports.\n";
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

    fn segment(&self, name: &str, view: &NetworkView) -> Segment {
        let network = &self.inventory.networks[name];
        let Some(helper) = &view.forwarder else {
            let bridge = view.bridge.as_ref().unwrap_or(&network.bridge);
            let site = bridge_site(&self.inventory, network, bridge);
            return Segment { site, frontends: self.plan.frontends(name) };
        };
        let access = self.reported(name).and_then(|network| network.access);
        let machine = machine_addresses(network, access, &self.engine.info);
        let relays = view.relays.clone();
        container_segment(&self.inventory, network, &self.plan, helper, relays, machine)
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
