//! Ingress. The cluster tier has our rendering of its conformance scenarios, and these the rest.

mod annotations;
mod ownership;
mod rules;

use http::{HeaderMap, Method};

use super::proxied::*;
use super::*;
use crate::plan::routing::{Arrival, Refusal, Reply, Security, Target as RequestTarget};

fn to(service: &str) -> IngressBackend {
    IngressBackend::Service { name: service.into(), port: PortReference::Number(80) }
}

/// The Services `web` and `other` have a pod each.
pub fn world() -> World {
    let mut world = World::with_proxy();
    world.backend("other", &["10.244.0.6"]);
    world.cluster().ingress =
        IngressObjects { ingresses: Some(BTreeMap::new()), classes: Some(BTreeMap::new()) };
    world
}

impl World {
    /// Each rule is written `HOST/PATH SERVICE`, with `=` in front if it is exact and `~` if that is left open.
    /// Each Ingress is younger than the last.
    pub fn ingress(&mut self, ingress: &str, rules: &[&str]) -> &mut Ingress {
        let rule = |text: &&str| {
            let kind = match &text[..1] {
                "=" => PathType::Exact,
                "~" => PathType::ImplementationSpecific,
                _ => PathType::Prefix,
            };
            let (url, service) = text.trim_start_matches(['=', '~']).split_once(' ').unwrap();
            let (host, path) = url.split_at(url.find('/').unwrap());
            IngressRule {
                host: host.into(),
                paths: vec![IngressPath { path: path.into(), kind, backend: to(service) }],
            }
        };
        self.created += 1;
        let new = Ingress {
            uid: ingress.into(),
            created: self.created,
            rules: rules.iter().map(rule).collect(),
            ..Default::default()
        };
        self.cluster().ingress.ingresses.as_mut().unwrap().insert(name(ingress), new.into());
        self.edit_ingress(ingress)
    }

    fn edit_ingress(&mut self, ingress: &str) -> &mut Ingress {
        Arc::make_mut(
            self.cluster().ingress.ingresses.as_mut().unwrap().get_mut(&name(ingress)).unwrap(),
        )
    }

    /// Returns the Ingress's Warnings, a line for each.
    fn warnings(&mut self, ingress: &str) -> String {
        let problems = &self.settle().ingress.as_ref().unwrap().ingresses[&name(ingress)].problems;
        problems.iter().map(|it| format!("{}: {}\n", it.reason, it.message)).collect()
    }

    fn answer(&mut self, request: &str) -> String {
        self.handle(request, "172.18.0.1", 0).summary
    }

    /// Does with a request what the proxy would, short of sending it.
    fn handle(&mut self, request: &str, client: &str, random: u64) -> Handled {
        let mut parts = parse_request(request);
        let is_tls = parts.uri.scheme_str() == Some("https");
        let table =
            self.settle().ingress.as_ref().unwrap().proxied.tables[usize::from(is_tls)].clone();
        let mut target = RequestTarget::of(&parts).unwrap();
        let (security, scheme, port) = match is_tls {
            true => (Security::Tls { server_name: "", client_check: 0 }, "https", 443),
            false => (Security::Plain, "http", 80),
        };
        let found = table.route(security, &parts, &target);
        let entry = match found.and_then(|entry| entry.rule.check().map(|()| entry)) {
            Ok(entry) => entry,
            Err(refusal) => return Handled { summary: refused(&refusal), ..Default::default() },
        };
        let (rule, method): (_, Method) = (&entry.rule, parts.method);
        let client_text = &client.parse().unwrap();
        let arrival = Arrival {
            client: ip(client),
            client_text,
            scheme,
            port,
            method: &method,
            prefix: entry.prefix(),
        };
        let choice = rule.choose(&parts.headers, random);
        let mut response = HeaderMap::new();
        let summary = match rule
            .filters
            .iter()
            .try_for_each(|it| it.edit_request(&arrival, &mut target, &mut parts.headers))
        {
            Err(Reply::Refusal(refusal)) => refused(&refusal),
            Err(Reply::Empty(status, headers)) => {
                format!(
                    "{} {}",
                    status.as_u16(),
                    headers.get("location").map_or("", |it| it.to_str().unwrap())
                )
            }
            Ok(()) => {
                let choice = choice.unwrap();
                match &choice.backend.upstream.endpoints {
                    Ok(endpoints) => {
                        let endpoint = &endpoints[choice.pinned.unwrap_or(0)];
                        let cookie =
                            rule.affinity.as_ref().filter(|_| !choice.is_pinned_to(endpoint));
                        response.extend(cookie.map(|it| {
                            (http::header::SET_COOKIE, it.pin_to(endpoint, scheme).unwrap())
                        }));
                        let service =
                            choice.backend.upstream.name.split(['/', ':']).nth(1).unwrap();
                        format!("{service} {}", target.path_and_query())
                    }
                    Err(refusal) => refused(refusal),
                }
            }
        };
        rule.filters
            .iter()
            .for_each(|it| it.edit_response(parts.headers.get("origin"), &mut response));
        Handled { summary, host: target.authority.to_string(), request: parts.headers, response }
    }
}

fn refused(refusal: &Refusal) -> String {
    refusal.status.as_u16().to_string()
}

#[derive(Default)]
struct Handled {
    /// This is the Service and the path that it gets, or else the status and any location.
    summary: String,
    host: String,
    request: HeaderMap,
    response: HeaderMap,
}

impl Ingress {
    fn nginx(&mut self, key: &str, value: &str) -> &mut Self {
        self.annotations.insert(format!("{NGINX_PREFIX}{key}"), value.into());
        self
    }

    fn with_tls(&mut self, host: &str, secret: Option<&str>) -> &mut Self {
        self.tls.push(IngressTls { hosts: vec![host.into()], secret: secret.map(Into::into) });
        self
    }
}

#[track_caller]
fn assert_answers(world: &mut World, cases: &[(&str, &str)]) {
    for (url, expected) in cases {
        assert_eq!(world.answer(&format!("GET {url}")), *expected, "{url}");
    }
}
