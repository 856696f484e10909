//! Which of kindlb's sockets a URL leads to. A request can go nowhere else.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ::url::{Host, Position, Url};
use hyper::Request;
use itertools::Itertools;

use super::name::{Resolution, host_of};
use crate::daemon::Survey;
use crate::doctor::host::on_loopback_if_unspecified;
use crate::http::{PortTable, Refusal, Rule};
use crate::model::{Access, ObjectId, Owner, Protocol, Scope};
use crate::os;
use crate::plan::Served;

pub type Routed = Result<Arc<Rule>, Refusal>;

pub struct Destination<'a> {
    pub served: &'a Served,
    pub socket: SocketAddr,
    /// This is `None` for a port that the proxy does not serve.
    pub rule: Option<Routed>,
}

impl Destination<'_> {
    /// Returns the route or the Ingress that has the rule.
    fn author(&self) -> Option<ObjectId> {
        let rule = self.rule.as_ref()?.as_ref().ok()?;
        ObjectId::of_route(&self.served.owner.cluster, &rule.route)
    }

    pub fn route(&self) -> Option<ObjectId> {
        self.author().filter(|id| id.kind.is_route())
    }
}

/// An address, a host port or a portmap at which one TCP port of a balancer listens.
struct Entrance<'a> {
    served: &'a Served,
    port: u16,
    socket: SocketAddr,
}

impl Entrance<'_> {
    /// A host port may listen on every address of this machine.
    fn listens_on_any(&self, target: SocketAddr) -> bool {
        let (own, address) = (self.socket, target.ip());
        own.ip().is_unspecified()
            && (own.port(), own.is_ipv4()) == (target.port(), target.is_ipv4())
            && os::is_own_address(address)
    }
}

pub struct Destinations<'a> {
    survey: &'a Survey,
    /// A cluster's first Ingress stands for all of them.
    balancers: Vec<&'a Served>,
    entrances: Vec<Entrance<'a>>,
}

fn entrances_of<'a>(survey: &Survey, served: &'a Served) -> Vec<Entrance<'a>> {
    let fronts = served.balancer.frontends.iter().map(|(front, _)| front);
    let fronts = fronts.filter(|front| front.port.protocol == Protocol::Tcp);
    let mut sockets: Vec<_> = fronts.map(|front| (front.port.number, front.socket())).collect();
    // Only a daemon knows which local ports are really open. In a container the portmaps are not local.
    let ports = survey.report_on(&served.owner).into_iter().flat_map(|report| &report.ports);
    for port in ports.filter(|port| port.protocol == Protocol::Tcp) {
        let portmap = port.portmap.filter(|_| survey.engine.info.own_container.is_none());
        sockets.extend(port.host_ports.iter().chain(&portmap).map(|local| (port.port, *local)));
    }
    sockets.into_iter().map(|(port, socket)| Entrance { served, port, socket }).collect()
}

impl<'a> Destinations<'a> {
    pub fn new(survey: &'a Survey) -> Self {
        let served = survey.plan.clusters.values().flat_map(|cluster| cluster.served.values());
        let balancers: Vec<&Served> =
            served.map(|served| &**served).unique_by(|served| &served.balancer.owner).collect();
        let entrances = balancers.iter().flat_map(|served| entrances_of(survey, served)).collect();
        Self { survey, balancers, entrances }
    }

    /// Returns where a client ends up, if that is one of kindlb's sockets.
    pub fn reached(&self, url: &Url, resolution: &Resolution) -> Option<Destination<'a>> {
        let port = url.port_or_known_default()?;
        resolution.addresses.iter().find_map(|address| {
            let target = SocketAddr::new(*address, port);
            let exact = self.entrances.iter().find(|entrance| entrance.socket == target);
            let any = || self.entrances.iter().find(|entrance| entrance.listens_on_any(target));
            Some(self.destination(exact.or_else(any)?, target, url))
        })
    }

    /// Returns the owner of the balancer that has one of the addresses, on whichever port.
    pub fn holder_of(&self, resolution: &Resolution) -> Option<&'a Owner> {
        let is_resolved = |address: &IpAddr| resolution.addresses.contains(address);
        let mut balancers = self.balancers.iter().map(|served| &*served.balancer);
        Some(&balancers.find(|balancer| balancer.addresses.iter().any(is_resolved))?.owner)
    }

    /// Returns where the URL's host ought to lead. `with_host` are the objects that name the host.
    pub fn meant(
        &self,
        url: &Url,
        host: &str,
        with_host: &[ObjectId],
        scope: &Scope,
    ) -> Option<Destination<'a>> {
        let port = url.port_or_known_default()?;
        let usual = if url.scheme() == "https" { 443 } else { 80 };
        let rank = |entrance: &Entrance<'a>| {
            let owner = &entrance.served.owner;
            let mut named = with_host.iter().filter_map(ObjectId::owner);
            let is_named = named.any(|named| named.of_balancer() == owner.of_balancer())
                || self.table(entrance).is_some_and(|table| table.names_host(host));
            let has_port = entrance.socket.port() == port;
            let fits_by_name = is_named && [port, usual].contains(&entrance.port);
            if !has_port && !fits_by_name {
                return None;
            }
            let socket = on_loopback_if_unspecified(entrance.socket);
            let destination = self.destination(entrance, socket, url);
            let has_rule = matches!(destination.rule, Some(Ok(_)));
            let is_current = scope.current.cluster.as_deref() == Some(&*owner.cluster);
            let rank = [is_named, has_rule, has_port, is_current].map(|wanted| !wanted);
            (is_named || has_rule).then_some((rank, destination))
        };
        let usable = self.entrances.iter().filter(|entrance| self.is_usable(entrance));
        Some(usable.filter_map(rank).min_by_key(|(rank, _)| *rank)?.1)
    }

    /// With portmap access, this machine has no way to a balancer's own address.
    fn is_usable(&self, Entrance { served, socket, .. }: &Entrance<'_>) -> bool {
        let network = self.survey.network_of(&served.owner);
        network.and_then(|network| self.survey.access(&network.name)) != Some(Access::Portmap)
            || !served.balancer.addresses.contains(&socket.ip())
    }

    fn table(&self, Entrance { served, port, .. }: &Entrance<'_>) -> Option<&'a PortTable> {
        let cluster = self.survey.plan.clusters.get(&*served.owner.cluster)?;
        let tables = &cluster.proxied.get(&served.balancer.owner)?.tables;
        Some(tables.iter().find(|table| table.port.number == *port)?)
    }

    fn destination(
        &self,
        entrance: &Entrance<'a>,
        socket: SocketAddr,
        url: &Url,
    ) -> Destination<'a> {
        let rule = self.table(entrance).map(|table| rule_for(table, url));
        let found = Destination { served: entrance.served, socket, rule };
        let ingress = found.author().and_then(|id| self.survey.served(&id.owner()?));
        Destination { served: ingress.unwrap_or(found.served), ..found }
    }
}

/// Returns the rule that a GET of the URL matches.
fn rule_for(table: &PortTable, url: &Url) -> Routed {
    if table.is_tls != (url.scheme() == "https") {
        let needed = if table.is_tls { "https" } else { "http" };
        return Err(Refusal::bad_request(format!("this port needs {needed}://")));
    }
    let request = Request::get(&url[..Position::AfterQuery]).body(());
    let request = request.map_err(|error| Refusal::bad_request(error.to_string()))?;
    // A client that connects by address sends no server name.
    let host = host_of(url);
    let server_name = if matches!(url.host(), Some(Host::Domain(_))) { &*host } else { "" };
    table.rule_for(server_name, &request.into_parts().0)
}
