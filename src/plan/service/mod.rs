//! Plans one Service that has its addresses.

mod passthrough;
mod probing;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, SocketAddr};
use std::time::Instant;

use super::addresses::Assignment;
use super::backends::{Inquiry, Nodes};
use super::names::Names;
use super::readiness::{Findings, Readiness};
use super::{
    Endpoint, EndpointState, Forwarding, Phase, Problem, Reason, Service, ServicePlan, ServicePort,
    Slice,
};
use crate::forward::{Delivery, Front, Frontend, Name};
use crate::net::{Family, Sources, Subnet};

/// What all Services of one cluster are planned against.
pub struct Surroundings<'a> {
    pub nodes: &'a Nodes<'a>,
    pub subnets: &'a [Subnet],
    pub forwarding: &'a Forwarding,
    pub default_mode: Delivery,
    pub is_ours: &'a dyn Fn(IpAddr) -> bool,
    pub now: Instant,
}

pub struct Subject<'a> {
    pub owner: Name,
    pub service: &'a Service,
    pub slices: Vec<&'a Slice>,
    pub previous: Option<&'a ServicePlan>,
}

pub fn plan<'a>(
    subject: &Subject<'a>,
    assignment: Assignment,
    around: &Surroundings<'_>,
    inquiry: &mut Inquiry<'a>,
) -> ServicePlan {
    let Subject { service, previous, .. } = *subject;
    let Assignment { addresses, mut problems } = assignment;
    if addresses.is_empty() {
        return ServicePlan::pending(service, problems);
    }

    // A typo leaves in force what was working. Only source ranges fail closed.
    problems.extend(service.unknown_annotations());
    let mut noting = |problem: Problem| problems.push(problem);
    let mode = service.mode().map_err(&mut noting).unwrap_or_else(|()| {
        let serving = previous.filter(|plan| !plan.addresses.is_empty());
        serving.map(|plan| plan.delivery).or_else(|| service.published.ingress.first()?.delivery)
    });
    let host_ports = service.host_ports().map_err(&mut noting);
    let host_ports = host_ports
        .unwrap_or_else(|()| previous.map(|plan| plan.host_ports.clone()).unwrap_or_default());
    let blocker = service.sources().err();
    let sources = service.sources().map_err(noting).unwrap_or(Sources::Only(Vec::new()));

    let names = Names::resolve(&subject.slices, around.is_ours, inquiry, &mut problems);
    let delivery = if names.is_used() {
        // As a VIP the address would be rejected on every node, for having no endpoints.
        Delivery::Dnat
    } else if service.ports.iter().any(|port| port.node_port.is_none()) {
        Delivery::Passthrough
    } else {
        mode.unwrap_or(around.default_mode)
    };
    let is_published = service.published.addresses().eq(addresses.iter().copied())
        && service.published.delivery() == Some(delivery);
    let findings = Findings {
        blocker,
        endpoints_pending: names.pending || awaits_slices(subject),
        is_unannounced: delivery == Delivery::Passthrough && !is_published,
        published_reachable: is_published && service.published.is_reachable(),
        ..Findings::default()
    };
    let plan = ServicePlan {
        addresses,
        delivery,
        sources,
        host_ports,
        problems,
        ..ServicePlan::of(service)
    };
    Planner { subject, around, inquiry, names, is_published, findings, plan }.finish()
}

/// Kubernetes writes a slice for each family a moment after the Service, even with no pods.
fn awaits_slices(Subject { service, slices, .. }: &Subject<'_>) -> bool {
    let has_slice = |family: &Family| slices.iter().any(|slice| slice.family == Some(*family));
    !service.selector.is_empty() && !service.families.iter().all(has_slice)
}

struct Planner<'a, 'b> {
    subject: &'b Subject<'a>,
    around: &'b Surroundings<'b>,
    inquiry: &'b mut Inquiry<'a>,
    names: Names<'a>,
    is_published: bool,
    findings: Findings,
    plan: ServicePlan,
}

impl<'a> Planner<'a, '_> {
    fn finish(mut self) -> ServicePlan {
        let service = self.subject.service;
        for address in
            self.plan.addresses.clone().into_iter().filter(|address| !service.has_yielded(*address))
        {
            for port in &service.ports {
                self.add_frontend(Front { address, port: port.port }, port);
            }
            if self.findings.blocker.is_none()
                && self.plan.sources.of_family(Family::of(address)) == Sources::Only(Vec::new())
            {
                let family = Family::of(address);
                let message = format!(
                    "no source range is {family}, so {address} admits nobody; add one to open it"
                );
                self.note(Reason::SourceRangesIncomplete.because(message));
            }
        }
        for problem in self.names.lacking(&service.families) {
            self.note(problem);
        }
        if !self.names.is_used() {
            let endpoints: Vec<&Endpoint> =
                self.subject.slices.iter().flat_map(|slice| &slice.endpoints).collect();
            if let Some(shortage) = self.around.nodes.shortage(service.policy, &endpoints) {
                self.findings.blocker.get_or_insert(shortage.clone());
                self.note(shortage);
            }
        } else if !self.findings.has_ready_endpoint && self.findings.blocker.is_none() {
            let about_names = |p: &&Problem| {
                matches!(p.reason, Reason::EndpointRefused | Reason::EndpointNotResolved)
            };
            self.findings.blocker = self.plan.problems.iter().find(about_names).cloned();
        }

        let as_vip = (self.plan.delivery == Delivery::Passthrough).then_some((
            &self.plan.addresses,
            self.is_published,
            &service.source_ranges,
        ));
        let programmed =
            (&service.ports, &service.families, self.findings.has_ready_endpoint, as_vip);
        self.findings.fingerprint =
            BuildHasherDefault::<DefaultHasher>::default().hash_one(programmed);
        // The wait for an answer starts when there is a forwarder to give one.
        let previous = self
            .subject
            .previous
            .filter(|_| self.around.forwarding.phase != Phase::Starting)
            .map(|plan| &plan.readiness);
        let findings = std::mem::take(&mut self.findings);
        self.plan.readiness = Readiness::judge(findings, previous, self.around.now);
        self.hold_back_passthrough();
        ServicePlan { names: self.names.all, ..self.plan }
    }

    fn current_backends(&self, front: Front) -> &'a [SocketAddr] {
        self.subject.previous.map_or(&[], |plan| plan.backends(front))
    }

    fn note(&mut self, problem: Problem) {
        if !self.plan.problems.contains(&problem) {
            self.plan.problems.push(problem);
        }
    }

    fn add_frontend(&mut self, front: Front, port: &ServicePort) {
        let (service, family) = (self.subject.service, front.family());
        let serves = |slice: &&&Slice| {
            slice.family == Some(family) && slice.port(&port.name, port.port.protocol).is_some()
        };
        let endpoints: Vec<&Endpoint> =
            self.subject.slices.iter().filter(serves).flat_map(|s| &s.endpoints).collect();
        let current = self.current_backends(front);

        let delivery = self.delivery(family, port);
        let target =
            if delivery == Delivery::Dnat { port.node_port } else { Some(port.port.number) };
        let nodes =
            self.around.nodes.choose(service.policy, family, &endpoints, current, self.inquiry);
        let mut backends: Vec<SocketAddr> =
            nodes.into_iter().filter_map(|node| Some((node, target?).into())).collect();
        let mut named = self.names.backends(port, family);
        let same_names = self
            .subject
            .previous
            .is_some_and(|plan| plan.uid.is_none() || plan.names == self.names.all);
        if named.is_empty() && endpoints.is_empty() && self.names.incomplete && same_names {
            // The last good answer of an earlier process.
            named = current.to_vec();
        }
        let ready = !named.is_empty()
            || endpoints.iter().any(|endpoint| endpoint.state == EndpointState::Ready);
        backends.extend(named);
        backends.sort();
        backends.dedup();

        let sources = self.plan.sources.of_family(family);
        let mut frontend = Frontend {
            owner: self.subject.owner.clone(),
            delivery,
            backends,
            sources,
            affinity: service.affinity,
        };
        if ready {
            self.findings.has_ready_endpoint = true;
            self.check(front, &frontend);
            if self.around.forwarding.phase != Phase::Observed {
                self.hold_back_newcomers(front, port, &mut frontend, current);
            }
        }
        self.plan.frontends.push((front, frontend));
    }

    /// kube-proxy checks a VIP's source ranges again, and would see the forwarder's address.
    fn delivery(&mut self, family: Family, port: &ServicePort) -> Delivery {
        let rechecked = self.plan.delivery == Delivery::Passthrough
            && !self.subject.service.source_ranges.is_empty();
        let rejected = family
            .pick(&self.around.forwarding.masquerades_as)
            .filter(|seen| rechecked && !self.plan.sources.admit(*seen));
        match (rejected, port.node_port) {
            (None, _) => self.plan.delivery,
            (Some(_), Some(_)) => Delivery::Dnat,
            (Some(seen), None) => {
                let problem = Reason::SourceRangesIncomplete.because(format!(
                    "kube-proxy sees every outside client as the forwarder container, {seen}, and drops it; \
                     allow NodePorts, add {} to the source ranges, or use the host forwarder",
                    ipnet::IpNet::from(seen)
                ));
                self.findings.blocker.get_or_insert(problem.clone());
                self.note(problem);
                Delivery::Passthrough
            }
        }
    }
}
