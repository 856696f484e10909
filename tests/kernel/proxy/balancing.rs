//! How requests are shared among a backend's endpoints.

use std::collections::BTreeSet;
use std::thread;

use super::*;

/// Answers each request with the pod's number, until the test's process ends.
fn answer_with(number: usize, pod: Pod) {
    for stream in pod.0.incoming() {
        let mut proxy = Peer::new(stream.unwrap());
        proxy.head();
        proxy.send(&format!(
            "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 1\r\n\r\n{number}"
        ));
    }
}

/// This is the scenario on balancing of kubernetes-sigs/ingress-controller-conformance.
#[test]
fn a_hundred_requests_reach_all_of_ten_pods() {
    sealed(async {
        let pods = [(); 10].map(|()| Pod::new());
        let gateway = Gateway::new(rule_to(upstream(&pods.each_ref().map(Pod::endpoint), false)));
        for (number, pod) in pods.into_iter().enumerate() {
            thread::spawn(move || answer_with(number, pod));
        }

        let answers =
            BTreeSet::from_iter((0..100).map(|_| gateway.client().get("/app").response()));

        assert_eq!(answers, (0..10).map(|number| (200, number.to_string())).collect());
    });
}
