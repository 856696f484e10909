//! Random sets of Ingresses, and random spellings of requests to them.

use fastrand::Rng;
use kindlb::model::{Ingress, PathType};

use crate::cluster::{SERVICES, annotations, backend, rule};

const HOSTS: [&str; 6] = ["a.test", "a.test", "a.test", "b.test", "*.test", ""];
const PATHS: [&str; 10] =
    ["/", "/", "/api", "/api/", "/api/v1", "/admin", "/admin/", "/@me", "/café", "/App"];
const PATTERNS: [&str; 9] = [
    "/(?!admin)(a.*)",
    "/(.*)",
    "/?(.*)",
    "/api(/|$)(.*)",
    "/admin/(.+)",
    "/a[a-z]+",
    "/api/v[0-9]$",
    "/admin/*",
    "/App|/v1",
];
const REWRITES: [&str; 4] = ["/", "/$1", "/$2", "/v2/$1"];

const ASKED_HOSTS: [&str; 12] = [
    "a.test",
    "a.test",
    "a.test",
    "a.test",
    "a.test",
    "A.Test:8080",
    "a.test.",
    "b.test",
    "c.test",
    "x.y.test",
    "other",
    "a..test",
];
const ENDINGS: [&str; 16] = [
    "", "", "", "", "/", "/x", "/x/y", "/v1", "x", ".php", ";x", "/a%20b", "/a+b%3F", "%0A",
    "/%FF", "/<b>",
];
const QUERIES: [&str; 6] = ["", "", "", "?a=1&b=%2F", "?/admin", r#"?query=up{job="a"}"#];
const HEADERS: [&str; 14] = [
    "Cookie: a=1",
    "X-Custom: kept",
    "X-Forwarded-For: 10.9.9.9",
    "X-Forwarded-Host: forged.test",
    "X-Forwarded-Port: 1",
    "X-Forwarded-Proto: https",
    "X-Original-Forwarded-For: 10.9.9.9",
    "X-Scheme: https",
    "X-Real-IP: 10.9.9.9",
    "X_Real_IP: 10.9.9.9",
    "api.key: 1",
    "Proxy: http://forged.test",
    "Ssl-Client-Verify: SUCCESS",
    "Authorization: a",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Guard {
    None,
    /// Its source ranges have the client.
    Admits,
    Refuses,
    /// It asks for authentication, which the client lacks.
    Authenticates,
}

impl Guard {
    pub fn keeps_out(self) -> bool {
        matches!(self, Self::Refuses | Self::Authenticates)
    }
}

#[derive(Debug)]
pub struct Manifest {
    pub guard: Guard,
    pub uses_regex: bool,
    pub rewrite: Option<&'static str>,
    pub default_backend: Option<usize>,
    pub paths: Vec<Path>,
}

/// Each has a Service of its own, so a pod's answer tells which was chosen.
#[derive(Debug)]
pub struct Path {
    pub host: &'static str,
    pub text: &'static str,
    pub kind: PathType,
    pub service: usize,
}

impl Path {
    /// Returns it without what Kubernetes, or a cloud's controller, ignores at its end.
    pub fn stem(&self) -> &'static str {
        self.text.trim_end_matches('*').trim_end_matches('/')
    }
}

fn one_of<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub fn manifests(random: &mut Rng) -> Vec<Manifest> {
    let mut all: Vec<Manifest> = Vec::new();
    let mut services = 0..SERVICES;
    for _ in 0..random.usize(2..=4) {
        let guards = [Guard::Admits, Guard::Refuses, Guard::Refuses, Guard::Authenticates];
        all.push(Manifest {
            guard: if random.bool() { Guard::None } else { one_of(random, &guards) },
            uses_regex: random.u8(..6) == 0,
            rewrite: (random.u8(..8) == 0).then(|| one_of(random, &REWRITES)),
            default_backend: services.next().filter(|_| random.u8(..5) == 0),
            paths: Vec::new(),
        });
        for service in services.by_ref().take(one_of(random, &[0, 1, 1, 2, 2, 2])) {
            let path = path(random, all.last().unwrap(), service);
            // nginx refuses to load two spellings of one location.
            let clashes = |other: &Path| {
                (other.host, other.stem()) == (path.host, path.stem()) && other.text != path.text
            };
            if !all.iter().flat_map(|manifest| &manifest.paths).any(clashes) {
                all.last_mut().unwrap().paths.push(path);
            }
        }
    }
    all
}

fn path(random: &mut Rng, manifest: &Manifest, service: usize) -> Path {
    let wants_patterns = manifest.uses_regex || manifest.rewrite.is_some();
    let (text, kind) = if random.u8(..10) < if wants_patterns { 7 } else { 1 } {
        (one_of(random, &PATTERNS), PathType::ImplementationSpecific)
    } else {
        let kinds =
            [PathType::Prefix, PathType::Prefix, PathType::ImplementationSpecific, PathType::Exact];
        (one_of(random, &PATHS), one_of(random, &kinds))
    };
    Path { host: one_of(random, &HOSTS), text, kind, service }
}

impl Manifest {
    pub fn to_ingress(&self) -> Ingress {
        let mut pairs = Vec::from_iter(match self.guard {
            Guard::None => None,
            Guard::Admits => Some(("allowlist-source-range", "0.0.0.0/0")),
            Guard::Refuses => Some(("allowlist-source-range", "10.0.0.0/8")),
            Guard::Authenticates => Some(("auth-type", "basic")),
        });
        pairs.extend(self.uses_regex.then_some(("use-regex", "true")));
        pairs.extend(self.rewrite.map(|target| ("rewrite-target", target)));
        let to_rule = |path: &Path| rule(path.host, path.text, path.kind, path.service);
        Ingress {
            class: Some("nginx".into()),
            annotations: annotations(&pairs),
            rules: self.paths.iter().map(to_rule).collect(),
            default_backend: self.default_backend.map(backend),
            ..Ingress::default()
        }
    }
}

#[derive(Debug)]
pub struct Request {
    pub method: &'static str,
    pub host: &'static str,
    pub path: String,
    pub query: &'static str,
    pub headers: Vec<&'static str>,
}

impl Request {
    pub fn new(random: &mut Rng) -> Self {
        let mut path = format!("{}{}", one_of(random, &PATHS), one_of(random, &ENDINGS));
        for _ in 0..one_of(random, &[0, 0, 1, 1, 2]) {
            path = respell(random, &path);
        }
        Self {
            method: if random.u8(..40) == 0 { "TRACE" } else { "GET" },
            host: one_of(random, &ASKED_HOSTS),
            path: path.replace('é', "%C3%A9").replace('É', "%c3%89"),
            query: one_of(random, &QUERIES),
            headers: (0..random.usize(..3)).map(|_| one_of(random, &HEADERS)).collect(),
        }
    }

    pub fn text(&self) -> String {
        let Self { method, host, path, query, headers } = self;
        let headers: String = headers.iter().map(|line| format!("{line}\r\n")).collect();
        format!("{method} {path}{query} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n")
    }
}

fn respell(random: &mut Rng, path: &str) -> String {
    let places: Vec<(usize, char)> = path.char_indices().skip(1).collect();
    let escapable = random.choice(places).filter(|(_, character)| character.is_ascii());
    match (random.u8(..6), escapable) {
        (0, _) => path.to_uppercase(),
        (1 | 2, Some((place, character))) => {
            format!("{}%{:02x}{}", &path[..place], character as u8, &path[place + 1..])
        }
        _ => {
            let detours = ["//", "/./", "/x/../", "/admin/..%2F", "/%2e%2e/", "/x//../", "/%2F"];
            let (place, _) = one_of(random, &Vec::from_iter(path.match_indices('/')));
            format!("{}{}{}", &path[..place], one_of(random, &detours), &path[place + 1..])
        }
    }
}
