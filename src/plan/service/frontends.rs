//! Plans the frontends of a Service that has its addresses. Each mode adds its part in its own file.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use super::input::ServiceInput;
use super::mode::Mode;
use super::names::Names;
use super::nodes::Demand;
use super::plan::ServicePlan;
use super::port_state::TcpEvidence;
use super::readiness::{Findings, NoEndpoints, Readiness};
use super::stage::{Endpoints, Stage};
use crate::model::{
    Backend, Balancer, Cadence, Endpoint, EndpointState, Family, Front, Frontend, IpMode, Policy,
    Port, Problem, Protocol, Reason, Routing, ServicePort, Sources, Target, Weights, fingerprint,
};
use crate::plan::Phase;
use crate::plan::address::Assignment;
use crate::plan::context::ClusterContext;
use crate::plan::reads::Reads;

/// To kube-proxy a probe is this machine's traffic, so frequent probes keep this machine's affinity
/// from expiring. For timeouts up to this, probes are spaced out. Longer ones would make them too rare.
const LONGEST_AWAITED_AFFINITY: u32 = 300;

pub(super) struct ServicePlanner<'a, 'b> {
    pub input: &'b ServiceInput<'a>,
    pub context: &'b ClusterContext<'b>,
    pub reads: &'b mut Reads<'a>,
    pub names: Names<'a>,
    /// The status has the addresses and the `ipMode` that are planned.
    pub is_published: bool,
    pub cadence: Cadence,
    /// The frontend of each port and family in the last plan, even if the address has changed since.
    pub current: BTreeMap<(Port, Family), &'b Frontend>,
    pub tcp: TcpEvidence,
    /// What each TCP port has for endpoints, with the NodePorts of their nodes.
    pub endpoints: BTreeMap<Front, (Endpoints, Vec<Backend>)>,
    /// The passthrough ports that have answered through every node.
    pub proven: BTreeSet<Front>,
    pub findings: Findings,
    pub balancer: Balancer,
    pub plan: ServicePlan,
}

/// One port on one address, and where its connections could go.
pub(super) struct Candidates<'a> {
    pub front: Front,
    pub port: &'a ServicePort,
    pub endpoints: Vec<&'a Endpoint>,
    pub nodes: Vec<IpAddr>,
    /// The backends from endpoints that are DNS names.
    pub named: Vec<Backend>,
    /// The backends that the port has in the last plan.
    pub current: &'a [Backend],
    /// Something that answers on the NodePort without an endpoint counts as one.
    pub has_ready_endpoint: bool,
}

pub fn plan<'a>(
    input: &ServiceInput<'a>,
    assignment: Assignment,
    context: &ClusterContext<'_>,
    reads: &mut Reads<'a>,
) -> (Balancer, ServicePlan) {
    let Assignment { addresses, problems } = assignment;
    if addresses.is_empty() {
        return input.pending(problems);
    }
    let service = input.service;
    let mut balancer = Balancer { addresses, problems, ..Balancer::new(input.owner.clone()) };
    let chosen_mode = input.read_annotations(&mut balancer);
    let names = Names::resolve(&input.slices, context.ours, reads, &mut balancer.problems);
    let has_node_ports = service.ports.iter().all(|port| port.node_port.is_some());
    let mode =
        chosen_mode.unwrap_or(context.settings.mode).adapted(names.is_used(), has_node_ports);

    let has_addresses = service.published.addresses().eq(balancer.addresses.iter().copied());
    let is_published = has_addresses
        && service.published.ip_mode().is_none_or(|ip_mode| ip_mode == mode.ip_mode());
    let findings = Findings {
        config_problem: service.sources().err(),
        endpoints_pending: names.pending || input.awaits_slices(),
        is_unannounced: mode.ip_mode() == IpMode::Vip && !is_published,
        published_message: (service.published.condition.as_ref())
            .filter(|condition| is_published && condition.reachable)
            .map(|condition| condition.message.clone()),
        no_endpoints: input.why_no_endpoints(),
        ..Findings::default()
    };
    let plan = ServicePlan { mode, object: Some(service.clone()), ..ServicePlan::default() };
    let previous = input.previous().into_iter().flat_map(|previous| &previous.balancer.frontends);
    let current =
        previous.map(|(front, frontend)| ((front.port, front.family()), frontend)).collect();
    let (cadence, tcp) = (input.cadence(mode), TcpEvidence::default());
    ServicePlanner {
        input,
        context,
        reads,
        names,
        is_published,
        cadence,
        current,
        tcp,
        endpoints: BTreeMap::new(),
        proven: BTreeSet::new(),
        findings,
        balancer,
        plan,
    }
    .finish()
}

impl ServiceInput<'_> {
    /// Gives the balancer its host ports and source ranges, and returns the mode that is asked for.
    /// A typo leaves in force what was working. Only source ranges fail closed.
    fn read_annotations(&self, balancer: &mut Balancer) -> Option<Mode> {
        let service = self.service;
        balancer.problems.extend(service.unknown_annotations());
        balancer.problems.extend(service.unsupported_annotations());
        let mode = service.mode().unwrap_or_else(|problem| {
            balancer.problems.push(problem);
            let serving =
                self.previous().filter(|previous| !previous.balancer.addresses.is_empty());
            let published = service.published.ip_mode();
            serving.map(|previous| previous.plan.mode).or(published.map(Mode::of_status))
        });
        balancer.host_ports = service.host_ports().unwrap_or_else(|problem| {
            balancer.problems.push(problem);
            self.previous().map(|previous| previous.balancer.host_ports.clone()).unwrap_or_default()
        });
        balancer.sources = service.sources().unwrap_or_else(|problem| {
            balancer.problems.push(problem);
            Sources::nobody()
        });
        mode
    }

    fn cadence(&self, mode: Mode) -> Cadence {
        let is_awaited =
            |seconds: &u32| mode.uses_kube_proxy() && *seconds <= LONGEST_AWAITED_AFFINITY;
        let affinity = self.service.affinity.filter(is_awaited);
        Cadence::Paced {
            revision: fingerprint((&self.service.ports, self.service.policy, &self.slices)),
            shortest_pause: Duration::from_secs(
                affinity.map_or(0, |seconds| u64::from(seconds) * 2),
            ),
        }
    }

    /// Returns what there is to say if no endpoint turns out to be ready.
    fn why_no_endpoints(&self) -> NoEndpoints {
        let mut unready: Vec<String> =
            self.slices.iter().flat_map(|slice| slice.unready.clone()).collect();
        unready.sort();
        unready.dedup();
        let has_others = self.slices.iter().any(|slice| !slice.endpoints.is_empty());
        match (unready.is_empty(), has_others, self.service.selector.is_empty()) {
            (false, ..) => NoEndpoints::NotReady(unready),
            (true, _, true) => NoEndpoints::NoSelector,
            (true, true, false) => NoEndpoints::NoneForThesePorts,
            (true, false, false) => NoEndpoints::NoPod,
        }
    }

    /// Kubernetes writes a slice for each family a moment after the Service, even with no pods.
    fn awaits_slices(&self) -> bool {
        let has_slice =
            |family: &Family| self.slices.iter().any(|slice| slice.family == Some(*family));
        !self.service.selector.is_empty() && !self.service.families.iter().all(has_slice)
    }
}

impl<'a: 'b, 'b> ServicePlanner<'a, 'b> {
    fn finish(mut self) -> (Balancer, ServicePlan) {
        let service = self.input.service;
        for address in self.balancer.addresses.clone() {
            if service.has_yielded(address) {
                continue;
            }
            let sources = self.balancer.sources.of_family(Family::of(address));
            self.check_sources(address, &sources);
            // TCP ports come first, because UDP and SCTP ports follow the TCP probes.
            let mut ports: Vec<&ServicePort> = service.ports.iter().collect();
            ports.sort_by_key(|port| port.port.protocol != Protocol::Tcp);
            self.tcp = TcpEvidence::default();
            for port in ports {
                self.add_frontend(Front { address, port: port.port }, port, &sources);
            }
        }
        self.check_endpoints();
        self.judge_readiness();
        self.advance_stages();
        self.keep_earlier_routing();
        (self.balancer, ServicePlan { names: self.names.all, ..self.plan })
    }

    fn add_frontend(&mut self, front: Front, port: &'a ServicePort, sources: &Sources) {
        // Whatever answers on a NodePort without an endpoint has no pod to go to.
        let may_lack_pods = self.input.service.selector.is_empty() && self.input.slices.is_empty();
        let (routing, backends) = match self.plan.mode {
            Mode::Pod if !may_lack_pods => (Routing::TO_PODS, self.straight_to_pods(front, port)),
            Mode::NodePort | Mode::Pod => {
                let candidates = self.candidates(front, port);
                self.through_node_ports(&candidates)
            }
            Mode::Passthrough => {
                let candidates = self.candidates(front, port);
                self.pass_through(&candidates)
            }
        };
        let frontend = Frontend {
            owner: self.input.owner.as_stored(),
            keeps_clients: self.keeps_clients(front, &backends),
            target: Target::to(backends),
            routing,
            sources: sources.clone(),
            affinity: self.input.service.affinity,
            weights: Weights::default(),
        };
        self.balancer.frontends.push((front, frontend));
    }

    /// Tells whether the pods could see a client's own address, if the forwarder left it alone.
    fn keeps_clients(&self, front: Front, backends: &[Backend]) -> bool {
        let is_worth_it = match self.plan.mode {
            Mode::NodePort => self.input.service.policy != Policy::Cluster,
            // Beyond the subnets, a client would obey the ICMP redirect to its node, and bypass the rules.
            Mode::Passthrough => {
                self.context.network.subnets.iter().any(|subnet| subnet.contains(front.address))
            }
            Mode::Pod => true,
        };
        // Any other container could be its own client.
        let is_node =
            |backend: &Backend| self.context.nodes.with_address(backend.next_hop()).is_some();
        is_worth_it && backends.iter().all(is_node)
    }

    /// Connections of an earlier mode may be open for as long as the port is.
    fn keep_earlier_routing(&mut self) {
        for (front, frontend) in &mut self.balancer.frontends {
            if let Some(earlier) = self.current.get(&(front.port, front.family())) {
                frontend.routing = frontend.routing.and(earlier.routing);
            }
        }
    }

    /// Returns the endpoints that have this port, each with its own number for it.
    pub fn endpoints(&self, port: &ServicePort, family: Family) -> Vec<(&'a Endpoint, u16)> {
        self.input.slices.iter().flat_map(|slice| slice.endpoints_for(port, family)).collect()
    }

    /// Returns the backends that come from endpoints which are DNS names.
    pub fn named_backends(
        &self,
        front: Front,
        port: &ServicePort,
        lacks_other_endpoints: bool,
    ) -> Vec<Backend> {
        let named = self.names.backends(port, front.family());
        let has_same_names = self.input.previous().is_some_and(|previous| {
            previous.plan.object.is_none() || previous.plan.names == self.names.all
        });
        if named.is_empty() && lacks_other_endpoints && self.names.incomplete && has_same_names {
            // The last good answer of an earlier process stands until DNS gives a new one.
            let current = self.current_backends(front).iter().copied();
            return current.filter(|backend| matches!(backend, Backend::Dnat(_))).collect();
        }
        named
    }

    fn candidates(&mut self, front: Front, port: &'a ServicePort) -> Candidates<'b> {
        let (input, family) = (self.input, front.family());
        let endpoints: Vec<&Endpoint> =
            self.endpoints(port, family).into_iter().map(|(endpoint, _)| endpoint).collect();
        // The backends of a warm-up have served nothing yet, so each must prove itself.
        let is_warming =
            matches!(self.previous_stage(front).stage, Stage::NoEndpoint | Stage::Warming { .. });
        let current = if is_warming { &[] } else { self.current_backends(front) };
        let policy = input.service.policy;
        let demand = Demand { policy, family, current, cadence: self.cadence };
        let is_beyond_kube_proxy = input.service.selector.is_empty()
            && !self.names.is_used()
            && match policy {
                Policy::Cluster => endpoints.is_empty(),
                Policy::Local { .. } => endpoints.iter().all(|endpoint| endpoint.node.is_none()),
            };
        let nodes = if is_beyond_kube_proxy {
            self.nodes_that_answer(&demand, port)
        } else {
            self.context.nodes.choose(&demand, &endpoints, self.reads)
        };

        let named = self.named_backends(front, port, endpoints.is_empty());
        let has_ready_endpoint = !named.is_empty()
            || (is_beyond_kube_proxy && !nodes.is_empty())
            || endpoints.iter().any(|endpoint| endpoint.state == EndpointState::Ready);
        self.findings.has_ready_endpoint |= has_ready_endpoint;
        let candidates =
            Candidates { front, port, endpoints, nodes, named, current, has_ready_endpoint };
        self.note_endpoints(&candidates);
        candidates
    }

    /// Without a selector the endpoints may be a placeholder, so the NodePort itself decides.
    fn nodes_that_answer(&mut self, demand: &Demand<'_>, port: &ServicePort) -> Vec<IpAddr> {
        let Some(node_port) = port.node_port else { return Vec::new() };
        if port.port.protocol != Protocol::Tcp {
            return self.tcp.without_endpoints.iter().copied().collect();
        }
        let mut nodes = self.context.nodes.without_endpoints(demand, self.reads);
        nodes.retain(|node| {
            let outcome = self.accepts(SocketAddr::new(*node, node_port), 1);
            self.findings.endpoints_pending |= outcome.is_none();
            demand.is_up(outcome, *node)
        });
        self.tcp.without_endpoints.extend(&nodes);
        nodes
    }

    pub fn current_backends(&self, front: Front) -> &'b [Backend] {
        self.current.get(&(front.port, front.family())).map_or(&[], |frontend| frontend.backends())
    }

    pub fn is_observed(&self) -> bool {
        self.context.forwarding.phase == Phase::Observed
    }

    /// Records a configuration problem that keeps the Service from being reachable.
    pub fn add_config_problem(&mut self, problem: Problem) {
        self.findings.config_problem.get_or_insert_with(|| problem.clone());
        self.balancer.add_problem(problem);
    }

    /// `sources` are those of the address's family.
    fn check_sources(&mut self, address: IpAddr, sources: &Sources) {
        let family = Family::of(address);
        let mut subnets =
            self.context.network.subnets.iter().filter(|subnet| subnet.family() == family);
        self.findings.admits_this_machine |= subnets.any(|subnet| sources.admit(subnet.gateway));
        if self.findings.config_problem.is_none() && sources.is_nobody() {
            self.balancer.add_problem(Reason::SourceRangesIncomplete.because(format!(
                "no source range is {family}, so {address} admits nobody; add one to open it"
            )));
        }
    }

    fn check_endpoints(&mut self) {
        let service = self.input.service;
        for problem in self.names.lacking(&service.families) {
            self.balancer.add_problem(problem);
        }
        let lacks_backends =
            self.balancer.frontends.iter().all(|(_, frontend)| frontend.backends().is_empty());
        if !self.names.is_used() && self.plan.mode.uses_kube_proxy() {
            let endpoints: Vec<&Endpoint> =
                self.input.slices.iter().flat_map(|slice| &slice.endpoints).collect();
            if let Some(problem) = self.context.nodes.problem(service.policy, &endpoints) {
                self.add_config_problem(problem);
            }
        } else if (lacks_backends || !self.findings.has_ready_endpoint)
            && self.findings.config_problem.is_none()
        {
            let is_about_endpoints = |problem: &&Problem| {
                matches!(problem.reason, Reason::EndpointRefused | Reason::EndpointNotResolved)
            };
            self.findings.config_problem =
                self.balancer.problems.iter().find(is_about_endpoints).cloned();
        }
    }

    fn judge_readiness(&mut self) {
        let service = self.input.service;
        let mut findings = std::mem::take(&mut self.findings);
        let is_vip = self.plan.mode.ip_mode() == IpMode::Vip;
        let as_vip =
            is_vip.then_some((&self.balancer.addresses, self.is_published, &service.source_ranges));
        let programmed = (&service.ports, &service.families, findings.has_ready_endpoint, as_vip);
        findings.fingerprint = fingerprint(programmed);
        for (front, state) in &findings.ports {
            self.balancer.closed.extend(state.why_closed().map(|cause| (*front, cause.to_owned())));
        }

        // The wait for an answer starts when there is a forwarder to give one.
        let is_starting = self.context.forwarding.phase == Phase::Starting;
        let previous = self.input.previous().filter(|_| !is_starting);
        let previous = previous.map(|previous| &previous.plan.readiness);
        self.plan.readiness = Readiness::judge(findings, previous, self.context.now);
        if is_starting {
            self.plan.readiness.stop_timers();
        }
    }
}
