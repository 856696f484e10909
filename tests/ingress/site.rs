//! Ingresses in a few words, and a client that asks the proxy for URLs.

use std::collections::BTreeSet;
use std::net::SocketAddr;

use kindlb::model::{Ingress, PathType};

use crate::cluster::{TestCluster, annotations, rule};
use crate::wire::{Message, ask};

/// Each path is `HOST/PATH` with the number of its Service. It is a prefix, unless `=` in front
/// makes it exact or `~` makes it implementation specific.
pub fn ingress(paths: &[(&str, usize)], nginx: &[(&str, &str)]) -> Ingress {
    let rules = paths.iter().map(|(text, service)| {
        let (kind, text) = match text.split_at(1) {
            ("=", rest) => (PathType::Exact, rest),
            ("~", rest) => (PathType::ImplementationSpecific, rest),
            _ => (PathType::Prefix, *text),
        };
        let (host, path) = text.split_at(text.find('/').unwrap());
        rule(host, path, kind, *service)
    });
    Ingress { rules: rules.collect(), annotations: annotations(nginx), ..Ingress::default() }
}

pub struct Site {
    pub proxy: SocketAddr,
    pub cluster: TestCluster,
}

impl Site {
    /// The first Ingress is the oldest.
    pub fn serve(ingresses: impl Into<Vec<Ingress>>) -> Self {
        let mut cluster = TestCluster::new();
        Self { proxy: cluster.serve(ingresses.into()), cluster }
    }

    /// `url` is `HOST/TARGET`, and each header is a whole line.
    pub fn request(&self, method: &str, url: &str, headers: &[&str], body: &str) -> Message {
        let (host, target) = url.split_at(url.find('/').unwrap());
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        let head = format!("{method} {target} HTTP/1.1\r\nhost: {host}\r\n{headers}");
        ask(self.proxy, &format!("{head}content-length: {}\r\n\r\n{body}", body.len()))
    }

    pub fn get(&self, url: &str, headers: &[&str]) -> Message {
        self.request("GET", url, headers, "")
    }

    /// Returns `pod N`, or else the status with any location.
    pub fn outcome(&self, url: &str, headers: &[&str]) -> String {
        let response = self.get(url, headers);
        match (response.header("pod"), response.header("location")) {
            (Some(pod), _) => format!("pod {pod}"),
            (None, Some(location)) => format!("{} {location}", response.status()),
            (None, None) => response.status().to_string(),
        }
    }

    /// Asks often enough to see both of two outcomes that are equally likely.
    pub fn outcomes(&self, url: &str, headers: &[&str]) -> Vec<String> {
        BTreeSet::from_iter((0..40).map(|_| self.outcome(url, headers))).into_iter().collect()
    }

    #[track_caller]
    pub fn assert_outcomes(&self, cases: &[(&str, &str)]) {
        for (url, expected) in cases {
            assert_eq!(self.outcome(url, &[]), *expected, "{url}");
        }
    }
}
