//! What the tests of Gateways and of Ingresses share.

use super::*;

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

impl World {
    /// The Service `web` has one pod.
    pub fn with_proxy() -> Self {
        let mut world = Self::new();
        let legs = ProxyLegs::on_link([ip("172.18.0.1")]);
        world
            .forwarding
            .insert("kind".into(), Forwarding { proxy: Some(legs), ..Default::default() });
        world.backend("web", &["10.244.0.5"]);
        world
    }

    pub fn backend(&mut self, service: &str, pods: &[&str]) {
        self.add(service).is_load_balancer = false;
        self.slice(service, Some(Family::V4), pods.iter().copied().map(pod).collect());
    }

    /// Plans as the daemon would, with a proxy that opens each socket and probes that succeed.
    pub fn settle(&mut self) -> &ClusterPlan {
        for _ in 0..3 {
            self.replan();
            let sockets = self.plan.proxy_sockets().into_iter();
            self.observations.proxy.sockets = sockets.map(|it| (it.clone(), Ok(40_000))).collect();
            for probe in self.plan.clusters["a"].probes.keys() {
                self.observations.probes.entry(*probe).or_insert(ProbeResult::Up);
            }
        }
        &self.plan.clusters["a"]
    }
}
