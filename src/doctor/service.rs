//! The hops that only a Service has: its spec, its endpoints, and its NodePorts or pods.

use std::collections::BTreeSet;

use super::balancer::{BalancerWalk, Installed};
use super::context::Context;
use super::{Check, Diagnosis, Finding};
use crate::daemon::NetworkView;
use crate::model::text::{join, join_first};
use crate::model::{Balancer, Owner, ProbeResult, Protocol, Reason, Service, System};
use crate::plan::service::PlannedService;

pub struct ServiceWalk<'a> {
    pub context: &'a Context,
    pub owner: &'a Owner,
    pub service: &'a Service,
}

impl ServiceWalk<'_> {
    pub async fn run(&self, diagnosis: &mut Diagnosis, installed: &Installed) {
        let first = diagnosis.checks.len();
        self.walk(diagnosis, installed).await;
        for message in self.warnings() {
            let says_it = |check: &Check| {
                check.finding.detail == message || check.finding.help.as_ref() == Some(&message)
            };
            if !diagnosis.checks[first..].iter().any(says_it) {
                diagnosis.note("service", &self.owner.to_string(), Finding::warning(message, None));
            }
        }
    }

    /// Returns the Warnings of the plan, and those that only the daemon knows of.
    fn warnings(&self) -> Vec<String> {
        let cluster = self.context.survey.plan.clusters.get(&*self.owner.cluster);
        let plan = cluster.and_then(|plan| plan.service(self.owner));
        let planned = plan
            .iter()
            .flat_map(|planned| &planned.balancer.problems)
            .map(|problem| &problem.message);
        let reported =
            self.context.report_on(self.owner).into_iter().flat_map(|report| &report.warnings);
        planned.chain(reported.map(|warning| &warning.message)).cloned().collect()
    }

    async fn walk(&self, diagnosis: &mut Diagnosis, installed: &Installed) -> Option<()> {
        let subject = self.owner.to_string();
        let survey = &self.context.survey;
        let cluster = survey.plan.clusters.get(&*self.owner.cluster)?;
        let planned = cluster.service(self.owner);
        diagnosis.note(
            "service",
            &subject,
            self.service(planned.map(|planned| planned.balancer.as_ref())),
        )?;
        let planned = planned?;
        let view = survey.networks.get(&cluster.network)?;
        diagnosis.note("endpoints", &subject, self.endpoints(planned))?;
        let goes_to_pods =
            planned.balancer.frontends.iter().any(|(_, frontend)| frontend.routing.to_pods);
        let (hop, finding) = if goes_to_pods {
            ("pods", self.pods(planned.balancer))
        } else {
            ("nodeport", self.node_ports(planned.balancer, view))
        };
        diagnosis.note(hop, &subject, finding)?;
        if view.prober.is_some() {
            for finding in self.gaps(planned.balancer) {
                diagnosis.note(hop, &subject, finding);
            }
        }
        BalancerWalk::new(self.context, installed, planned.balancer, &self.service.published)?
            .run_for(self.owner, diagnosis)
            .await
    }

    fn kubectl(&self, verb: &str) -> String {
        format!(
            "kubectl --context kind-{} -n {} {verb} service {}",
            self.owner.cluster, self.owner.object.namespace, self.owner.object.name
        )
    }

    fn service(&self, balancer: Option<&Balancer>) -> Finding {
        let Some(balancer) = balancer else {
            return match &self.service.class {
                _ if self.service.deleting
                    && self.service.published.finalizer
                    && self.context.report.is_none() =>
                {
                    Finding::failed(
                        "it is being deleted, and waits for kindlb to remove its finalizer",
                        System::THIS.start_or_clean_up(),
                    )
                }
                _ if self.service.deleting => {
                    Finding::failed("it is being deleted", "create it again once it has gone")
                }
                _ if !self.service.is_load_balancer => {
                    let help = format!(
                        "run `{} -p '{{\"spec\":{{\"type\":\"LoadBalancer\"}}}}'`",
                        self.kubectl("patch")
                    );
                    Finding::failed("its type is not LoadBalancer", help)
                }
                class => {
                    let detail = match class {
                        Some(class) => format!("its loadBalancerClass is {class}"),
                        None => "it has no loadBalancerClass".to_owned(),
                    };
                    let flag = self.context.options.settings.classes.flag_with(class.as_deref());
                    Finding::failed(detail, format!("start or restart kindlb with `{flag}`"))
                }
            };
        };
        let in_spec = [
            Reason::AllocationFailed,
            Reason::InvalidAnnotation,
            Reason::InvalidSourceRanges,
            Reason::LimitExceeded,
        ];
        match balancer.problems.iter().find(|problem| in_spec.contains(&problem.reason)) {
            Some(problem) => Finding::failed(
                &problem.message,
                format!("correct it with `{}`", self.kubectl("edit")),
            ),
            None if self.service.published.ingress.is_empty() && self.context.report.is_none() => {
                Finding::failed(
                    "it is pending, because kindlb is not running",
                    format!("run {}", System::THIS.privileged("kindlb start")),
                )
            }
            None => Finding::ok(format!("LoadBalancer at {}", join(&balancer.addresses, " and "))),
        }
    }

    fn endpoints(&self, PlannedService { balancer, plan }: PlannedService<'_>) -> Finding {
        let about_endpoints =
            [Reason::NoEndpoints, Reason::EndpointRefused, Reason::EndpointNotResolved];
        let problems = balancer.problems.iter().chain(&plan.readiness.problem);
        match problems.into_iter().find(|problem| about_endpoints.contains(&problem.reason)) {
            Some(problem) => Finding::failed(&problem.message, self.endpoints_help()),
            None => Finding::ok("at least one is ready"),
        }
    }

    fn endpoints_help(&self) -> String {
        let Owner { cluster, object, .. } = self.owner;
        let objects = self.context.survey.readers[&**cluster].store.objects();
        let slices: Vec<_> = objects.iter().flat_map(|objects| objects.slices_of(object)).collect();
        let kubectl = format!("kubectl --context kind-{cluster} -n {}", object.namespace);
        if self.service.selector.is_empty() {
            format!(
                "check its EndpointSlices: `{kubectl} get endpointslices -l kubernetes.io/service-name={}`",
                object.name
            )
        } else if let Some(pod) = slices.iter().find_map(|slice| slice.unready.first()) {
            format!("see why with `{kubectl} describe pod {pod}`")
        } else if slices.iter().any(|slice| !slice.endpoints.is_empty()) {
            self.target_port_help()
        } else {
            format!(
                "start a pod that it selects; `{}` shows the selector",
                self.kubectl("describe")
            )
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
            return node_problem(balancer).unwrap_or_else(|| {
                Finding::failed("no pod can be reached", self.endpoints_help())
            });
        }
        Finding::ok(format!("connections go straight to {}", join_first(6, pods, ", ")))
    }

    /// The survey has probed the NodePorts as the daemon does, and the plan has judged them.
    fn node_ports(&self, balancer: &Balancer, view: &NetworkView) -> Finding {
        if balancer.frontends.iter().all(|(_, frontend)| frontend.backends().is_empty()) {
            if let Some(problem) = node_problem(balancer) {
                return problem;
            }
            return Finding::failed(
                balancer
                    .closed
                    .values()
                    .next()
                    .map_or("no node passes its health check", String::as_str),
                format!(
                    "check kube-proxy: `kubectl --context kind-{} -n kube-system get pods`",
                    self.owner.cluster
                ),
            );
        }
        if view.prober.is_none() {
            return Finding::skipped(
                "nodes can only be reached through the forwarder, and there is none",
            );
        }
        let (mut open, mut failing) = (Vec::new(), Vec::new());
        for (front, frontend) in &balancer.frontends {
            let port = self.service.ports.iter().find(|port| port.port == front.port);
            match balancer.closed.get(front) {
                _ if front.port.protocol != Protocol::Tcp || frontend.backends().is_empty() => {}
                Some(observed) => failing.push(observed),
                None => open.extend(
                    frontend
                        .backends()
                        .iter()
                        .filter_map(|backend| backend.probed_at(port?.node_port)),
                ),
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
            Finding::warning(
                format!("{front} does not answer: {observed}"),
                Some(self.help_for(observed)),
            )
        });
        let nodes = balancer.left_out.iter().map(|(node, observed)| {
            let help = "check kube-proxy and the network settings there".to_owned();
            Finding::warning(
                format!("{node} is left out for at least one port: {observed}"),
                Some(help),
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

fn node_problem(balancer: &Balancer) -> Option<Finding> {
    let mut problems = balancer.problems.iter();
    let problem = problems.find(|problem| problem.reason == Reason::UnAvailableLoadBalancer)?;
    Some(Finding::failed("no node may take its traffic", &problem.message))
}
