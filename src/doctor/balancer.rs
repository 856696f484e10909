//! The checks common to all balancers, from the rules to the address.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use futures::future::join_all;

use super::context::Context;
use super::{Diagnosis, Finding, Status};
use crate::daemon::is_routed;
use crate::forward::Kernel;
use crate::forward::container::ContainerKernel;
use crate::forward::host::{self, HostKernel};
use crate::forward::routing::Route;
use crate::forward::rules::Listing;
use crate::model::text::{join, shorten};
use crate::model::{
    Access, Balancer, Front, Frontend, Network, Owner, OwnerKind, Port, ProbeResult, Protocol,
    Published, Routing, System,
};
use crate::os;
use crate::plan::access::parse_portmaps;
use crate::plan::service::remedy_for_silence;
use crate::probe::{Check, Prober};
use crate::task::Wake;

const RETRY: &str =
    "kindlb puts it back by itself, so try again; if it stays so, read kindlb's log";

fn start() -> String {
    format!(
        "start kindlb, which puts it back: {}, or without privileges for the container forwarder",
        System::THIS.privileged("kindlb start")
    )
}

/// Each network's installed rules, and how this machine reaches its forwarder.
pub struct Installed(BTreeMap<String, Contents>);

struct Contents {
    /// `None` if this user may not read the rules.
    rules: Option<Listing>,
    routes: BTreeSet<Route>,
    access: Access,
}

impl Installed {
    pub async fn read(context: &Context) -> Self {
        let (survey, mut networks) = (&context.survey, BTreeMap::new());
        for (name, view) in &survey.networks {
            let (rules, routes) = match view.forwarder.clone() {
                Some(helper) => {
                    match ContainerKernel::attach(&survey.engine, helper, Wake::default()).await {
                        Ok(mut kernel) => (kernel.list().await.ok(), kernel.routes().await),
                        Err(error) => (None, Err(error)),
                    }
                }
                None => (
                    async { HostKernel::open(Wake::default()).await?.list().await }.await.ok(),
                    host::installed_routes().await,
                ),
            };
            let access = match context.access(name) {
                Some(access) => access,
                None if view.bridge.is_some()
                    || is_routed(&survey.inventory.networks[name], &survey.engine.info).await =>
                {
                    Access::Direct
                }
                None if context.options.port_mapping => Access::Portmap,
                None => Access::Tunnel,
            };
            networks.insert(
                name.clone(),
                Contents { rules, routes: routes.unwrap_or_default(), access },
            );
        }
        Self(networks)
    }
}

pub struct BalancerWalk<'a> {
    context: &'a Context,
    balancer: &'a Balancer,
    published: &'a Published,
    network: &'a Network,
    contents: &'a Contents,
}

impl<'a> BalancerWalk<'a> {
    /// Returns `None` if no node of the balancer's network is running.
    pub fn new(
        context: &'a Context,
        installed: &'a Installed,
        balancer: &'a Balancer,
        published: &'a Published,
    ) -> Option<Self> {
        let inventory = &context.survey.inventory;
        let network =
            inventory.networks.get(&inventory.clusters.get(&*balancer.owner.cluster)?.network)?;
        Some(Self {
            context,
            balancer,
            published,
            network,
            contents: installed.0.get(&network.name)?,
        })
    }

    /// `owner` is the balancer's own, or one of the Ingresses that share it.
    pub async fn run_for(&self, owner: &Owner, diagnosis: &mut Diagnosis) -> Option<()> {
        let subject = owner.to_string();
        diagnosis.note("rules", &subject, self.rules())?;
        if self.published.portmaps.is_some() || self.contents.access != Access::Direct {
            diagnosis.note("portmap", &subject, self.portmaps().await)?;
        }
        if self.contents.access == Access::Tunnel {
            diagnosis.note("alias", &subject, self.aliases())?;
        }
        diagnosis.note("address", &subject, self.address().await)
    }

    fn rules(&self) -> Finding {
        let help = if self.context.report.is_some() { RETRY.to_owned() } else { start() };
        let holds = |front: &Front| {
            self.contents.routes.iter().any(
                |route| matches!(route, Route::Local { address, .. } if *address == front.address),
            )
        };
        if let Some((front, _)) = self.balancer.frontends.iter().find(|(front, _)| !holds(front)) {
            return Finding::failed(format!("no forwarder holds {}", front.address), help);
        }
        let Some(rules) = &self.contents.rules else {
            return Finding::skipped("its routes are in place; reading the rules needs root");
        };
        let loaded = rules.frontends();
        let differs = |(front, wanted): &&(Front, Frontend)| match loaded.get(front) {
            // Which nodes a port has while none of them answers depends on its history.
            Some(_) if self.balancer.closed.contains_key(front) => false,
            // Only the daemon knows the ports of its proxy.
            Some(_) if self.balancer.owner.kind.uses_proxy() && !wanted.routing.to_pods => false,
            // The daemon may still keep routes for connections from an earlier mode.
            Some(found) => {
                *found != Frontend { routing: wanted.routing.and(found.routing), ..wanted.clone() }
            }
            None => true,
        };
        match (
            self.balancer.frontends.iter().find(differs),
            rules.chains.iter().find(|(_, rules)| rules.is_empty()),
        ) {
            (Some((front, _)), _) => {
                Finding::failed(format!("the rules for {front} are missing or out of date"), help)
            }
            (_, Some((chain, _))) => {
                Finding::failed(format!("the chain {chain} has been emptied"), help)
            }
            _ => Finding::ok(format!(
                "the kernel holds what the {} calls for",
                self.balancer.owner.kind
            )),
        }
    }

    async fn portmaps(&self) -> Finding {
        let portmaps = self
            .published
            .portmaps
            .as_deref()
            .and_then(|annotation| parse_portmaps(annotation).ok());
        // Another writer may keep removing the annotation.
        let reported = self
            .context
            .report_on(&self.balancer.owner)
            .into_iter()
            .flat_map(|report| &report.ports);
        let reported = reported.filter_map(|port| {
            Some((Port { number: port.port, protocol: port.protocol }, port.portmap?))
        });
        let portmaps = portmaps.unwrap_or_else(|| reported.collect());
        if portmaps.is_empty() {
            return self.lacks("it has no portmaps");
        }
        if self.context.survey.engine.info.own_container.is_some() {
            return Finding::skipped("from a container, the machine's 127.0.0.1 is out of reach");
        }
        let is_closed = |port: &Port| self.balancer.closed.keys().any(|front| front.port == *port);
        let tcp = portmaps
            .into_iter()
            .filter(|(port, _)| port.protocol == Protocol::Tcp && !is_closed(port));
        connect(tcp.map(|(_, portmap)| portmap).collect(), &start()).await
    }

    fn aliases(&self) -> Finding {
        let local = os::local_addresses().unwrap_or_default();
        match self
            .balancer
            .addresses
            .iter()
            .find(|address| local.iter().all(|entry| entry.address != **address))
        {
            Some(address) => self.lacks(&format!("{address} is not an alias on this machine")),
            None => Finding::ok("this machine holds its addresses"),
        }
    }

    /// Takes the remedy from the condition, where the daemon has recorded the cause.
    fn lacks(&self, what: &str) -> Finding {
        let condition = self.published.false_condition();
        let otherwise = format!(
            "start kindlb as {}, or `kindlb connect` where it runs on the other side of WSL2",
            os::PRIVILEGE
        );
        Finding::failed(what, condition.map_or(otherwise, |condition| condition.message.clone()))
    }

    async fn address(&self) -> Finding {
        if self.contents.access == Access::Portmap {
            return Finding::skipped(
                "with portmap access only the portmaps answer on this machine",
            );
        }
        let subnets = &self.network.subnets;
        let tcp = || {
            self.balancer.frontends.iter().filter(|(front, _)| {
                front.port.protocol == Protocol::Tcp && !self.balancer.closed.contains_key(front)
            })
        };
        if let Some((front, _)) = tcp().find(|(_, frontend)| {
            !subnets.iter().any(|subnet| frontend.sources.admit(subnet.gateway))
        }) {
            let gateway = subnets
                .iter()
                .find(|subnet| subnet.family() == front.family())
                .map(|subnet| ipnet::IpNet::from(subnet.gateway));
            let help = format!(
                "add {}, which this machine counts as, to loadBalancerSourceRanges",
                join(gateway, "")
            );
            return Finding::failed(
                format!("the source ranges of {front} leave this machine out"),
                help,
            );
        }
        let help = match (&self.context.report, System::THIS) {
            (None, _) => start(),
            (Some(_), _)
                if self.balancer.owner.kind == OwnerKind::Service
                    && tcp().any(|(_, frontend)| frontend.routing.to_pods) =>
            {
                format!("check that the pods listen on the targetPort; {}", remedy_for_silence())
            }
            (Some(_), System::Linux) => {
                "look for a firewall rule that stops it: `sudo nft list ruleset`".to_owned()
            }
            (Some(_), System::MacOs | System::Windows) => {
                "look for a firewall that stops it".to_owned()
            }
        };
        let targets: Vec<SocketAddr> = tcp().map(|(front, _)| front.socket()).collect();
        let finding = connect(targets.clone(), &help).await;
        // A port may have no NodePort, so this can be the first hop to find it closed.
        if finding.status == Status::Failed
            && tcp().all(|(_, frontend)| frontend.routing != Routing::ORDINARY)
        {
            let checks = targets.iter().map(|target| Prober::Local.check(Check::Connect, *target));
            if join_all(checks).await.contains(&Some(ProbeResult::Up)) {
                return Finding::warning(finding.detail + ", while other ports answer", None);
            }
        }
        finding
    }
}

async fn connect(targets: Vec<SocketAddr>, help: &str) -> Finding {
    if targets.is_empty() {
        return Finding::skipped("there is no TCP port to try at this hop");
    }
    for target in &targets {
        match Prober::Local.check(Check::Connect, *target).await {
            Some(ProbeResult::Up) => {}
            Some(ProbeResult::Refused) => {
                return Finding::failed(format!("{target} refuses connections"), help);
            }
            _ => return Finding::failed(format!("{target} does not answer"), help),
        }
    }
    Finding::ok(format!("connected to {}", shorten(&join(targets, ", "), 120)))
}
