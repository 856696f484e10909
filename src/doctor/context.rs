//! The inputs of all checks: a survey of the engine and the clusters, and the daemon's report.

use std::collections::{BTreeMap, BTreeSet};

use tokio::sync::OnceCell;

use crate::control::Peer;
use crate::daemon::{NetworkView, Survey, is_routed, options_in_force};
use crate::engine::Engine;
use crate::forward::Kernel;
use crate::forward::container::ContainerKernel;
use crate::forward::host::{self, HostKernel};
use crate::forward::routing::Route;
use crate::forward::rules::Listing;
use crate::model::{Access, BalancerReport, NetworkReport, Owner, PortReport, Report};
use crate::plan::Options;
use crate::plan::access::choice::given_access;
use crate::task::Wake;

pub(super) struct Context {
    pub survey: Survey,
    pub options: Options,
    /// The daemon's report, if one runs.
    pub report: Option<Report>,
    /// Why the daemon cannot be asked, if one seems to be there.
    pub daemon_error: Option<anyhow::Error>,
    installed: OnceCell<BTreeMap<String, Installed>>,
}

/// What a network's forwarder holds, and how this machine reaches it.
pub(super) struct Installed {
    /// `None` if this user may not read the rules.
    pub rules: Option<Listing>,
    pub routes: BTreeSet<Route>,
    pub access: Access,
}

impl Context {
    pub async fn gather(given: Options) -> anyhow::Result<Self> {
        let engine = Engine::discover().await?;
        let (daemon, mut daemon_error) = match Peer::find(Some(&engine.info.address)).await {
            Ok(daemon) => (daemon, None),
            Err(error) => (None, Some(error)),
        };
        let options = options_in_force(given, daemon.as_ref());
        let report = match daemon {
            Some(daemon) => daemon.report().await.map_err(|error| daemon_error = Some(error)).ok(),
            None => None,
        };
        let survey = Survey::take(engine, &options).await?;
        Ok(Self { survey, options, report, daemon_error, installed: OnceCell::new() })
    }

    pub fn reported(&self, network: &str) -> Option<&NetworkReport> {
        self.report.as_ref()?.network(network)
    }

    pub fn report_on(&self, owner: &Owner) -> Option<&BalancerReport> {
        self.report.as_ref()?.balancer(owner)
    }

    pub fn reported_ports(&self, owner: &Owner) -> &[PortReport] {
        self.report_on(owner).map_or(&[], |report| &report.ports)
    }

    /// Returns `None` if no node of the owner's network is running.
    pub fn view_for(&self, owner: &Owner) -> Option<&NetworkView> {
        self.survey.networks.get(&self.survey.plan.clusters.get(&*owner.cluster)?.network)
    }

    /// Returns the access that the daemon has, or that one would have without a probe.
    pub fn access(&self, network: &str) -> Option<Access> {
        let given = || Some(given_access(&self.options, &self.survey.engine.info)?.0);
        self.reported(network).and_then(|network| network.access).or_else(given)
    }

    /// The forwarders are read once, when the first walk gets this far.
    pub async fn installed(&self, network: &str) -> Option<&Installed> {
        self.installed.get_or_init(|| self.read_forwarders()).await.get(network)
    }

    async fn read_forwarders(&self) -> BTreeMap<String, Installed> {
        let Survey { engine, inventory, networks, .. } = &self.survey;
        let mut installed = BTreeMap::new();
        for (name, view) in networks {
            let (rules, routes) = match view.forwarder.clone() {
                Some(helper) => {
                    match ContainerKernel::attach(engine, helper, Wake::default()).await {
                        Ok(mut kernel) => (kernel.list().await.ok(), kernel.routes().await),
                        Err(error) => (None, Err(error)),
                    }
                }
                None => {
                    let listing = async { HostKernel::open(Wake::default()).await?.list().await };
                    (listing.await.ok(), host::installed_routes().await)
                }
            };
            let access = match self.access(name) {
                Some(access) => access,
                None if view.bridge.is_some() => Access::Direct,
                None if is_routed(&inventory.networks[name], &engine.info).await => Access::Direct,
                None if self.options.port_mapping => Access::Portmap,
                None => Access::Tunnel,
            };
            let routes = routes.unwrap_or_default();
            installed.insert(name.clone(), Installed { rules, routes, access });
        }
        installed
    }
}
