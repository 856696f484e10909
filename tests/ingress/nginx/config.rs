//! Configures nginx for a set of Ingresses as ingress-nginx 1.15 would, by the behaviour of its
//! controller and its template. What that does in Lua, which is balancing, plays no part here.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use kindlb::model::PathType;

use super::cases::{Manifest, Path};

pub const HEADERS: &str = r#"
proxy_http_version 1.1;
proxy_set_header Host $http_host;
proxy_set_header Connection "";
proxy_set_header X-Request-ID $req_id;
proxy_set_header X-Real-IP $remote_addr;
proxy_set_header X-Forwarded-For $remote_addr;
proxy_set_header X-Forwarded-Host $http_host;
proxy_set_header X-Forwarded-Port 80;
proxy_set_header X-Forwarded-Proto $scheme;
proxy_set_header X-Forwarded-Scheme $scheme;
proxy_set_header X-Scheme $scheme;
proxy_set_header X-Original-Forwarded-For $http_x_forwarded_for;
proxy_set_header X-Original-Forwarded-Host $http_x_forwarded_host;
proxy_set_header Proxy "";
"#;

#[derive(Clone, Copy)]
struct Location<'a> {
    text: &'a str,
    /// ingress-nginx takes `ImplementationSpecific` for `Prefix`.
    is_exact: bool,
    /// The annotations are this one's.
    manifest: Option<&'a Manifest>,
    /// Without one it answers 404.
    service: Option<usize>,
    /// It is the `/` that each host starts with, and that a rule may take over.
    is_default: bool,
}

impl Location<'_> {
    fn rewrite(&self) -> Option<&str> {
        self.manifest?.rewrite.filter(|target| *target != self.text)
    }

    fn wants_patterns(&self) -> bool {
        self.rewrite().is_some() || self.manifest.is_some_and(|manifest| manifest.uses_regex)
    }
}

/// The key is the host, which is empty for the default server.
type Servers<'a> = BTreeMap<&'a str, Vec<Location<'a>>>;

fn default_location(manifest: Option<&Manifest>) -> Location<'_> {
    let service = manifest.and_then(|manifest| manifest.default_backend);
    Location { text: "/", is_exact: false, manifest, service, is_default: true }
}

fn servers(manifests: &[Manifest]) -> Servers<'_> {
    let catch_all = manifests
        .iter()
        .find(|manifest| manifest.paths.is_empty() && manifest.default_backend.is_some());
    let root = Location { is_default: catch_all.is_none(), ..default_location(catch_all) };
    let mut servers = Servers::from([("", vec![root])]);
    for manifest in manifests {
        for &Path { host, text, kind, service } in &manifest.paths {
            let locations =
                servers.entry(host).or_insert_with(|| vec![default_location(Some(manifest))]);
            let new = Location {
                text,
                is_exact: kind == PathType::Exact,
                manifest: Some(manifest),
                service: Some(service),
                is_default: false,
            };
            match locations.iter_mut().find(|old| (old.text, old.is_exact) == (text, new.is_exact))
            {
                Some(old) if old.is_default => *old = new,
                Some(_) => {}
                None => locations.push(new),
            }
        }
    }
    servers
}

/// Returns the `server` blocks for one port.
pub fn server_blocks(manifests: &[Manifest], port: u16, pods: &[SocketAddr]) -> String {
    let mut blocks = String::new();
    for (host, mut locations) in servers(manifests) {
        let (name, default) = match host {
            "" => ("_".to_owned(), "default_server"),
            "*.test" => (r"~^[\w-]+\.test$".to_owned(), ""),
            _ => (host.to_owned(), ""),
        };
        blocks += &format!("server {{ listen 127.0.0.1:{port} {default}; server_name {name};\n");
        blocks += &format!("add_header server-name \"[{host}]\" always;\n");
        locations.sort_by_key(|location| std::cmp::Reverse((location.text.len(), location.text)));
        let catches_all =
            |location: &Location| location.manifest.is_some_and(Manifest::has_no_rule);
        let has_patterns =
            locations.iter().any(|location| location.wants_patterns() && !catches_all(location));
        blocks += &format!("add_header has-patterns {has_patterns} always;\n");
        for location in &locations {
            let has_exact_twin =
                locations.iter().any(|other| other.is_exact && other.text == location.text);
            for (text, is_exact) in spellings(location, has_exact_twin) {
                let selector = match (has_patterns, is_exact) {
                    (true, _) => format!(r#"~* "^{text}""#),
                    (false, true) => format!(r#"= "{text}""#),
                    (false, false) => format!(r#""{text}""#),
                };
                let body = body(location, !catches_all(location), pods);
                blocks += &format!("location {selector} {{ {body} }}\n");
            }
        }
        blocks += "}\n";
    }
    blocks
}

impl Manifest {
    fn has_no_rule(&self) -> bool {
        self.paths.is_empty()
    }
}

/// A prefix becomes two locations, so that `/api` does not match `/apis`.
fn spellings(location: &Location, has_exact_twin: bool) -> Vec<(String, bool)> {
    if location.is_exact || location.text == "/" || location.wants_patterns() {
        return vec![(location.text.to_owned(), location.is_exact)];
    }
    let mut both = vec![(format!("{}/", location.text.trim_end_matches('/')), false)];
    both.extend((!has_exact_twin).then(|| (location.text.to_owned(), true)));
    both
}

fn body(location: &Location, may_rewrite: bool, pods: &[SocketAddr]) -> String {
    if location.manifest.is_some_and(|manifest| manifest.guard.keeps_out()) {
        return "deny all;".to_owned();
    }
    let Some(service) = location.service else { return "return 404;".to_owned() };
    let rewrite = location.rewrite().filter(|_| may_rewrite);
    let rewrite =
        rewrite.map(|target| format!(r#"rewrite "(?i){}" {target} break;"#, location.text));
    format!("{} proxy_pass http://{};", rewrite.unwrap_or_default(), pods[service])
}
