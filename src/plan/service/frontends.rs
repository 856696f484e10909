//! Plans the frontends of a Service that has its addresses, in three steps. The mode gives each
//! [port](PortPlan) its backends and its state. [`Readiness`] sums up the states, for the status.
//! Then the [stage](super::stage) of each port decides whether it takes new connections.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use super::mode::Mode;
use super::names::Names;
use super::plan::{PlannedService, ServicePlan};
use super::port::{PortPlan, PortState};
use super::readiness::{Findings, Readiness};
use super::stage::{PortStage, PortStages, Stage};
use crate::model::text::join_first;
use crate::model::{
    Backend, Balancer, Cadence, Endpoint, EndpointState, Family, Front, Frontend, Interception,
    IpMode, Policy, Port, Problem, Protocol, Reason, Routing, Service, ServicePort, Slice, Sources,
    Target, Turn, Weights, fingerprint,
};
use crate::plan::context::ClusterContext;
use crate::plan::proxied::ProxyPlanner;
use crate::plan::{Phase, paths};

/// To kube-proxy a probe is this machine's traffic, so frequent probes keep this machine's affinity
/// from expiring. For timeouts up to this, probes are spaced out. Longer ones would make them too rare.
const LONGEST_AWAITED_AFFINITY: u32 = 300;

pub(super) struct ServicePlanner<'a, 'b> {
    pub service: &'a Arc<Service>,
    pub slices: Vec<&'a Slice>,
    pub previous: Option<PlannedService<'b>>,
    pub context: &'b ClusterContext<'b>,
    pub proxy: &'b mut ProxyPlanner<'a>,
    pub names: Names<'a>,
    pub mode: Mode,
    /// The status has the addresses and the `ipMode` that are planned.
    pub is_published: bool,
    pub cadence: Cadence,
    pub tcp: TcpEvidence,
    pub findings: Findings<'b>,
    pub balancer: Balancer,
}

/// What the TCP ports of one address have shown of each node. UDP and SCTP ports follow this.
#[derive(Default)]
pub(super) struct TcpEvidence {
    /// The nodes that answer on a port that has no endpoints.
    pub without_endpoints: BTreeSet<IpAddr>,
    pub answering: BTreeSet<IpAddr>,
    pub silent: BTreeSet<IpAddr>,
}

pub fn plan<'a>(
    service: &'a Arc<Service>,
    previous: Option<PlannedService<'_>>,
    mut balancer: Balancer,
    proxy: &mut ProxyPlanner<'a>,
) -> (Balancer, ServicePlan) {
    let (context, reads) = (proxy.context, &mut proxy.reads);
    let slices = reads.slices(&balancer.owner.object);
    let chosen_mode = read_annotations(service, previous, &mut balancer);
    let names = Names::resolve(&slices, context.ours, reads, &mut balancer.problems);
    let has_node_ports = service.ports.iter().all(|port| port.node_port.is_some());
    let is_relayed = balancer.proxy_protocol.is_some();
    let mode = chosen_mode.unwrap_or(context.settings.mode);
    let mode = mode.adapted(names.is_used(), has_node_ports, is_relayed);

    let has_addresses = service.published.addresses().eq(balancer.addresses.iter().copied());
    let is_published = has_addresses
        && service.published.ip_mode().is_none_or(|ip_mode| ip_mode == mode.ip_mode());
    // Kubernetes writes a slice for each family a moment after the Service, even with no pods.
    let has_slice = |family: &Family| slices.iter().any(|slice| slice.family == Some(*family));
    let awaits_slices = !service.selector.is_empty() && !service.families.iter().all(has_slice);
    let findings = Findings {
        config_problem: service.sources().err(),
        endpoints_pending: names.pending || awaits_slices,
        is_unannounced: mode.ip_mode() == IpMode::Vip && !is_published,
        published_message: (service.published.condition.as_ref())
            .filter(|condition| is_published && condition.reachable)
            .map(|condition| condition.message.clone()),
        ..Findings::default()
    };
    let affinity = (service.affinity)
        .filter(|seconds| mode != Mode::Pod && *seconds <= LONGEST_AWAITED_AFFINITY);
    let cadence = Cadence::Paced {
        revision: fingerprint((&service.ports, service.policy, &slices)),
        shortest_pause: Duration::from_secs(2 * u64::from(affinity.unwrap_or(0))),
        turn: Turn::ALONE,
        team: context.team_of(&balancer.owner.object),
    };
    ServicePlanner {
        service,
        slices,
        previous,
        context,
        proxy,
        names,
        mode,
        is_published,
        cadence,
        tcp: TcpEvidence::default(),
        findings,
        balancer,
    }
    .finish()
}

/// Gives the balancer its host ports, header and source ranges, and returns the mode that is asked for.
/// A typo leaves in force what was working. Only source ranges fail closed.
fn read_annotations(
    service: &Service,
    previous: Option<PlannedService<'_>>,
    balancer: &mut Balancer,
) -> Option<Mode> {
    balancer.problems.extend(service.unknown_annotations());
    balancer.problems.extend(service.unsupported_annotations());
    let mode = service.mode().unwrap_or_else(|problem| {
        balancer.problems.push(problem);
        let serving = previous.filter(|previous| !previous.balancer.addresses.is_empty());
        let published = service.published.ip_mode();
        serving.map(|previous| previous.plan.mode).or(published.map(Mode::of_status))
    });
    balancer.host_ports = service.host_ports().unwrap_or_else(|problem| {
        balancer.problems.push(problem);
        previous.map(|previous| previous.balancer.host_ports.clone()).unwrap_or_default()
    });
    balancer.proxy_protocol = service.proxy_protocol().unwrap_or_else(|problem| {
        balancer.problems.push(problem);
        previous?.balancer.proxy_protocol
    });
    balancer.sources = service.sources().unwrap_or_else(|problem| {
        balancer.problems.push(problem);
        Sources::nobody()
    });
    mode
}

impl<'a: 'b, 'b> ServicePlanner<'a, 'b> {
    fn finish(mut self) -> (Balancer, ServicePlan) {
        self.plan_ports();
        self.check_endpoints();
        let mut readiness = self.judge_readiness();
        let team = self.context.team_of(&self.balancer.owner.object);
        let (mut stages, mut open) = (PortStages::new(), Vec::new());
        for port in std::mem::take(&mut self.findings.ports) {
            let mut frontend = Frontend {
                owner: self.balancer.owner.as_stored(),
                keeps_clients: self.keeps_clients(&port),
                target: Target::to(port.backends.clone()),
                routing: port.routing,
                sources: port.sources.clone(),
                affinity: self.service.affinity,
                weights: Weights::default(),
                interception: self.is_relayed(&port).then(Interception::awaiting_relay),
            };
            let (before, now) = (self.previous_stage(port.front), self.context.now);
            let stand_ins = || self.stand_ins(&port);
            let stage = before.advance(&port, &mut frontend, &mut readiness, now, stand_ins);
            if stage != PortStage::default() {
                stages.insert(port.front, stage);
            }
            // Connections of an earlier mode may be open for as long as the port is.
            if let Some(earlier) = port.earlier {
                frontend.routing = frontend.routing.and(earlier.routing);
            }
            if port.state == PortState::Open && !frontend.target.open_backends().is_empty() {
                let is_reachable = !self.balancer.without_slot.contains(&port.front);
                open.extend((self.can_probe(&port) && is_reachable).then_some((port.front, team)));
            }
            self.balancer.frontends.push((port.front, frontend));
            if let Some(cause) = port.state.why_closed() {
                self.balancer.closed.insert(port.front, cause.to_owned());
            }
        }
        // More probes would keep this machine's affinity in kube-proxy from ever expiring.
        open.retain(|_| self.cadence.shortest_pause().is_zero());
        let paths = paths::observe(open, self.context, &mut self.proxy.reads);
        readiness.add_paths(paths, &self.findings, self.context.now);
        let (object, mode, names) = (Some(self.service.clone()), self.mode, self.names.all);
        (self.balancer, ServicePlan { object, mode, readiness, stages, names })
    }

    fn plan_ports(&mut self) {
        let earlier = self.previous.into_iter().flat_map(|previous| &previous.balancer.frontends);
        let earlier: BTreeMap<(Port, Family), &Frontend> =
            earlier.map(|(front, frontend)| ((front.port, front.family()), frontend)).collect();
        // TCP ports come first, because UDP and SCTP ports follow the TCP probes.
        let mut specs = Vec::from_iter(&self.service.ports);
        specs.sort_by_key(|spec| spec.port.protocol != Protocol::Tcp);
        // Whatever answers on a NodePort without an endpoint has no pod to go to.
        let may_lack_pods = self.service.selector.is_empty() && self.slices.is_empty();

        for address in self.balancer.addresses.clone() {
            if self.service.has_yielded(address) {
                continue;
            }
            let sources = self.balancer.sources.of_family(Family::of(address));
            self.check_sources(address, &sources);
            self.tcp = TcpEvidence::default();
            for spec in &specs {
                let earlier = earlier.get(&(spec.port, Family::of(address))).copied();
                let mut port = self.new_port(address, spec, sources.clone(), earlier);
                match self.mode {
                    Mode::Pod if !may_lack_pods => self.straight_to_pods(&mut port),
                    Mode::NodePort | Mode::Pod => self.through_node_ports(&mut port),
                    Mode::Passthrough => self.pass_through(&mut port),
                }
                if self.is_relayed(&port) && !self.is_observed() {
                    self.check_relay(&mut port);
                }
                self.findings.ports.push(port);
            }
        }
    }

    /// Returns a port that has only the backends from endpoints which are DNS names.
    fn new_port(
        &self,
        address: IpAddr,
        spec: &'a ServicePort,
        sources: Sources,
        earlier: Option<&'b Frontend>,
    ) -> PortPlan<'b> {
        let front = Front { address, port: spec.port };
        let endpoints: Vec<&Endpoint> =
            self.endpoints(spec, front.family()).into_iter().map(|(own, _)| own).collect();
        let earlier_backends = earlier.map_or(&[][..], Frontend::backends);
        let mut backends = self.names.backends(spec, front.family());
        let has_same_names = self.previous.is_some_and(|previous| {
            previous.plan.object.is_none() || previous.plan.names == self.names.all
        });
        if backends.is_empty() && endpoints.is_empty() && self.names.incomplete && has_same_names {
            // The last good answer of an earlier process stands until DNS gives a new one.
            backends.extend(earlier_backends.iter().filter(|own| matches!(own, Backend::Dnat(_))));
        }
        let is_ready = !backends.is_empty()
            || endpoints.iter().any(|endpoint| endpoint.state == EndpointState::Ready);
        let is_warming =
            matches!(self.previous_stage(front).stage, Stage::NoEndpoint | Stage::Warming { .. });
        PortPlan {
            front,
            spec,
            policy: self.service.policy,
            cadence: self.cadence,
            sources,
            endpoints,
            earlier,
            serving: if is_warming { &[] } else { earlier_backends },
            routing: Routing::ORDINARY,
            backends,
            state: if is_ready { PortState::Unchecked } else { PortState::NoEndpoint },
            warmup: None,
            is_proven: false,
        }
    }

    /// Tells whether the pods could see a client's own address, if the forwarder left it alone.
    fn keeps_clients(&self, port: &PortPlan<'_>) -> bool {
        let subnets = &self.context.network.subnets;
        let is_worth_it = match self.mode {
            Mode::NodePort => port.policy != Policy::Cluster,
            // Beyond the subnets, a client would obey the ICMP redirect to its node, and bypass the rules.
            Mode::Passthrough => subnets.iter().any(|subnet| subnet.contains(port.front.address)),
            Mode::Pod => true,
        };
        // Any other container could be its own client.
        let is_node =
            |backend: &Backend| self.context.nodes.with_address(backend.next_hop()).is_some();
        is_worth_it && !self.is_relayed(port) && port.backends.iter().all(is_node)
    }

    /// Returns the endpoints that have this port, each with its own number for it.
    pub fn endpoints(&self, port: &ServicePort, family: Family) -> Vec<(&'a Endpoint, u16)> {
        self.slices.iter().flat_map(|slice| slice.endpoints_for(port, family)).collect()
    }

    pub fn previous_stage(&self, front: Front) -> PortStage {
        if self.is_observed() {
            return PortStage::ROUTED;
        }
        let previous = self.previous.and_then(|previous| previous.plan.stages.get(&front));
        previous.copied().unwrap_or_default()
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
        let ports = &self.findings.ports;
        let lacks_backends = ports.iter().all(|port| port.backends.is_empty());
        let lacks_endpoints = !ports.iter().any(PortPlan::has_ready_endpoint);
        self.findings.no_endpoints = lacks_endpoints.then(|| self.why_no_endpoints());
        for problem in self.names.lacking(&self.service.families) {
            self.balancer.add_problem(problem);
        }
        if !self.names.is_used() && self.mode != Mode::Pod {
            let endpoints = Vec::from_iter(self.slices.iter().flat_map(|slice| &slice.endpoints));
            if let Some(problem) = self.context.nodes.problem(self.service.policy, &endpoints) {
                self.add_config_problem(problem);
            }
        } else if (lacks_backends || lacks_endpoints) && self.findings.config_problem.is_none() {
            let is_about_endpoints = |problem: &&Problem| {
                matches!(problem.reason, Reason::EndpointRefused | Reason::EndpointNotResolved)
            };
            self.findings.config_problem =
                self.balancer.problems.iter().find(is_about_endpoints).cloned();
        }
    }

    fn why_no_endpoints(&self) -> Problem {
        let unready = BTreeSet::from_iter(self.slices.iter().flat_map(|slice| &slice.unready));
        let cause = if !unready.is_empty() {
            let verb = if unready.len() == 1 { "is" } else { "are" };
            &format!("{} {verb} not ready", join_first(3, unready, ", "))
        } else if self.service.selector.is_empty() {
            "it has no selector, no EndpointSlice has one for its ports, and no NodePort of it accepts connections"
        } else if self.slices.iter().any(|slice| !slice.endpoints.is_empty()) {
            "its endpoints are terminating, or have none of its ports"
        } else {
            "the selector matches no running pod"
        };
        Reason::NoEndpoints.because(format!("no endpoint is ready: {cause}"))
    }

    fn judge_readiness(&mut self) -> Readiness {
        let (service, findings) = (self.service, &mut self.findings);
        let is_vip = self.mode.ip_mode() == IpMode::Vip;
        let as_vip =
            is_vip.then_some((&self.balancer.addresses, self.is_published, &service.source_ranges));
        let has_endpoints = findings.no_endpoints.is_none();
        findings.fingerprint =
            fingerprint((&service.ports, &service.families, has_endpoints, as_vip));

        // The wait for an answer starts when there is a forwarder to give one.
        let is_starting = self.context.forwarding.phase == Phase::Starting;
        let previous = self.previous.filter(|_| !is_starting);
        let previous = previous.map(|previous| &previous.plan.readiness);
        let mut readiness = Readiness::judge(findings, previous, self.context.now);
        if is_starting {
            readiness.stop_timers();
        }
        readiness
    }
}
