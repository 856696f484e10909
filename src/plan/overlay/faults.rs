//! Where each part of a fault takes effect, or why it cannot.

use std::sync::Arc;

use itertools::Itertools;

use super::draft::Draft;
use crate::http::Upstream;
use crate::model::text::{did_you_mean, join};
use crate::model::{
    ActiveFault, Backend, Balancer, Delay, Failure, Fault, Front, Frontend, ObjectKind, OwnerKind,
    PacketFault, Protocol, RequestFault, Share, is_on_link,
};
use crate::plan::inputs::Forwarding;
use crate::plan::memo::RouteKey;
use crate::plan::output::ClusterPlan;
use crate::plan::served::Served;

/// Adds the fault to the draft, or else leaves that as it was.
pub fn place(
    active: &ActiveFault,
    plan: &ClusterPlan,
    forwarding: &Forwarding,
    draft: &mut Draft,
) -> Result<(), Failure> {
    let fault = &active.fault;
    let (served, upstreams) = find_target(active, plan)?;
    let ports = Ports::of(active, &served, plan)?;
    let placing = Placing { active, fault, forwarding };
    if let (Some(_), true) = (fault.status, ports.proxied.is_empty()) {
        return Err(Failure::new(
            "the kernel forwards its packets, so kindlb sees no request to give a status",
            "use --reset, or put a Gateway or an Ingress in front",
        ));
    }
    let pod = placing.find_pod(&ports, &upstreams)?;

    let mut forwarded = Vec::new();
    for &(served, front, frontend) in &ports.forwarded {
        let only = pod.and_then(|pod| backend_named(pod, &served.balancer, frontend));
        if pod.is_none() || only.is_some() {
            placing.check_forwarded(served, front, frontend)?;
            placing.check_same_pods(front, only, draft)?;
            forwarded.push((served, front, only));
        }
    }
    let has_tcp = forwarded.iter().any(|(_, front, _)| front.port.protocol == Protocol::Tcp);
    if fault.reset.is_some() && !has_tcp && ports.proxied.is_empty() {
        return Err(Failure::new("only TCP has connections to reset", "use --loss or --blackhole"));
    }

    let mut lossy = Vec::new();
    for (served, front, only) in forwarded {
        placing.change_front(served, front, only, placing.delay(), draft);
        lossy.push((front, only.map(|pod| pod.shown_as(&front).ip())));
    }
    if !ports.proxied.is_empty() {
        let fronts = placing.in_proxy(&ports.proxied, &upstreams, draft);
        lossy.extend(fronts.into_iter().map(|front| (front, None)));
    }
    if fault.drops_packets() {
        let loss = if fault.blackhole { Some(Share::ALL) } else { fault.loss };
        let (id, until, fronts) = (active.id, active.until, lossy.into_iter().unique().collect());
        draft.packet_faults.push(PacketFault { id, fronts, loss, rate: fault.rate, until });
    }
    Ok(())
}

type Target<'a> = (Vec<&'a Served>, Vec<Arc<Upstream>>);

/// Returns the objects that have the target's addresses, and the backends that the proxy has for it.
fn find_target<'a>(active: &ActiveFault, plan: &'a ClusterPlan) -> Result<Target<'a>, Failure> {
    let target = &active.target;
    let found: Target<'a> = match target.kind {
        ObjectKind::Owner(_) => {
            let served = target.owner().and_then(|owner| plan.served.get(&owner));
            let upstreams = served.map(|served| served.upstreams()).unwrap_or_default();
            (Vec::from_iter(served.map(Arc::as_ref)), upstreams)
        }
        ObjectKind::Route(kind) if !kind.uses_proxy() => {
            let help = "name its Gateway, with --port";
            return Err(Failure::new(format!("a {kind} has its Gateway's port to itself"), help));
        }
        ObjectKind::Route(kind) => {
            let key = RouteKey { name: target.object.clone(), kind };
            let attached = plan.served_of(OwnerKind::Gateway).filter_map(|served| {
                let attachment = served.as_gateway()?.routes.get(&key)?;
                (!attachment.listeners.is_empty()).then_some((&**served, &attachment.upstreams))
            });
            let (gateways, upstreams): (Vec<_>, Vec<_>) = attached.unzip();
            (gateways, upstreams.into_iter().flatten().cloned().collect())
        }
    };
    if found.0.iter().all(|served| served.balancer.frontends.is_empty()) {
        return Err(Failure::new("it is not served at any address", "see `kindlb status`"));
    }
    Ok(found)
}

/// The ports that a fault is for, each in every family.
#[derive(Default)]
struct Ports<'a> {
    /// The kernel sends these straight on.
    forwarded: Vec<(&'a Served, Front, &'a Frontend)>,
    proxied: Vec<(&'a Served, Front)>,
}

impl<'a> Ports<'a> {
    fn of(active: &ActiveFault, all: &[&'a Served], plan: &ClusterPlan) -> Result<Self, Failure> {
        let (mut ports, mut numbers) = (Self::default(), Vec::new());
        for &served in all {
            let tables = plan.proxied.get(&served.balancer.owner).map(|proxied| &proxied.tables);
            for (front, frontend) in &served.balancer.frontends {
                let is_proxied = front.port.protocol == Protocol::Tcp
                    && tables.into_iter().flatten().any(|own| own.port.number == front.port.number);
                if !is_proxied && active.target.kind.is_route() {
                    continue;
                }
                numbers.push(front.port.number);
                if active.fault.port.is_some_and(|wanted| wanted != front.port.number) {
                    continue;
                }
                match is_proxied {
                    true => ports.proxied.push((served, *front)),
                    false => ports.forwarded.push((served, *front, frontend)),
                }
            }
        }
        if ports.forwarded.is_empty() && ports.proxied.is_empty() {
            let numbers = join(numbers.into_iter().sorted().dedup(), ", ");
            return Err(Failure::new(
                format!("its ports are [{numbers}]"),
                "give one of them as --port",
            ));
        }
        Ok(ports)
    }
}

struct Placing<'a> {
    active: &'a ActiveFault,
    fault: &'a Fault,
    forwarding: &'a Forwarding,
}

impl<'a> Placing<'a> {
    fn delay(&self) -> Option<Delay> {
        let (jitter, until) = (self.fault.jitter, self.active.until);
        self.fault.delay.map(|time| Delay { time, jitter, until })
    }

    /// Returns the name of the pod that the fault is for, if it is for one that gets traffic.
    fn find_pod(
        &self,
        ports: &Ports<'_>,
        upstreams: &[Arc<Upstream>],
    ) -> Result<Option<&'a str>, Failure> {
        let Some(pod) = self.fault.pod.as_deref() else { return Ok(None) };
        let upstreams = upstreams.iter().filter(|_| !ports.proxied.is_empty());
        let endpoints = upstreams.flat_map(|upstream| upstream.endpoints.iter().flatten());
        let mut names = Vec::from_iter(endpoints.map(|endpoint| endpoint.pod_name()));
        for (served, _, frontend) in &ports.forwarded {
            let backends = frontend.backends().iter();
            names.extend(backends.filter_map(|backend| served.balancer.pod_name(backend)));
        }
        if names.contains(&pod) {
            return Ok(Some(pod));
        }
        if names.is_empty() && ports.forwarded.iter().any(|(.., own)| !own.backends().is_empty()) {
            let help = "annotate it with kindlb.dev/mode=pod";
            return Err(Failure::new(
                "kube-proxy picks its pods, where kindlb cannot see it",
                help,
            ));
        }
        Err(Failure::new(
            format!("it sends nothing to a pod {pod}{}", did_you_mean(pod, names)),
            "`kindlb status NAME` lists its pods",
        ))
    }

    /// Fails if the fault has a delay that no relay could add at this front.
    fn check_forwarded(
        &self,
        served: &Served,
        front: Front,
        frontend: &Frontend,
    ) -> Result<(), Failure> {
        if self.fault.delay.is_none() {
            return Ok(());
        }
        let refuse = |why: &str, help: &str| {
            Err(Failure::new(
                format!("a delay on {} goes through kindlb, and {why}", front.port),
                help,
            ))
        };
        if front.port.protocol == Protocol::Sctp {
            return refuse("that relays no SCTP", "give another port as --port");
        }
        if frontend.needs_relay() {
            let why = "with the PROXY protocol the pod is picked after that";
            return if self.fault.pod.is_some() { refuse(why, "leave out --pod") } else { Ok(()) };
        }
        if frontend.routing.to_nodes && node_port(served, front).is_none() {
            return refuse("it has no NodePort for that", "annotate it with kindlb.dev/mode=pod");
        }
        let Some(connectivity) = &self.forwarding.proxy else { return Ok(()) };
        // Without a route, this machine reaches both families through the IPv4 front.
        let is_needed = connectivity.is_direct || served.balancer.is_main(front);
        if let Some(cause) = connectivity.why_unreachable(front.family()).filter(|_| is_needed) {
            return refuse(&format!("its connections do not get there: {cause}"), "");
        }
        let is_linked = connectivity.listen_addresses.iter().any(|own| is_on_link(own.target));
        if is_linked && front.port.protocol == Protocol::Udp {
            let why = "the link to a rootless engine brings no UDP there";
            return refuse(why, "give a TCP port as --port");
        }
        Ok(())
    }

    /// A front's delay and its resets are for the same backends, which are one or all.
    fn check_same_pods(
        &self,
        front: Front,
        only: Option<Backend>,
        draft: &Draft,
    ) -> Result<(), Failure> {
        let earlier =
            draft.fronts.get(&front).filter(|own| own.delay.is_some() || own.reset.is_some());
        let changes_front = self.fault.delay.is_some() || self.reset_at(front).is_some();
        if changes_front && earlier.is_some_and(|earlier| earlier.only != only) {
            return Err(Failure::new(
                format!("{} has a delay or resets with another --pod, or none", front.port),
                "end those first, with --clear",
            ));
        }
        Ok(())
    }

    fn reset_at(&self, front: Front) -> Option<Share> {
        self.fault.reset.filter(|_| front.port.protocol == Protocol::Tcp)
    }

    fn change_front(
        &self,
        served: &Served,
        front: Front,
        only: Option<Backend>,
        delay: Option<Delay>,
        draft: &mut Draft,
    ) {
        let reset = self.reset_at(front);
        if delay.is_none() && reset.is_none() {
            return;
        }
        let change = draft.change(&served.balancer.owner, front);
        change.delay = delay.map(|delay| (self.active.id, delay)).or(change.delay);
        change.reset = reset.map(|share| (share, self.active.until)).or(change.reset);
        (change.only, change.node_port) = (only, node_port(served, front));
    }

    /// Returns the fronts at which packets are to be dropped.
    ///
    /// Those are a Gateway's own if all its clients pass the forwarder. But a tunnel or a host port hands its
    /// clients straight to the proxy, and an Ingress or a route shares its front with others. Their packets
    /// are dropped between the proxy and the pods, and the proxy does what a client must see itself.
    fn in_proxy(
        &self,
        fronts: &[(&Served, Front)],
        upstreams: &[Arc<Upstream>],
        draft: &mut Draft,
    ) -> Vec<Front> {
        let ActiveFault { id, target, fault, until } = self.active;
        let is_at_front = target.kind == ObjectKind::GATEWAY
            && fault.pod.is_none()
            && self.forwarding.proxy.as_ref().is_some_and(|own| own.is_direct)
            && fronts.iter().all(|(served, _)| served.balancer.host_ports.is_empty());
        let endpoints = upstreams.iter().flat_map(|upstream| upstream.endpoints.iter().flatten());
        let endpoints =
            endpoints.filter(|own| fault.pod.as_ref().is_none_or(|pod| own.pod_name() == pod));
        let private = endpoints.map(|endpoint| endpoint.front).collect_vec();
        draft.request_faults.push(RequestFault {
            id: *id,
            owners: fronts.iter().map(|(own, _)| own.balancer.owner.clone()).collect(),
            route: (target.kind != ObjectKind::GATEWAY).then(|| target.route_name().into()),
            port: fault.port,
            pod: fault.pod.as_ref().map(|_| private.clone()),
            delay: self.delay(),
            status: fault.status,
            reset: fault.reset.filter(|_| !is_at_front),
            is_blackhole: fault.blackhole && !is_at_front,
            until: *until,
        });
        if !is_at_front {
            return private;
        }
        for (served, front) in fronts {
            self.change_front(served, *front, None, None, draft);
        }
        fronts.iter().map(|(_, front)| *front).collect()
    }
}

fn backend_named(pod: &str, balancer: &Balancer, frontend: &Frontend) -> Option<Backend> {
    frontend.backends().iter().copied().find(|own| balancer.pod_name(own) == Some(pod))
}

fn node_port(served: &Served, front: Front) -> Option<u16> {
    served.ports().iter().find(|own| own.port == front.port)?.node_port
}
