//! The checks common to all balancers, from the rules to the address.

use std::cell::{LazyCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

use futures::future::join_all;
use ipnet::IpNet;
use tokio::sync::OnceCell;

use super::connect::{self, Outcome, Path};
use super::state::end_faults_help;
use super::{Diagnosis, Finding, Status};
use crate::daemon::{Installed, Survey};
use crate::forward::routing::Route;
use crate::model::text::{join, join_first};
use crate::model::{
    Access, Balancer, BalancerReport, Front, Frontend, Network, Owner, OwnerKind, Port, Protocol,
    Published, Routing, State, System,
};
use crate::os;
use crate::plan::Served;
use crate::plan::access::parse_portmaps;
use crate::plan::service::remedy_for_silence;

/// A degraded Service may have a bad pod behind its NodePort, which one attempt can hit.
const RETRIES: usize = 12;
const RETRY: &str =
    "kindlb puts it back by itself, so try again; if it stays so, see `kindlb logs`";

fn start() -> String {
    format!(
        "start kindlb, which puts it back: {}, or without privileges for the container forwarder",
        System::THIS.privileged("kindlb start")
    )
}

pub struct Balancers<'a> {
    survey: &'a Survey,
    /// All Ingresses of a cluster share a balancer, which is walked once.
    walked: RefCell<HashMap<Owner, Rc<OnceCell<Diagnosis>>>>,
    local_addresses: LazyCell<io::Result<HashSet<IpAddr>>>,
}

impl<'a> Balancers<'a> {
    pub fn new(survey: &'a Survey) -> Self {
        let list = || Ok(os::local_addresses()?.iter().map(|entry| entry.address).collect());
        Self { survey, walked: RefCell::default(), local_addresses: LazyCell::new(list) }
    }

    pub async fn walk(&self, diagnosis: &mut Diagnosis, served: &Served) -> Option<()> {
        let cell =
            self.walked.borrow_mut().entry(served.balancer.owner.clone()).or_default().clone();
        let walking = || async {
            let mut own = Diagnosis::default();
            self.walk_hops(&mut own, served).await;
            own
        };
        let mut checks = cell.get_or_init(walking).await.checks.iter();
        checks.try_for_each(|check| diagnosis.note(check.hop, &served.owner, check.finding.clone()))
    }

    async fn walk_hops(&self, diagnosis: &mut Diagnosis, served: &Served) -> Option<()> {
        let Self { survey, local_addresses, .. } = self;
        let network = survey.network_of(&served.owner);
        let installed = survey.installed(&served.owner).await;
        let (Some(network), Some(installed)) = (network, installed) else {
            let finding = Finding::failed("no node of its network runs", "run `docker start NODE`");
            return diagnosis.note("rules", "", finding);
        };
        let (report, published) = (survey.report_on(&served.owner), served.published());
        let balancer = &served.balancer;
        let id = balancer.owner.clone().into();
        let has_fault = survey.report().is_some_and(|all| all.faults_on(&id).next().is_some());
        let hops = Hops { balancer, network, report, published, installed, has_fault };

        diagnosis.note("rules", "", hops.rules())?;
        if hops.published.portmaps.is_some() || installed.access != Access::Direct {
            let is_in_container = survey.engine.info.own_container.is_some();
            diagnosis.note("portmap", "", hops.portmaps(is_in_container).await)?;
        }
        if installed.access == Access::Tunnel {
            diagnosis.note("alias", "", hops.aliases(local_addresses))?;
        }
        diagnosis.note("address", "", hops.address().await)
    }
}

struct Hops<'a> {
    balancer: &'a Balancer,
    network: &'a Network,
    /// This is `None` without a daemon.
    report: Option<&'a BalancerReport>,
    published: Published,
    installed: &'a Installed,
    has_fault: bool,
}

impl Hops<'_> {
    fn rules(&self) -> Finding {
        let Balancer { owner, frontends, closed, .. } = self.balancer;
        let help = if self.report.is_some() { RETRY.to_owned() } else { start() };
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
        let differs =
            |(front, wanted): &&(Front, Frontend)| match self.installed.frontends.get(front) {
                // A daemon chooses the backends by its own probes, and repairs its rules by itself.
                Some(_) if self.report.is_some() => false,
                // Which nodes a port has while none of them answers depends on its history.
                Some(_) if closed.contains_key(front) => false,
                // Only the daemon knows the ports of its proxy.
                Some(_) if owner.kind.uses_proxy() && !wanted.routing.to_pods => false,
                // The daemon may still keep routes for connections from an earlier mode.
                Some(found) => {
                    *found
                        != Frontend { routing: wanted.routing.and(found.routing), ..wanted.clone() }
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

    async fn portmaps(&self, is_in_container: bool) -> Finding {
        let annotation = self.published.portmaps.as_deref();
        let mut portmaps = match self.report {
            Some(report) => (report.ports.iter())
                .filter_map(|own| {
                    Some((Port { number: own.port, protocol: own.protocol }, own.portmap?))
                })
                .collect(),
            None => annotation.and_then(|text| parse_portmaps(text).ok()).unwrap_or_default(),
        };
        if portmaps.is_empty() {
            return self.lacks("it has no portmaps");
        }
        if is_in_container {
            return Finding::skipped("from a container, the machine's 127.0.0.1 is out of reach");
        }
        portmaps.retain(|port, _| self.is_tried(*port));
        let attempts = self.attempt_all(portmaps.into_values(), Path::Relayed).await;
        let help = if self.report.is_some() { RETRY.to_owned() } else { start() };
        let finding = self.judge(&attempts, &help);
        self.kept_out().filter(|_| finding.status == Status::Failed).unwrap_or(finding)
    }

    fn aliases(&self, local: &io::Result<HashSet<IpAddr>>) -> Finding {
        let local = match local {
            Ok(local) => local,
            Err(error) => return Finding::of_unlisted_interfaces(error),
        };
        match self.balancer.addresses.iter().find(|address| !local.contains(*address)) {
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

    /// Returns a failure if the source ranges leave this machine out.
    fn kept_out(&self) -> Option<Finding> {
        let subnets = &self.network.subnets;
        let admits = |frontend: &Frontend| {
            subnets.iter().any(|subnet| frontend.sources.admit(subnet.gateway))
        };
        let (front, _) = self.tried().find(|(_, frontend)| !admits(frontend))?;
        let subnet = subnets.iter().find(|subnet| subnet.family() == front.family());
        let own = join(subnet.map(|subnet| IpNet::from(subnet.gateway)), "");
        Some(Finding::failed(
            format!("the source ranges of {front} leave this machine out"),
            format!("add {own}, which this machine counts as, to loadBalancerSourceRanges"),
        ))
    }

    async fn address(&self) -> Finding {
        let path = match self.installed.access {
            Access::Direct => Path::Direct,
            Access::Tunnel => Path::Relayed,
            Access::Portmap => {
                return Finding::skipped(
                    "with portmap access only the portmaps answer on this machine",
                );
            }
        };
        if let Some(kept_out) = self.kept_out() {
            return kept_out;
        }
        let goes_to_pods = self.tried().any(|(_, frontend)| frontend.routing.to_pods);
        let help = if self.report.is_none() {
            start()
        } else if self.balancer.owner.kind == OwnerKind::Service && goes_to_pods {
            format!("check that the pods listen on the targetPort; {}", remedy_for_silence())
        } else if System::THIS == System::Linux {
            "look for a firewall rule that stops it: `sudo nft list ruleset`".to_owned()
        } else {
            "look for a firewall that stops it".to_owned()
        };
        let attempts = self.attempt_all(self.tried().map(|(front, _)| front.socket()), path).await;
        let finding = self.judge(&attempts, &help);
        // A port may have no NodePort, so this can be the first hop to find it closed.
        if finding.status == Status::Failed
            && self.tried().all(|(_, frontend)| frontend.routing != Routing::ORDINARY)
            && attempts.iter().any(|(_, outcome)| *outcome == Outcome::Answered)
        {
            return Finding::warning(finding.detail + ", while other ports answer", None);
        }
        finding
    }

    async fn attempt_all(
        &self,
        targets: impl Iterator<Item = SocketAddr>,
        path: Path,
    ) -> Vec<(SocketAddr, Outcome)> {
        let is_degraded = self.report.is_some_and(|report| report.state == State::Degraded);
        let attempt = |target| async move {
            let first = connect::attempt(target, path).await;
            if !(first.is_failure() && is_degraded) {
                return (target, first);
            }
            let more = join_all((0..RETRIES).map(|_| connect::attempt(target, path))).await;
            (target, more.into_iter().find(|outcome| !outcome.is_failure()).unwrap_or(first))
        };
        join_all(targets.map(attempt)).await
    }

    fn judge(&self, attempts: &[(SocketAddr, Outcome)], help: &str) -> Finding {
        // The daemon's own probes cross the relays, and are spared the faults.
        let has_answered = self.report.is_some_and(|report| report.state.answers());
        let mut finding = judge(attempts, has_answered, help);
        if finding.status == Status::Failed && has_answered && self.has_fault {
            let help = end_faults_help(&self.balancer.owner.clone().into());
            finding.help = Some(format!("the fault above may be the cause; {help}"));
        }
        finding
    }

    /// A port that is known to be closed has a finding already. The daemon's probes come first.
    fn is_tried(&self, port: Port) -> bool {
        let is_closed = match self.report {
            Some(report) => report.ports.iter().any(|own| {
                (own.port, own.protocol) == (port.number, port.protocol) && own.problem.is_some()
            }),
            None => self.balancer.closed.keys().any(|front| front.port == port),
        };
        port.protocol == Protocol::Tcp && !is_closed
    }

    fn tried(&self) -> impl Iterator<Item = &(Front, Frontend)> {
        self.balancer.frontends.iter().filter(|(front, _)| self.is_tried(front.port))
    }
}

/// A relay that accepts proves nothing, unless the daemon has had an answer through it.
fn judge(attempts: &[(SocketAddr, Outcome)], has_answered: bool, help: &str) -> Finding {
    if attempts.is_empty() {
        return Finding::skipped("there is no TCP port to try at this hop");
    }
    match attempts.iter().find(|(_, outcome)| outcome.is_failure()) {
        Some((target, outcome @ Outcome::Closed)) => {
            let help = "its relay gets no further: check that the pods listen on the targetPort, and see `kindlb logs`";
            return Finding::failed(format!("{target} {outcome}"), help);
        }
        Some((target, outcome)) => return Finding::failed(format!("{target} {outcome}"), help),
        None => {}
    }
    let targets = join_first(4, attempts.iter().map(|(target, _)| target), ", ");
    if has_answered || attempts.iter().all(|(_, outcome)| *outcome == Outcome::Answered) {
        Finding::ok(format!("connected to {targets}"))
    } else {
        Finding::skipped(format!("a relay accepts at {targets}, which says nothing of the rest"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relay_that_accepts_passes_only_with_an_answer_from_behind_it() {
        for (outcome, has_answered, expected) in [
            (Outcome::Held, false, Status::Skipped),
            (Outcome::Held, true, Status::Ok),
            (Outcome::Answered, false, Status::Ok),
            (Outcome::Closed, true, Status::Failed),
        ] {
            let attempts = [(SocketAddr::from(([127, 0, 0, 1], 80)), outcome)];
            assert_eq!(judge(&attempts, has_answered, "").status, expected, "{outcome}");
        }
    }
}
