//! The hops that only a Service has: its spec, its endpoints, and its NodePorts or pods.

use std::collections::BTreeSet;

use super::balancer::Balancers;
use super::{Diagnosis, Finding, proxied, state};
use crate::daemon::Survey;
use crate::model::text::{join, join_first};
use crate::model::{
    Balancer, BalancerReport, ObjectId, Objects, Owner, ProbeResult, Problem, Protocol, Reason,
    Service, State, System,
};
use crate::plan::Served;

pub struct ServiceWalk<'a> {
    pub survey: &'a Survey,
    pub balancers: &'a Balancers<'a>,
    pub objects: &'a Objects,
    pub owner: Owner,
    pub service: &'a Service,
}

impl ServiceWalk<'_> {
    /// Checks the hops, and then notes the state and the Warnings.
    pub async fn run(&self, diagnosis: &mut Diagnosis) -> Option<()> {
        let (id, passed) = (ObjectId::from(self.owner.clone()), self.hops(diagnosis).await);
        let warnings: Vec<&str> = match self.survey.report_on(&self.owner) {
            // A hop that has failed names the state's cause more exactly, and has its remedy.
            Some(report) if passed.is_some() => return state::note(diagnosis, &id, report, &[]),
            Some(report) => report.warnings.iter().map(|warning| &*warning.message).collect(),
            None => {
                let problems = self.survey.served(&self.owner)?.problems();
                problems.iter().map(|problem| &*problem.message).collect()
            }
        };
        state::note_warnings(diagnosis, &id, &warnings, &[]);
        passed
    }

    pub async fn hops(&self, diagnosis: &mut Diagnosis) -> Option<()> {
        let Some(served) = self.survey.served(&self.owner) else {
            return diagnosis.note("service", &self.owner, self.why_unserved());
        };
        let Served { owner, balancer, .. } = served;
        diagnosis.note("service", owner, self.spec(balancer))?;
        let unready = served.as_service().and_then(|plan| plan.readiness.problem.as_ref());
        diagnosis.note("endpoints", owner, self.endpoints(balancer, unready))?;
        let goes_to_pods = balancer.frontends.iter().any(|(_, frontend)| frontend.routing.to_pods);
        let hop = if goes_to_pods { "pods" } else { "nodeport" };
        match self.survey.report_on(&self.owner) {
            // It has no rules yet, or nothing is known of them.
            Some(report) if report.state == State::Pending => return Some(()),
            Some(report) => diagnosis.note(hop, owner, self.reported_backends(report))?,
            None if self.survey.report().is_some() => {
                diagnosis.note("service", owner, proxied::not_taken_up())?
            }
            None => {
                let can_probe =
                    self.survey.view_for(owner).is_some_and(|view| view.prober.is_some());
                let finding = match goes_to_pods {
                    true => self.pods(balancer),
                    false => self.node_ports(balancer, can_probe),
                };
                diagnosis.note(hop, owner, finding)?;
                for finding in self.gaps(balancer).into_iter().filter(|_| can_probe) {
                    diagnosis.note(hop, owner, finding);
                }
            }
        }
        self.balancers.walk(diagnosis, served).await
    }

    /// Reads what the daemon's probes of the NodePorts or the pods have found.
    fn reported_backends(&self, report: &BalancerReport) -> Finding {
        let working = report.ports.iter().filter(|port| port.problem.is_none());
        let backends = BTreeSet::from_iter(working.flat_map(|port| &port.backends));
        if !backends.is_empty() {
            return Finding::ok(format!("connections go to {}", join_first(6, backends, ", ")));
        }
        let observed = report.ports.iter().find_map(|port| port.problem.as_deref());
        let help = match observed {
            // The message says where to look.
            Some(_) => state::describe_help(&self.owner.clone().into()),
            None => self.kube_proxy_help(),
        };
        Finding::failed(report.message.as_deref().or(observed).unwrap_or("it has no backend"), help)
    }

    fn kube_proxy_help(&self) -> String {
        let kubectl = format!("kubectl --context kind-{}", self.owner.cluster);
        format!("check kube-proxy: `{kubectl} -n kube-system get pods`")
    }

    fn kubectl(&self, verb: &str) -> String {
        state::kubectl(verb, &self.owner.clone().into())
    }

    fn why_unserved(&self) -> Finding {
        let Service { deleting, is_load_balancer, class, published, .. } = self.service;
        if *deleting && published.finalizer && self.survey.report().is_none() {
            let detail = "it is being deleted, and waits for kindlb to remove its finalizer";
            return Finding::failed(detail, System::THIS.start_or_clean_up());
        }
        if *deleting {
            return Finding::failed("it is being deleted", "create it again once it has gone");
        }
        if !is_load_balancer {
            let patch = r#"{"spec":{"type":"LoadBalancer"}}"#;
            let help = format!("run `{} -p '{patch}'`", self.kubectl("patch"));
            return Finding::failed("its type is not LoadBalancer", help);
        }
        let detail = match class {
            Some(class) => format!("its loadBalancerClass is {class}"),
            None => "it has no loadBalancerClass".to_owned(),
        };
        let flag = self.survey.options.settings.classes.flag_with(class.as_deref());
        Finding::failed(detail, format!("start or restart kindlb with `{flag}`"))
    }

    fn spec(&self, balancer: &Balancer) -> Finding {
        let in_spec = [
            Reason::AllocationFailed,
            Reason::InvalidAnnotation,
            Reason::InvalidSourceRanges,
            Reason::LimitExceeded,
        ];
        if let Some(message) = first_message(&balancer.problems, &in_spec) {
            return Finding::failed(message, format!("correct it with `{}`", self.kubectl("edit")));
        }
        if self.service.published.ingress.is_empty() && self.survey.report().is_none() {
            let help = format!("run {}", System::THIS.privileged("kindlb start"));
            return Finding::failed("it is pending, because kindlb is not running", help);
        }
        Finding::ok(format!("LoadBalancer at {}", join(&balancer.addresses, " and ")))
    }

    fn endpoints(&self, balancer: &Balancer, unready: Option<&Problem>) -> Finding {
        let reasons = [Reason::NoEndpoints, Reason::EndpointRefused, Reason::EndpointNotResolved];
        match first_message(balancer.problems.iter().chain(unready), &reasons) {
            Some(message) => Finding::failed(message, self.endpoints_help()),
            None => Finding::ok("at least one is ready"),
        }
    }

    fn endpoints_help(&self) -> String {
        let Owner { cluster, object, .. } = &self.owner;
        let slices = || self.objects.slices_of(object);
        let kubectl = format!("kubectl --context kind-{cluster} -n {}", object.namespace);
        if self.service.selector.is_empty() {
            format!(
                "check its EndpointSlices: `{kubectl} get endpointslices -l kubernetes.io/service-name={}`",
                object.name
            )
        } else if let Some(pod) = slices().find_map(|slice| slice.unready.first()) {
            format!("see why with `{kubectl} describe pod {pod}`")
        } else if slices().any(|slice| !slice.endpoints.is_empty()) {
            self.target_port_help()
        } else {
            let describe = self.kubectl("describe");
            format!("start a pod that it selects; `{describe}` shows the selector")
        }
    }

    fn target_port_help(&self) -> String {
        format!(
            "check that the pods listen on the targetPort, and declare it if it is a name; see `{}`",
            self.kubectl("describe")
        )
    }

    /// Only the rules know the way to a pod, so it is the last hop that tries them.
    fn pods(&self, balancer: &Balancer) -> Finding {
        let mut pods = BTreeSet::new();
        for (front, frontend) in &balancer.frontends {
            pods.extend(frontend.backends().iter().map(|backend| backend.shown_as(front).ip()));
        }
        if pods.is_empty() {
            return no_backend(balancer, "no pod can be reached", self.endpoints_help());
        }
        Finding::ok(format!("connections go straight to {}", join_first(6, pods, ", ")))
    }

    /// Without a daemon, the survey has probed the NodePorts as one would, and the plan has judged them.
    fn node_ports(&self, balancer: &Balancer, can_probe: bool) -> Finding {
        if balancer.frontends.iter().all(|(_, frontend)| frontend.backends().is_empty()) {
            let observed = balancer.closed.values().next();
            let detail = observed.map_or("no node passes its health check", String::as_str);
            return no_backend(balancer, detail, self.kube_proxy_help());
        }
        if !can_probe {
            return Finding::skipped(
                "nodes can only be reached through the forwarder, and there is none",
            );
        }
        let (mut open, mut failing) = (Vec::new(), Vec::new());
        for (front, frontend) in &balancer.frontends {
            let port = self.service.ports.iter().find(|port| port.port == front.port);
            let backends = frontend.backends();
            let probed = backends.iter().filter_map(|backend| backend.probed_at(port?.node_port));
            match balancer.closed.get(front) {
                _ if front.port.protocol != Protocol::Tcp || backends.is_empty() => {}
                Some(observed) => failing.push(observed),
                None => open.extend(probed),
            }
        }
        match (open.is_empty(), failing.first()) {
            (true, Some(observed)) => Finding::failed(*observed, self.help_for(observed)),
            (true, None) => Finding::skipped("there is no TCP port to try at this hop"),
            (false, _) => Finding::ok(format!("connected to {}", join_first(6, open, ", "))),
        }
    }

    /// Returns a warning for each port and each node that fails while others work.
    fn gaps(&self, balancer: &Balancer) -> Vec<Finding> {
        const SHOWN: usize = 8;
        let ports = balancer.closed.iter().map(|(front, observed)| {
            let help = self.help_for(observed);
            Finding::warning(format!("{front} does not answer: {observed}"), Some(help))
        });
        let nodes = balancer.left_out.iter().map(|(node, observed)| {
            Finding::warning(
                format!("{node} is left out for at least one port: {observed}"),
                Some("check kube-proxy and the network settings there".to_owned()),
            )
        });
        ports.take(SHOWN).chain(nodes).collect()
    }

    /// Only silence can be a firewall's doing. Anything else comes from the Service or its pods.
    fn help_for(&self, observed: &str) -> String {
        if observed.ends_with(ProbeResult::Down.words()) {
            format!(
                "check that no firewall or NetworkPolicy is in the way, and that the pods run; see `{}`",
                self.kubectl("describe")
            )
        } else {
            self.target_port_help()
        }
    }
}

fn first_message<'a>(
    problems: impl IntoIterator<Item = &'a Problem>,
    reasons: &[Reason],
) -> Option<&'a str> {
    Some(&problems.into_iter().find(|problem| reasons.contains(&problem.reason))?.message)
}

/// Blames the nodes if the plan does, and otherwise fails with `detail` and `help`.
fn no_backend(balancer: &Balancer, detail: &str, help: String) -> Finding {
    match first_message(&balancer.problems, &[Reason::UnAvailableLoadBalancer]) {
        Some(message) => Finding::failed("no node may take its traffic", message),
        None => Finding::failed(detail, help),
    }
}
