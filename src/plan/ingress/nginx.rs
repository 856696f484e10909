//! What ingress-nginx's annotations ask of one Ingress.

use std::sync::Arc;

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::values::{self, Reader};
use crate::http::policy::{
    Cors, CorsDialect, Redirect, Rewrite, RewriteWithQuery, SetFromTemplate,
};
use crate::http::{Affinity, Canary, Policy, Stalls, Template, TextMatch};
use crate::model::text::join_first;
use crate::model::text::{entries, is_not};
use crate::model::{GuardScope, Ingress, NGINX_PREFIX, Problem, Reason, Sources, foreign_guard};
use crate::plan::proxied::Patterns;

const UNIMPLEMENTED_GUARD: &str = "kindlb does not implement it, and it may guard access";
/// ingress-nginx applies these to a whole `server`.
const HOST_GUARDS: [&str; 2] = ["auth-tls-secret", "server-snippet"];
const CORS_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const CORS_HEADERS: &str = "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";

/// These tune nginx, and change nothing that a client or a pod of kindlb's could see.
const ACCEPTED: [&str; 11] = [
    "client-body-buffer-size",
    "proxy-buffer-size",
    "proxy-buffers-number",
    "proxy-busy-buffers-size",
    "proxy-max-temp-file-size",
    "proxy-buffering",
    "proxy-http-version",
    "affinity-mode",
    "session-cookie-change-on-failure",
    "service-upstream",
    "preserve-trailing-slash",
];

#[derive(Default)]
pub struct Behaviour {
    /// Why all rules of the Ingress answer 500.
    pub why_closed: Option<String>,
    /// Why the other Ingresses on the same hosts answer 500 too.
    pub why_host_closed: Option<String>,
    /// The Ingress gets ingress-nginx's defaults, because its class contains `nginx` or one of its nginx
    /// annotations has an effect. cloud-provider-kind and Traefik have no such defaults.
    pub is_for_nginx: bool,
    pub buffers_requests: bool,
    uses_regex: bool,
    /// The target as it was written, and its policy.
    rewrite: Option<(String, Arc<dyn Policy>)>,
    pub protocol: Option<BackendProtocol>,
    pub redirects_if_tls: bool,
    pub redirects_to_https: bool,
    pub passes_tls_through: bool,
    pub app_root: Option<Template>,
    pub redirect: Option<Arc<dyn Policy>>,
    pub redirects_www: bool,
    pub upstream_host: Option<Arc<dyn Policy>>,
    pub forwarded_prefix: Option<Arc<dyn Policy>>,
    pub cors: Option<Arc<dyn Policy>>,
    pub stalls: Stalls,
    pub body_limit: Option<u64>,
    pub allowed: Option<Sources>,
    pub denied: Option<Sources>,
    affinity: Option<Box<Affinity>>,
    pub canary: Option<Box<CanaryShare>>,
}

#[derive(Clone, Copy)]
pub struct BackendProtocol {
    pub is_http2: bool,
    pub has_tls: bool,
}

pub struct CanaryShare {
    pub rules: Arc<Canary>,
    pub weight: u32,
    pub total: u32,
}

impl Behaviour {
    pub fn of(ingress: &Ingress, patterns: &mut Patterns) -> (Self, Vec<Problem>) {
        let reader = &mut Reader::new(ingress);
        let ssl_redirect = reader.read("ssl-redirect", values::switch);
        let mut limit =
            |name| reader.read(name, values::seconds).filter(|timeout| !timeout.is_zero());
        let stalls = Stalls {
            connect: limit("proxy-connect-timeout"),
            send: limit("proxy-send-timeout"),
            read: limit("proxy-read-timeout"),
        };
        let older_spelling = reader.guard("whitelist-source-range", values::ranges);
        // A path that was meant as a pattern must still match, to be closed.
        let has_rewrite = reader.unread.contains_key("rewrite-target");
        let rewrite =
            reader.guard("rewrite-target", |target| Ok((target.into(), rewrite(target)?)));
        let passes_tls_through = reader.is_on("ssl-passthrough");
        let of_passthrough =
            passes_tls_through.then_some(BackendProtocol { is_http2: false, has_tls: true });
        let mut behaviour = Self {
            uses_regex: reader.is_on("use-regex") || (has_rewrite && rewrite.is_none()),
            rewrite,
            protocol: reader.guard("backend-protocol", protocol).or(of_passthrough),
            buffers_requests: reader
                .read("proxy-request-buffering", values::switch)
                .unwrap_or(true),
            redirects_to_https: reader.is_on("force-ssl-redirect"),
            passes_tls_through,
            app_root: reader.read("app-root", app_root),
            redirect: redirect(reader),
            redirects_www: reader.is_on("from-to-www-redirect"),
            upstream_host: reader.read("upstream-vhost", upstream_host).flatten(),
            forwarded_prefix: reader.read("x-forwarded-prefix", forwarded_prefix),
            cors: cors(reader),
            stalls,
            body_limit: reader.read("proxy-body-size", values::size).filter(|limit| *limit > 0),
            allowed: reader.guard("allowlist-source-range", values::ranges).or(older_spelling),
            denied: reader.guard("denylist-source-range", values::ranges),
            affinity: affinity(reader).map(Box::new),
            canary: canary(reader, patterns).map(Box::new),
            ..Self::default()
        };
        let host_guard = HOST_GUARDS.iter().find(|name| reader.unread.contains_key(*name));
        behaviour.why_host_closed =
            host_guard.map(|name| format!("{NGINX_PREFIX}{name}: {UNIMPLEMENTED_GUARD}"));
        check_unread(reader);
        let mut causes = std::mem::take(&mut reader.closed_for);
        causes.extend(behaviour.close_for_foreign_guards(ingress));
        behaviour.why_closed = (!causes.is_empty()).then(|| join_first(6, causes, "; "));
        behaviour.is_for_nginx = reader.has_heeded
            || ingress.class.as_ref().is_some_and(|class| class.contains("nginx"));
        behaviour.redirects_if_tls = ssl_redirect.unwrap_or(behaviour.is_for_nginx);
        (behaviour, std::mem::take(&mut reader.problems))
    }

    /// Returns a cause for each annotation that closes the Ingress.
    fn close_for_foreign_guards(&mut self, ingress: &Ingress) -> Vec<String> {
        let mut causes = Vec::new();
        for (key, value) in &ingress.annotations {
            let Some(scope) = foreign_guard(key, value) else { continue };
            let cause = format!("{key}: it is another controller's, and may guard access");
            if scope == GuardScope::Hosts {
                self.why_host_closed.get_or_insert(cause.clone());
            }
            causes.push(cause);
        }
        causes
    }

    /// ingress-nginx rewrites nothing where the target is the path itself.
    pub fn rewrite_of(&self, path: &str) -> Option<&Arc<dyn Policy>> {
        self.rewrite.as_ref().filter(|(target, _)| target != path).map(|(_, policy)| policy)
    }

    /// `path` is the rule's, unless that is a pattern.
    pub fn affinity(&self, path: Option<&str>) -> Option<Arc<Affinity>> {
        let mut affinity = self.affinity.as_deref()?.clone();
        let of_rule = path.and_then(|path| values::cookie_attribute(path).ok());
        affinity.path = affinity.path.or(of_rule.map(str::to_owned));
        Some(Arc::new(affinity))
    }

    pub fn is_guarded(&self) -> bool {
        self.why_closed.is_some() || self.allowed.is_some() || self.denied.is_some()
    }

    pub fn reads_as_pattern(&self, path: &str) -> bool {
        self.uses_regex || self.rewrite_of(path).is_some()
    }
}

fn check_unread(reader: &mut Reader<'_>) {
    for (name, value) in std::mem::take(&mut reader.unread) {
        let is_guard = name.starts_with("auth-")
            || name.ends_with("-snippet")
            || ["enable-modsecurity", "enable-owasp-core-rules", "proxy-ssl-verify"]
                .contains(&name);
        if is_guard && values::switch(value) != Ok(false) {
            reader.close(name, UNIMPLEMENTED_GUARD);
        } else if is_guard || ACCEPTED.contains(&name) {
            reader.has_heeded = true;
        } else {
            let message =
                format!("{NGINX_PREFIX}{name}: kindlb does not implement it; it is ignored");
            reader.problems.push(Reason::UnsupportedAnnotation.because(message));
        }
    }
}

fn protocol(value: &str) -> Result<BackendProtocol, String> {
    match value.to_ascii_uppercase().as_str() {
        "HTTP" => Ok(BackendProtocol { is_http2: false, has_tls: false }),
        "HTTPS" => Ok(BackendProtocol { is_http2: false, has_tls: true }),
        "GRPC" => Ok(BackendProtocol { is_http2: true, has_tls: false }),
        "GRPCS" => Ok(BackendProtocol { is_http2: true, has_tls: true }),
        _ => Err(is_not(value, "HTTP, HTTPS, GRPC or GRPCS")),
    }
}

fn app_root(value: &str) -> Result<Template, String> {
    if !value.starts_with('/') || value == "/" {
        return Err(is_not(value, "a path such as /app"));
    }
    Template::parse(&format!("$scheme://$http_host{value}"))
}

fn location(value: &str) -> Result<Template, String> {
    let template = Template::parse(value)?;
    let is_valid = template.has_scheme() || value.starts_with('/');
    if is_valid { Ok(template) } else { Err(is_not(value, "a URL such as https://shop.test")) }
}

fn redirect(reader: &mut Reader<'_>) -> Option<Arc<dyn Policy>> {
    let mut read = |name: &str, usual| {
        let status = reader.read(&format!("{name}-code"), values::redirect_code);
        Some(Redirect { status: status.unwrap_or(usual), location: reader.read(name, location)? })
    };
    let temporal = read("temporal-redirect", StatusCode::FOUND);
    Some(Arc::new(temporal.or(read("permanent-redirect", StatusCode::MOVED_PERMANENTLY))?))
}

fn rewrite(target: &str) -> Result<Arc<dyn Policy>, String> {
    Ok(Arc::new(RewriteWithQuery(Template::parse(target)?)))
}

fn forwarded_prefix(value: &str) -> Result<Arc<dyn Policy>, String> {
    let name = HeaderName::from_static("x-forwarded-prefix");
    Ok(Arc::new(SetFromTemplate(name, Template::parse(value)?)))
}

fn upstream_host(value: &str) -> Result<Option<Arc<dyn Policy>>, String> {
    // These name the host that the request has already.
    if ["$host", "$http_host", "$best_http_host"].contains(&value) {
        return Ok(None);
    }
    let host = value.parse().ok().filter(|_| !value.contains(['$', '@']));
    let host = host.ok_or_else(|| is_not(value, "a host"))?;
    Ok(Some(Arc::new(Rewrite { host: Some(host), path: None })))
}

fn cors(reader: &mut Reader<'_>) -> Option<Arc<dyn Policy>> {
    let mut headers = HeaderMap::new();
    for (name, header, usual) in [
        ("cors-allow-methods", ACCESS_CONTROL_ALLOW_METHODS, Some(CORS_METHODS)),
        ("cors-allow-headers", ACCESS_CONTROL_ALLOW_HEADERS, Some(CORS_HEADERS)),
        ("cors-expose-headers", ACCESS_CONTROL_EXPOSE_HEADERS, None),
    ] {
        let list = reader.read(name, values::header_list).or(usual.map(HeaderValue::from_static));
        headers.extend(list.map(|list| (header, list)));
    }
    let max_age =
        reader.read("cors-max-age", values::seconds).map_or(1_728_000, |age| age.as_secs());
    headers.insert(ACCESS_CONTROL_MAX_AGE, max_age.into());
    if reader.read("cors-allow-credentials", values::switch).unwrap_or(true) {
        headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    let listed = reader.text("cors-allow-origin").unwrap_or("*");
    let origins = entries(listed).map(|origin| origin.trim_end_matches('/').to_ascii_lowercase());
    let cors = Cors {
        dialect: CorsDialect::Nginx,
        origins: origins.collect(),
        response_headers: headers,
        preflight_headers: HeaderMap::new(),
    };
    if reader.is_on("enable-cors") { Some(Arc::new(cors)) } else { None }
}

fn affinity(reader: &mut Reader<'_>) -> Option<Affinity> {
    let mut attributes = String::from("; HttpOnly");
    if let Some(domain) = reader.read("session-cookie-domain", values::cookie_attribute) {
        attributes += &format!("; Domain={domain}");
    }
    // Both are in seconds, and every browser of this century takes Max-Age for Expires.
    let expires = reader.read("session-cookie-expires", values::seconds);
    if let Some(age) = reader.read("session-cookie-max-age", values::seconds).or(expires) {
        attributes += &format!("; Max-Age={}", age.as_secs());
    }
    let same_site = reader.read("session-cookie-samesite", |value| {
        let known =
            ["None", "Lax", "Strict"].into_iter().find(|name| name.eq_ignore_ascii_case(value));
        known.ok_or_else(|| is_not(value, "None, Lax or Strict"))
    });
    attributes.extend(same_site.map(|name| format!("; SameSite={name}")));
    let name = reader.read("session-cookie-name", values::cookie_name);
    let cookie = Affinity {
        cookie: name.unwrap_or("INGRESSCOOKIE".to_owned()),
        path: reader.read("session-cookie-path", values::cookie_attribute).map(str::to_owned),
        attributes,
        is_secure: reader.is_on("session-cookie-secure"),
    };
    reader.read("affinity", |value| {
        if value.eq_ignore_ascii_case("cookie") { Ok(cookie) } else { Err(is_not(value, "cookie")) }
    })
}

fn canary(reader: &mut Reader<'_>, patterns: &mut Patterns) -> Option<CanaryShare> {
    let exact =
        reader.text("canary-by-header-value").map(|value| TextMatch::Exact(value.to_owned()));
    let pattern = reader.read("canary-by-header-pattern", |text| patterns.get("", text, ""));
    let wanted = exact.or(pattern.map(TextMatch::Pattern));
    let rules = Arc::new(Canary {
        header: reader.read("canary-by-header", values::header_name).map(|name| (name, wanted)),
        cookie: reader.read("canary-by-cookie", values::cookie_name),
        ignores_affinity: reader
            .text("affinity-canary-behavior")
            .is_some_and(|value| value.eq_ignore_ascii_case("legacy")),
    });
    // ingress-nginx lets the total be raised only.
    let total = reader.read("canary-weight-total", values::number).unwrap_or(0).max(100);
    let weight = reader
        .read("canary-weight", |weight| values::number(weight.trim_end_matches('%').trim_end()));
    let share = CanaryShare { rules, weight: weight.unwrap_or(0).min(total), total };
    // An invalid `canary` value still makes a canary, which cannot displace the main Ingress.
    let is_given = reader.unread.contains_key("canary");
    reader.guard("canary", values::switch).unwrap_or(is_given).then_some(share)
}
