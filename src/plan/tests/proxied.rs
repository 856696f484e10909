//! What the tests of Gateways and of Ingresses share.

use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::{HeaderMap, Response};

use super::*;
use crate::http::{
    Connection, Head, Limiter, PolicyChain, PortTable, Refusal, Reply, Security, SubRequest,
    Transport, Upstream,
};

pub fn pod(address: &str) -> Endpoint {
    let pod = PodName { name: format!("pod-{address}"), uid: address.into() };
    Endpoint {
        address: address.into(),
        pod: Some(pod),
        node: Some("n0".into()),
        ..Default::default()
    }
}

/// `request` is a method, a URL and then headers, each written `NAME=VALUE`.
pub fn parse_request(request: &str) -> http::request::Parts {
    let mut words = request.split(' ');
    let mut built =
        http::Request::builder().method(words.next().unwrap()).uri(words.next().unwrap());
    for (name, value) in words.filter_map(|word| word.split_once('=')) {
        built = built.header(name, value);
    }
    let (parts, ()) = built.body(()).unwrap().into_parts();
    parts
}

#[derive(Default)]
pub struct Handled {
    /// This is the Service and the path that it gets, or else the status and any location.
    pub summary: String,
    pub host: String,
    pub request: HeaderMap,
    pub response: HeaderMap,
}

#[derive(Default)]
struct NoTransport(Limiter);

impl Transport for NoTransport {
    fn sub_request(&self, _: SubRequest<'_>) -> BoxFuture<'_, Result<Response<Bytes>, Refusal>> {
        unreachable!("this tier has no I/O")
    }

    fn mirror(&self, _: &Arc<Upstream>, _: &Head) {}

    fn buffer_body(&self) -> BoxFuture<'_, Result<Option<u64>, Refusal>> {
        unreachable!("these requests have no body")
    }

    fn read_body(&self, _: u64) -> BoxFuture<'_, Result<Bytes, Refusal>> {
        unreachable!("these requests have no body")
    }

    fn limiter(&self) -> &Limiter {
        &self.0
    }

    fn run_aside(&self, check: Box<dyn FnOnce() -> bool + Send>) -> BoxFuture<'_, bool> {
        Box::pin(async { check() })
    }

    fn now(&self) -> Instant {
        Instant::now()
    }

    fn since_epoch(&self) -> Duration {
        Duration::from_secs(1_800_000_000)
    }
}

/// Does with a request what the proxy would, short of sending it.
pub fn handle(
    table: &PortTable,
    connection: &Connection,
    parts: http::request::Parts,
    random: u64,
) -> Handled {
    let refused = |refusal: &Refusal| refusal.status.as_u16().to_string();
    let security = match connection.scheme {
        "https" => Security::Tls { server_name: "", client_check: 0 },
        _ => Security::Plain,
    };
    let (matched, target) = match table.route(security, &parts) {
        Ok(routed) => routed,
        Err(refusal) => return Handled { summary: refused(&refusal), ..Default::default() },
    };
    let transport = NoTransport::default();
    let mut chain =
        PolicyChain::new(connection, &transport, &matched, Head::new(parts, target, false));
    let (mut response, ()) = http::Response::new(()).into_parts();
    let summary = match chain.apply_policies(random).now_or_never().unwrap() {
        Err(Reply::Refusal(refusal)) => refused(&refusal),
        Err(Reply::Response(own)) => {
            let location =
                own.headers().get("location").map_or("", |value| value.to_str().unwrap());
            format!("{} {location}", own.status().as_u16())
        }
        Err(Reply::Reroute) => "rerouted".to_owned(),
        Ok(choice) => match &choice.backend.upstream.endpoints {
            Ok(endpoints) => {
                let endpoint = &endpoints[choice.pinned.unwrap_or(0)];
                chain.edit_backend_response(endpoint, &mut response.headers);
                let service = choice.backend.upstream.name.rsplit(['/', ':']).nth(1).unwrap();
                format!("{service} {}", chain.request.head.target.path_and_query())
            }
            Err(refusal) => refused(refusal),
        },
    };
    chain.edit_response(&mut response);
    let Head { target, headers, .. } = chain.request.head;
    Handled {
        summary,
        host: target.authority.to_string(),
        request: headers,
        response: response.headers,
    }
}

impl World {
    /// The Service `web` has one pod.
    pub fn with_proxy() -> Self {
        let mut world = Self::new();
        let connectivity = ProxyConnectivity::on_link([ip("172.18.0.1")]);
        world
            .forwarding
            .insert("kind".into(), Forwarding { proxy: Some(connectivity), ..Default::default() });
        world.backend("web", &["10.244.0.5"]);
        world
    }

    pub fn backend(&mut self, service: &str, pods: &[&str]) {
        self.add(service).is_load_balancer = false;
        self.slice(service, Some(Family::V4), pods.iter().copied().map(pod).collect());
    }

    /// The proxy opens each socket, and each new probe succeeds.
    pub fn answer_questions(&mut self) {
        let sockets = self.plan.proxy_sockets().into_iter();
        self.observations.proxy.sockets =
            sockets.map(|it| (it.clone(), Ok::<_, String>(40_000u16))).collect();
        for probe in self.plan.clusters["a"].subscriptions.probes.keys() {
            self.observations.probes.entry(*probe).or_insert(ProbeResult::Up);
        }
    }

    /// Plans as the daemon would, until all questions have their answers.
    pub fn settle(&mut self) -> &ClusterPlan {
        for _ in 0..3 {
            self.replan();
            self.answer_questions();
        }
        &self.plan.clusters["a"]
    }
}
