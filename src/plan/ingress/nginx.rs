//! What ingress-nginx's annotations ask of one Ingress.

use std::sync::Arc;

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::authentication::Authentication;
use super::fetcher::Fetcher;
use super::mutual_tls::{BackendTls, ClientAuth};
use super::reader::Reader;
use super::snippet::{self, Block, Snippet};
use super::{traffic, values};
use crate::http::policy::{
    AfterRewrite, Cors, CorsDialect, Permission, Redirect, ResponseEdit, Rewrite, RewriteWithQuery,
    Statuses, Step, TemplateEdit, TemplateRequestHeaders,
};
use crate::http::{
    Affinity, Canary, Carrier, Part, PatternSyntax, Policy, Retry, SessionCookie, Stalls, Template,
    TextMatch, is_control_header,
};
use crate::model::text::{entries, is_not};
use crate::model::{DataSourceKind, GuardScope, Ingress, Sources};
use crate::plan::proxied::Patterns;

const CORS_METHODS: &str = "GET, PUT, POST, DELETE, PATCH, OPTIONS";
const CORS_HEADERS: &str = "DNT,Keep-Alive,User-Agent,X-Requested-With,If-Modified-Since,Cache-Control,Content-Type,Range,Authorization";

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
    /// The first entry that has a client decides.
    pub access: Vec<(Permission, Sources)>,
    pub authentication: Option<Box<Authentication>>,
    pub client_auth: Option<Box<ClientAuth>>,
    pub backend_tls: Option<Box<BackendTls>>,
    /// This also has the annotations that stand for one directive each.
    pub snippet: Option<Box<Snippet>>,
    pub server_snippet: Option<Box<Snippet>>,
    pub rate_limit: Option<Arc<dyn Policy>>,
    pub retry: Option<Box<Retry>>,
    /// A Service of its namespace, which answers for `error_statuses` and for a backend that has no pod.
    pub error_service: Option<String>,
    pub error_statuses: Option<Vec<StatusCode>>,
    pub balance_by: Option<Arc<Template>>,
    /// Further names for its first host.
    pub aliases: Vec<String>,
    affinity: Option<Box<SessionCookie>>,
    pub canary: Option<Box<CanaryShare>>,
}

#[derive(Clone, Copy, Default)]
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
    pub fn of(ingress: &Ingress, reader: &mut Reader<'_>, fetcher: &mut Fetcher<'_, '_>) -> Self {
        let ssl_redirect = reader.read("ssl-redirect", values::switch);
        let mut limit =
            |name| reader.read(name, values::seconds).filter(|timeout| !timeout.is_zero());
        let stalls = Stalls {
            connect: limit("proxy-connect-timeout"),
            send: limit("proxy-send-timeout"),
            read: limit("proxy-read-timeout"),
        };
        let snippet = location_snippet(reader, fetcher);
        let body_limit = reader.read("proxy-body-size", values::size);
        let body_limit = snippet.as_ref().and_then(|own| own.body_limit).or(body_limit);
        // A path that was meant as a pattern must still match, to be closed.
        let has_rewrite = reader.has("rewrite-target");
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
            body_limit: body_limit.filter(|limit| *limit > 0),
            access: access(reader, snippet.as_deref()),
            authentication: Authentication::read(reader, fetcher).map(Box::new),
            client_auth: ClientAuth::read(reader, fetcher).map(Box::new),
            backend_tls: BackendTls::read(reader, fetcher).map(Box::new),
            snippet,
            server_snippet: reader.guard("server-snippet", |text| {
                Snippet::parse(text, Block::Server, fetcher.patterns).map(Box::new)
            }),
            rate_limit: traffic::rate_limit(reader, ingress),
            retry: traffic::retry(reader).map(Box::new),
            error_service: reader.text("default-backend").map(str::to_ascii_lowercase),
            error_statuses: reader
                .read("custom-http-errors", |list| values::list(list, values::status)),
            balance_by: reader
                .read("upstream-hash-by", |text| Template::parse(text, &[]))
                .map(Arc::new),
            aliases: reader
                .read("server-alias", |list| values::list(list, values::host))
                .unwrap_or_default(),
            affinity: affinity(reader).map(Box::new),
            canary: canary(reader, fetcher.patterns).map(Box::new),
            ..Self::default()
        };
        reader.finish();
        // An affinity cookie takes the place of the hash, as in ingress-nginx.
        behaviour.balance_by = behaviour.balance_by.filter(|_| behaviour.affinity.is_none());
        behaviour.why_closed = reader.why_closed(GuardScope::Paths);
        behaviour.why_host_closed = reader.why_closed(GuardScope::Hosts);
        behaviour.is_for_nginx = reader.has_heeded
            || ingress.class.as_ref().is_some_and(|class| class.contains("nginx"));
        behaviour.redirects_if_tls = ssl_redirect.unwrap_or(behaviour.is_for_nginx);
        behaviour
    }

    /// ingress-nginx rewrites nothing where the target is the path itself.
    pub fn rewrite_of(&self, path: &str) -> Option<&Arc<dyn Policy>> {
        self.rewrite.as_ref().filter(|(target, _)| target != path).map(|(_, policy)| policy)
    }

    /// `path` is the rule's, unless that is a pattern.
    pub fn affinity(&self, path: Option<&str>) -> Option<Arc<Affinity>> {
        let mut cookie = self.affinity.as_deref()?.clone();
        let of_rule = path.and_then(|path| values::cookie_attribute(path).ok());
        cookie.path = cookie.path.or(of_rule.map(str::to_owned));
        Some(Arc::new(Affinity { carrier: Carrier::Cookie(cookie), lifetime: None }))
    }

    pub fn is_guarded(&self) -> bool {
        self.why_closed.is_some() || !self.access.is_empty() || self.guards_requests()
    }

    /// Tells whether some guard of its own paths must see each request.
    pub fn guards_requests(&self) -> bool {
        self.authentication.is_some()
            || self.snippet.as_ref().is_some_and(|own| own.steps.iter().any(Step::refuses))
    }

    /// Tells whether any request gets past its redirect, or its snippet's `return`.
    pub fn needs_backend(&self) -> bool {
        let mut steps = self.snippet.iter().flat_map(|own| &own.steps);
        let ending = steps.find(
            |step| !matches!(step, Step::Rewrite { then, .. } if *then != AfterRewrite::Break),
        );
        ending.map_or(self.redirect.is_none(), |step| matches!(step, Step::Rewrite { .. }))
    }

    pub fn has_source_ranges(&self) -> bool {
        !self.access.is_empty()
            || self.server_snippet.as_ref().is_some_and(|own| !own.access.is_empty())
    }

    pub fn reads_as_pattern(&self, path: &str) -> bool {
        self.uses_regex || self.rewrite_of(path).is_some()
    }
}

/// The order is that of ingress-nginx's template.
fn access(reader: &mut Reader<'_>, snippet: Option<&Snippet>) -> Vec<(Permission, Sources)> {
    let older_spelling = reader.guard("whitelist-source-range", values::ranges);
    let allowed = reader.guard("allowlist-source-range", values::ranges).or(older_spelling);
    let denied = reader.guard("denylist-source-range", values::ranges);
    let only =
        allowed.map(|ranges| [(Permission::Allow, ranges), (Permission::Deny, Sources::Anyone)]);
    (denied.map(|ranges| (Permission::Deny, ranges)).into_iter())
        .chain(only.into_iter().flatten())
        .chain(snippet.into_iter().flat_map(|snippet| snippet.access.clone()))
        .collect()
}

fn location_snippet(
    reader: &mut Reader<'_>,
    fetcher: &mut Fetcher<'_, '_>,
) -> Option<Box<Snippet>> {
    let patterns = &mut *fetcher.patterns;
    let written = reader
        .guard("configuration-snippet", |text| Snippet::parse(text, Block::Location, patterns));
    let to = reader.text("proxy-redirect-to").unwrap_or("off");
    let redirect = reader.read("proxy-redirect-from", |from| match (from, to) {
        ("off" | "default", _) | (_, "off") => Ok(None),
        _ => snippet::replacement(&[from, to], patterns),
    });
    let domain = reader.read("proxy-cookie-domain", |text| {
        snippet::cookie_domain(&snippet::words(text)?, patterns)
    });
    let path = reader
        .read("proxy-cookie-path", |text| snippet::replacement(&snippet::words(text)?, patterns));
    let headers = reader.guard("custom-headers", |name| custom_headers(name, fetcher));

    let [redirect, domain, path] = [redirect, domain, path].map(Option::flatten);
    let is_used = written.is_some()
        || headers.is_some()
        || [&redirect, &domain, &path].iter().any(|one| one.is_some());
    let mut snippet = written.unwrap_or_default();
    snippet.rewrite.redirects.extend(redirect);
    snippet.rewrite.cookie_domains.splice(..0, domain);
    snippet.rewrite.cookie_paths.splice(..0, path);
    snippet.more_headers.extend(headers.into_iter().flatten());
    is_used.then(|| Box::new(snippet))
}

fn custom_headers(
    config_map: &str,
    fetcher: &mut Fetcher<'_, '_>,
) -> Result<Vec<ResponseEdit>, String> {
    let source = fetcher.own(DataSourceKind::ConfigMap, config_map)?;
    let edit = |(name, value): (&String, &Vec<u8>)| {
        let name = name.parse().ok().filter(|name| !is_control_header(name))?;
        let value = str::from_utf8(value).ok()?.trim();
        HeaderValue::from_str(value).ok()?;
        let edit = TemplateEdit::Set(name, Template(vec![Part::text(value)]));
        Some(ResponseEdit::new(edit, Statuses::All))
    };
    let edits = fetcher.entries(&source)?.iter().map(edit).collect::<Option<_>>();
    edits.ok_or_else(|| format!("{source} has an entry that cannot be a response's header"))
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
    Template::parse_url(&format!("$scheme://$http_host{value}"))
}

fn redirect(reader: &mut Reader<'_>) -> Option<Arc<dyn Policy>> {
    let mut read = |name, code, usual| {
        let status = reader.read(code, values::redirect_code).unwrap_or(usual);
        Some(Redirect { status, location: reader.read(name, values::location)? })
    };
    let temporal = read("temporal-redirect", "temporal-redirect-code", StatusCode::FOUND);
    let permanent =
        read("permanent-redirect", "permanent-redirect-code", StatusCode::MOVED_PERMANENTLY);
    Some(Arc::new(temporal.or(permanent)?))
}

fn rewrite(target: &str) -> Result<Arc<dyn Policy>, String> {
    Ok(Arc::new(RewriteWithQuery(Template::parse_url(target)?)))
}

fn forwarded_prefix(value: &str) -> Result<Arc<dyn Policy>, String> {
    let name = HeaderName::from_static("x-forwarded-prefix");
    Ok(Arc::new(TemplateRequestHeaders(vec![TemplateEdit::Set(name, Template::parse_url(value)?)])))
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

fn affinity(reader: &mut Reader<'_>) -> Option<SessionCookie> {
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
    let cookie = SessionCookie {
        name: name.unwrap_or("INGRESSCOOKIE".to_owned()),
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
    let pattern = reader
        .read("canary-by-header-pattern", |text| patterns.get(PatternSyntax::Pcre, "", text, ""));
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
    let is_given = reader.has("canary");
    reader.guard("canary", values::switch).unwrap_or(is_given).then_some(share)
}
