//! The checks common to all balancers, from the rules to the address.

use std::net::SocketAddr;

use futures::future::join_all;
use ipnet::IpNet;

use super::{Diagnosis, Finding, Status};
use crate::daemon::{Installed, Survey};
use crate::forward::routing::Route;
use crate::model::text::{join, shorten};
use crate::model::{
    Access, Balancer, Front, Frontend, Network, OwnerKind, Port, ProbeResult, Protocol, Published,
    Routing, System,
};
use crate::os;
use crate::plan::Served;
use crate::plan::access::parse_portmaps;
use crate::plan::service::remedy_for_silence;
use crate::probe::{Check, Prober};

const RETRY: &str =
    "kindlb puts it back by itself, so try again; if it stays so, read kindlb's log";

fn start() -> String {
    format!(
        "start kindlb, which puts it back: {}, or without privileges for the container forwarder",
        System::THIS.privileged("kindlb start")
    )
}

pub async fn walk(diagnosis: &mut Diagnosis, survey: &Survey, served: &Served) -> Option<()> {
    let cluster = survey.inventory.clusters.get(&*served.owner.cluster)?;
    let network = survey.inventory.networks.get(&cluster.network)?;
    let installed = survey.installed(network).await?;
    let published = served.published();
    let hops = Hops { survey, balancer: &served.balancer, published, installed };

    diagnosis.note("rules", &served.owner, hops.rules())?;
    if hops.published.portmaps.is_some() || installed.access != Access::Direct {
        diagnosis.note("portmap", &served.owner, hops.portmaps().await)?;
    }
    if installed.access == Access::Tunnel {
        diagnosis.note("alias", &served.owner, hops.aliases())?;
    }
    diagnosis.note("address", &served.owner, hops.address(network).await)
}

struct Hops<'a> {
    survey: &'a Survey,
    balancer: &'a Balancer,
    published: Published,
    installed: &'a Installed,
}

impl Hops<'_> {
    fn rules(&self) -> Finding {
        let Balancer { owner, frontends, closed, .. } = self.balancer;
        let help = if self.survey.report().is_some() { RETRY.to_owned() } else { start() };
        let holds = |front: &Front| {
            self.installed.routes.iter().any(
                |route| matches!(route, Route::Local { address, .. } if *address == front.address),
            )
        };
        if let Some((front, _)) = frontends.iter().find(|(front, _)| !holds(front)) {
            return Finding::failed(format!("no forwarder holds {}", front.address), help);
        }
        let Some(rules) = &self.installed.rules else {
            return Finding::skipped("its routes are in place; reading the rules needs root");
        };
        let loaded = rules.frontends();
        let differs = |(front, wanted): &&(Front, Frontend)| match loaded.get(front) {
            // Which nodes a port has while none of them answers depends on its history.
            Some(_) if closed.contains_key(front) => false,
            // Only the daemon knows the ports of its proxy.
            Some(_) if owner.kind.uses_proxy() && !wanted.routing.to_pods => false,
            // The daemon may still keep routes for connections from an earlier mode.
            Some(found) => {
                *found != Frontend { routing: wanted.routing.and(found.routing), ..wanted.clone() }
            }
            None => true,
        };
        if let Some((front, _)) = frontends.iter().find(differs) {
            let detail = format!("the rules for {front} are missing or out of date");
            return Finding::failed(detail, help);
        }
        match rules.chains.iter().find(|(_, rules)| rules.is_empty()) {
            Some((chain, _)) => {
                Finding::failed(format!("the chain {chain} has been emptied"), help)
            }
            None => Finding::ok(format!("the kernel holds what the {} calls for", owner.kind)),
        }
    }

    async fn portmaps(&self) -> Finding {
        let annotation = self.published.portmaps.as_deref();
        let annotated = annotation.and_then(|annotation| parse_portmaps(annotation).ok());
        // Another writer may keep removing the annotation.
        let reported = self.survey.reported_ports(&self.balancer.owner).iter().filter_map(|port| {
            Some((Port { number: port.port, protocol: port.protocol }, port.portmap?))
        });
        let mut portmaps = annotated.unwrap_or_else(|| reported.collect());
        if portmaps.is_empty() {
            return self.lacks("it has no portmaps");
        }
        if self.survey.engine.info.own_container.is_some() {
            return Finding::skipped("from a container, the machine's 127.0.0.1 is out of reach");
        }
        let is_closed = |port: &Port| self.balancer.closed.keys().any(|front| front.port == *port);
        portmaps.retain(|port, _| port.protocol == Protocol::Tcp && !is_closed(port));
        connect(&Vec::from_iter(portmaps.into_values()), &start()).await
    }

    fn aliases(&self) -> Finding {
        let local = os::local_addresses().unwrap_or_default();
        let is_local = |address| local.iter().any(|entry| entry.address == address);
        match self.balancer.addresses.iter().find(|address| !is_local(**address)) {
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

    async fn address(&self, network: &Network) -> Finding {
        if self.installed.access == Access::Portmap {
            return Finding::skipped(
                "with portmap access only the portmaps answer on this machine",
            );
        }
        let (Balancer { owner, frontends, closed, .. }, subnets) =
            (self.balancer, &network.subnets);
        let is_tried =
            |front: &Front| front.port.protocol == Protocol::Tcp && !closed.contains_key(front);
        let tcp = || frontends.iter().filter(|(front, _)| is_tried(front));
        for (front, frontend) in tcp() {
            if !subnets.iter().any(|subnet| frontend.sources.admit(subnet.gateway)) {
                let subnet = subnets.iter().find(|subnet| subnet.family() == front.family());
                let own = join(subnet.map(|subnet| IpNet::from(subnet.gateway)), "");
                return Finding::failed(
                    format!("the source ranges of {front} leave this machine out"),
                    format!("add {own}, which this machine counts as, to loadBalancerSourceRanges"),
                );
            }
        }
        let goes_to_pods = tcp().any(|(_, frontend)| frontend.routing.to_pods);
        let help = if self.survey.report().is_none() {
            start()
        } else if owner.kind == OwnerKind::Service && goes_to_pods {
            format!("check that the pods listen on the targetPort; {}", remedy_for_silence())
        } else if System::THIS == System::Linux {
            "look for a firewall rule that stops it: `sudo nft list ruleset`".to_owned()
        } else {
            "look for a firewall that stops it".to_owned()
        };
        let targets: Vec<SocketAddr> = tcp().map(|(front, _)| front.socket()).collect();
        let finding = connect(&targets, &help).await;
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

async fn connect(targets: &[SocketAddr], help: &str) -> Finding {
    if targets.is_empty() {
        return Finding::skipped("there is no TCP port to try at this hop");
    }
    for target in targets {
        let outcome = match Prober::Local.check(Check::Connect, *target).await {
            Some(ProbeResult::Up) => continue,
            Some(ProbeResult::Refused) => "refuses connections",
            _ => "does not answer",
        };
        return Finding::failed(format!("{target} {outcome}"), help);
    }
    Finding::ok(format!("connected to {}", shorten(&join(targets, ", "), 120)))
}
