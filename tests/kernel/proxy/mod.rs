//! The proxy on real sockets. Each test plays the client and the pods, byte by byte.

mod balancing;
mod batching;
mod bodies;
mod certificates;
mod clients;
mod heads;
mod http2;
mod limits;
mod policies;
mod sharing;
mod watching;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use kindlb::http::*;
use kindlb::model::{Front, ObjectName, Owner, OwnerKind, Port, ProxiedPort, ProxySocket};
use kindlb::proxy::{Metrics, Proxy, Tables};

use crate::sandbox::{DEADLINE, sealed};

const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n";

struct Peer(BufReader<TcpStream>);

impl Peer {
    fn new(stream: TcpStream) -> Self {
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(BufReader::new(stream))
    }

    fn send(&mut self, text: &str) -> &mut Self {
        self.0.get_mut().write_all(text.as_bytes()).unwrap();
        self
    }

    fn get(&mut self, path: &str) -> &mut Self {
        self.send(&format!("GET {path} HTTP/1.1\r\nhost: shop.test\r\n\r\n"))
    }

    /// Returns the lines of the next head, or none at the end of the stream.
    fn head(&mut self) -> Vec<String> {
        self.0.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect()
    }

    fn take(&mut self, length: usize) -> String {
        let mut bytes = vec![0; length];
        self.0.read_exact(&mut bytes).unwrap();
        String::from_utf8(bytes).unwrap()
    }

    /// Returns the status and the body.
    fn response(&mut self) -> (u16, String) {
        let head = self.head();
        let length = head.iter().find_map(|line| line.strip_prefix("content-length: "));
        (head[0][9..12].parse().unwrap(), self.take(length.unwrap().parse().unwrap()))
    }
}

struct Pod(TcpListener);

impl Pod {
    fn new() -> Self {
        Self(TcpListener::bind("127.0.0.1:0").unwrap())
    }

    fn accept(&self) -> Peer {
        socket2::SockRef::from(&self.0).set_read_timeout(Some(DEADLINE)).unwrap();
        Peer::new(self.0.accept().unwrap().0)
    }

    fn endpoint(&self) -> UpstreamEndpoint {
        let address = self.0.local_addr().unwrap();
        UpstreamEndpoint {
            front: Front { address: address.ip(), port: Port::tcp(address.port()) },
            id: address.port().into(),
            label: "web-0".into(),
        }
    }
}

fn upstream(endpoints: &[UpstreamEndpoint], is_http2: bool) -> Arc<Upstream> {
    Arc::new(Upstream {
        name: "default/web:80".into(),
        id: 1,
        endpoints: Ok(endpoints.to_vec()),
        is_http2,
        tls: None,
        observed: Default::default(),
    })
}

fn rule_to(upstream: Arc<Upstream>) -> Rule {
    Rule {
        route: "HTTPRoute default/shop".into(),
        name: "0".into(),
        backends: [WeightedBackend { weight: 1, policies: Vec::new(), upstream }].into(),
        policies: vec![Arc::new(policy::AppendForwarded)],
        ..Rule::default()
    }
}

fn rule(pod: &Pod) -> Rule {
    rule_to(upstream(&[pod.endpoint()], false))
}

/// A proxy with one rule, for the prefix `/app`.
struct Gateway {
    proxy: Proxy,
    metrics: Metrics,
    port: ProxiedPort,
    address: SocketAddr,
    /// These take effect with the next rule.
    faults: Vec<kindlb::model::RequestFault>,
}

impl Gateway {
    fn new(rule: Rule) -> Self {
        Self::for_clients(rule, 100)
    }

    fn for_clients(rule: Rule, most: usize) -> Self {
        let owner = Owner::new(OwnerKind::Gateway, "kind", &ObjectName::new("default", "gate"));
        let socket =
            ProxySocket { port: ProxiedPort { owner, number: 80 }, address: [127, 0, 0, 1].into() };
        let metrics = Metrics::default();
        let mut proxy = Proxy::with_room(metrics.clone(), Default::default(), most, most);
        proxy.listen(&[&socket].into());
        let address = (socket.address, proxy.state().sockets[&socket].clone().unwrap()).into();
        let gateway = Self { proxy, metrics, port: socket.port, address, faults: Vec::new() };
        gateway.serve(rule);
        gateway
    }

    fn serve(&self, rule: Rule) {
        self.serve_with(rule, None);
    }

    /// `other` is an upstream that a policy of the rule sends to.
    fn serve_with(&self, rule: Rule, other: Option<&Arc<Upstream>>) {
        let upstreams = rule.backends.iter().map(|backend| &backend.upstream).chain(other);
        let dial_addresses = upstreams
            .flat_map(|it| it.endpoints.iter().flatten())
            .map(|it| (it.front, it.front.socket()))
            .collect();

        let condition = Match::of_path(PathMatch::Prefix("/app".into()));
        let description = "a route on the listener http of the Gateway default/gate".to_owned();
        let mut routes = no_routes(description);
        routes
            .hosts
            .get_or_insert(&Hostname::default(), HostRoutes::default)
            .paths
            .add(Arc::new(Entry { condition, rule: Arc::new(rule) }));
        self.serve_routes(routes, None, dial_addresses);
    }

    fn serve_routes(
        &self,
        routes: Routes,
        tls: Option<ServerTls>,
        dial_addresses: kindlb::model::OrdMap<Front, SocketAddr>,
    ) {
        let (is_tls, mut listeners) = (tls.is_some(), HostMap::default());
        let handling = match tls {
            Some(tls) => Handling::Https(tls, Some(routes.into())),
            None => Handling::Http(routes.into()),
        };
        listeners.get_or_insert(&Hostname::default(), || handling);
        let table = PortTable {
            port: self.port.clone(),
            is_tls,
            listeners,
            route_names: Default::default(),
            shared_routes: None,
            awaits_secrets: false,
        };
        self.proxy.serve(Tables {
            faults: self.faults.clone(),
            ports: [(self.port.clone(), Arc::new(table))].into_iter().collect(),
            dial_addresses,
        });
    }

    fn client(&self) -> Peer {
        Peer::new(TcpStream::connect(self.address).unwrap())
    }
}

fn sorted(mut lines: Vec<String>) -> Vec<String> {
    lines[1..].sort();
    lines
}

fn no_routes(description: String) -> Routes {
    Routes { description, syntax: Syntax::Rfc3986, hosts: HostMap::default(), fallback: None }
}
