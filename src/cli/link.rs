//! The URL at which an object's app answers from this machine.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use crate::doctor::host::on_loopback_if_unspecified;
use crate::model::{
    Access, BalancerReport, LocationReport, ObjectId, Owner, OwnerKind, PortReport, Protocol,
    Report, Responder, host_fit, is_localhost,
};
use crate::plan::names::automatic_name;
use crate::plan::{example_host, web_url};

/// One port of an object, with the host and the path that a rule needs there.
#[derive(Clone, Debug)]
pub struct Link {
    pub port: u16,
    pub protocol: Protocol,
    pub scheme: Option<String>,
    /// What was observed, if the port does not answer.
    pub problem: Option<String>,
    /// This is `None` for a port that has no rule, such as a Service's.
    pub responder: Option<Responder>,
    /// This may be a wildcard.
    pub host: Option<String>,
    /// The rule has a wildcard, even if `host` is one that was asked for.
    pub is_for_wildcard: bool,
    path: String,
    /// The port at the object's address or, under portmap access, its portmap.
    socket: SocketAddr,
    /// Every socket that leads to the port.
    sockets: Vec<SocketAddr>,
    /// The socket that the host resolves to, if it is known to resolve to one of them.
    host_socket: Option<SocketAddr>,
}

impl Link {
    /// Has the address in place of a host that does not lead there.
    pub fn url(&self) -> String {
        match self.example_host().zip(self.host_socket) {
            Some((host, socket)) => self.url_at(&format!("{host}:{}", socket.port())),
            None => self.url_at(&self.socket.to_string()),
        }
    }

    pub fn url_at(&self, authority: &str) -> String {
        let path = if self.path == "/" { "" } else { &self.path };
        match &self.scheme {
            Some(scheme) => web_url(scheme, authority) + path,
            None => authority.to_owned(),
        }
    }

    /// Returns the socket that a client of the URL connects to.
    pub fn socket(&self) -> SocketAddr {
        self.host_socket.unwrap_or(self.socket)
    }

    fn example_host(&self) -> Option<String> {
        self.host.as_deref().map(example_host)
    }

    /// Returns the host that the rule needs and the URL lacks.
    pub fn missing_host(&self) -> Option<String> {
        self.example_host().filter(|_| self.host_socket.is_none())
    }

    /// Notes the addresses that the host resolves to.
    pub fn resolve_to(&mut self, addresses: &[IpAddr]) {
        self.host_socket =
            self.sockets.iter().copied().find(|socket| addresses.contains(&socket.ip()));
    }

    /// The lowest rank is the best.
    pub fn rank(&self) -> impl Ord + use<> {
        let answer = (self.responder.is_none(), self.responder);
        let protocol = (self.scheme.is_none(), self.protocol != Protocol::Tcp);
        let ease = (self.missing_host().is_some(), self.path != "/");
        (answer, protocol, ease, self.host.is_none(), self.is_for_wildcard, self.port)
    }
}

pub fn best(links: impl IntoIterator<Item = Link>) -> Option<Link> {
    links.into_iter().min_by_key(Link::rank)
}

/// Keeps the links whose rules are for this host: those that name it, or else its wildcards.
pub fn for_host(mut links: Vec<Link>, host: &str, report: &Report, id: &ObjectId) -> Vec<Link> {
    let covers = |own: &str| host_fit(own, host, id.kind).is_some();
    if links.iter().any(|link| link.host.as_deref() == Some(host)) {
        links.retain(|link| link.host.as_deref() == Some(host));
        return links;
    }
    links.retain(|link| link.host.as_deref().is_none_or(covers) || link.responder.is_none());
    let mut names = report.balancer_of(id).into_iter().flat_map(|own| resolved_names(report, own));
    let is_named = names.any(|name| name == host || (name.starts_with('*') && covers(name)));
    for link in &mut links {
        link.host = Some(host.to_owned());
        if is_named {
            link.host_socket = Some(link.socket);
        }
    }
    links
}

/// Yields those of an object's names that lead to it on this machine.
fn resolved_names<'a>(
    report: &Report,
    balancer: &'a BalancerReport,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let has_wildcards = report.dns_problem.is_none();
    let names = balancer.names.iter().map(String::as_str);
    names.filter(move |name| has_wildcards || !name.starts_with('*'))
}

/// Returns the links of each object that has an address here.
pub fn all(report: &Report) -> HashMap<ObjectId, Vec<Link>> {
    let mut all = HashMap::new();
    for service in &report.services {
        let owner = service.owner(OwnerKind::Service);
        let site = Site::new(report, service);
        let links = service.ports.iter().filter_map(|port| site.link(port, None, None));
        all.insert(owner.into(), links.collect());
    }
    let mut of_routes: HashMap<(&str, &str), Vec<Link>> = HashMap::new();
    let gateways = report.gateways.iter().map(|gateway| (OwnerKind::Gateway, gateway));
    let ingresses = report.ingresses.iter().map(|ingress| (OwnerKind::Ingress, ingress));
    for (kind, proxied) in gateways.chain(ingresses) {
        let (balancer, locations) = (&proxied.balancer, &proxied.locations);
        let (owner, site) = (balancer.owner(kind), Site::new(report, balancer));
        let (alias, mut links) = (alias(&owner, balancer, locations), Vec::new());
        for port in &balancer.ports {
            links.extend(site.link(port, alias, None));
            for location in locations.iter().filter(|location| location.port == port.port) {
                let link = site.link(port, location.host.as_deref().or(alias), Some(location));
                let of_route = of_routes.entry((&balancer.cluster, &location.route)).or_default();
                of_route.extend(link.clone());
                links.extend(link);
            }
        }
        all.insert(owner.into(), links);
    }
    for id in report.routes.iter().filter_map(|route| route.id()) {
        let name = id.route_name();
        let links = of_routes.get(&(&*id.cluster, name.as_str())).cloned();
        all.insert(id, links.unwrap_or_default());
    }
    all
}

/// Returns a name that the user has given the object, and that no rule claims for itself.
fn alias<'a>(
    owner: &Owner,
    balancer: &'a BalancerReport,
    locations: &[LocationReport],
) -> Option<&'a str> {
    let automatic = automatic_name(&owner.cluster, &owner.object);
    let claimed: HashSet<&String> = locations.iter().flat_map(|location| &location.host).collect();
    let mut names = balancer.names.iter();
    names.find(|name| **name != automatic && !claimed.contains(name)).map(String::as_str)
}

/// A balancer, as this machine reaches it.
struct Site<'a> {
    /// These are empty unless they answer on this machine.
    addresses: &'a [IpAddr],
    access: Option<Access>,
    names: HashSet<&'a str>,
}

impl<'a> Site<'a> {
    fn new(report: &Report, balancer: &'a BalancerReport) -> Self {
        let cluster = report.cluster(&balancer.cluster);
        let access = cluster.and_then(|own| report.network(&own.network)?.access);
        let addresses = match access {
            Some(Access::Direct | Access::Tunnel) => &balancer.addresses[..],
            Some(Access::Portmap) | None => &[],
        };
        Self { addresses, access, names: resolved_names(report, balancer).collect() }
    }

    fn link(
        &self,
        port: &PortReport,
        host: Option<&str>,
        location: Option<&LocationReport>,
    ) -> Option<Link> {
        let at_addresses = self.addresses.iter().map(|own| SocketAddr::new(*own, port.port));
        let host_ports = port.host_ports.iter().copied().map(on_loopback_if_unspecified);
        let socket = match self.access? {
            Access::Direct | Access::Tunnel => at_addresses.clone().next()?,
            Access::Portmap => port.portmap?,
        };
        let mut link = Link {
            port: port.port,
            protocol: port.protocol,
            scheme: port.scheme.clone(),
            problem: port.problem.clone(),
            responder: location.map(|location| location.responder),
            host: host.map(str::to_owned),
            is_for_wildcard: host.is_some_and(|host| host.starts_with('*')),
            path: location.map_or("/", |location| &location.path).to_owned(),
            socket,
            sockets: at_addresses.chain(host_ports).chain(port.portmap).collect(),
            host_socket: None,
        };
        let is_named = host.is_some_and(|host| self.names.contains(host));
        if host.is_some_and(is_localhost) || (is_named && self.access == Some(Access::Portmap)) {
            link.resolve_to(&[Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]);
        } else if is_named {
            link.resolve_to(self.addresses);
        }
        Some(link)
    }
}
