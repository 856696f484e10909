//! Ingress. The cluster tier has our rendering of its conformance scenarios, and these the rest.

mod annotations;
mod closing;
mod external;
mod guards;
mod ownership;
mod rules;

use super::proxied::*;
use super::*;
use crate::http::Security;

pub fn to(service: &str) -> IngressBackend {
    IngressBackend::Service { name: service.into(), port: PortReference::Number(80) }
}

/// The Services `web` and `other` have a pod each.
pub fn world() -> World {
    let mut world = World::with_proxy();
    world.backend("other", &["10.244.0.6"]);
    world.cluster().ingress = IngressObjects {
        ingresses: Some(OrdMap::new()),
        classes: Some(OrdMap::new()),
        ..Default::default()
    };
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

    pub fn edit_ingress(&mut self, ingress: &str) -> &mut Ingress {
        Arc::make_mut(
            self.cluster().ingress.ingresses.as_mut().unwrap().get_mut(&name(ingress)).unwrap(),
        )
    }

    /// Returns the Ingress's Warnings, a line for each.
    fn warnings(&mut self, ingress: &str) -> String {
        let problems =
            self.settle().served[&Owner::new(OwnerKind::Ingress, "a", &name(ingress))].problems();
        problems.iter().map(|it| format!("{}: {}\n", it.reason, it.message)).collect()
    }

    fn ingress_tables(&mut self) -> Vec<Arc<crate::http::PortTable>> {
        self.settle().proxied[&Owner::of_all_ingresses("a")].tables.clone()
    }

    fn answer(&mut self, request: &str) -> String {
        self.handle(request, "172.18.0.1", 0).summary
    }

    fn handle(&mut self, request: &str, client: &str, random: u64) -> Handled {
        let parts = parse_request(request);
        let (scheme, port) = match parts.uri.scheme_str() {
            Some("https") => ("https", 443),
            _ => ("http", 80),
        };
        let tables = &self.ingress_tables();
        let connection = crate::http::Connection::new(ip(client), scheme, port);
        handle(&tables[usize::from(port == 443)], &connection, parts, random)
    }
}

impl Ingress {
    pub fn nginx(&mut self, key: &str, value: &str) -> &mut Self {
        self.annotate(&format!("{NGINX_PREFIX}{key}"), value)
    }

    pub fn annotate(&mut self, key: &str, value: &str) -> &mut Self {
        self.annotations.retain(|(other, _)| other != key);
        self.annotations.push((key.into(), value.into()));
        self.annotations.sort();
        self
    }

    pub fn with_tls(&mut self, host: &str, secret: Option<&str>) -> &mut Self {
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
