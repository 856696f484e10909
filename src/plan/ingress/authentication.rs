//! The annotations that ask for a password, or for another service's consent.

use std::sync::Arc;

use http::{HeaderName, Method, Uri};
use itertools::Itertools;

use super::fetcher::Fetcher;
use super::reader::Reader;
use super::snippet::{Block, Snippet};
use super::values;
use crate::http::policy::{BasicAuth, DigestAuth, NginxAuth, TemplateEdit};
use crate::http::{Part, Policy, Template, Users, is_control_header};
use crate::model::DataSourceKind;
use crate::model::text::is_not;

/// ingress-nginx sets these for the service. A client's own would pass for them, as would Traefik's two.
const HEADERS: [(&str, &str); 9] = [
    ("x-original-url", "$scheme://$http_host$request_uri"),
    ("x-original-method", "$request_method"),
    ("x-original-uri", ""),
    ("x-auth-request-redirect", "$request_uri"),
    ("x-sent-from", "nginx-ingress-controller"),
    ("x-forwarded-proto", ""),
    ("x-scheme", ""),
    ("x-forwarded-uri", ""),
    ("x-forwarded-method", ""),
];
const HEADERS_WITH_METHOD: [(&str, &str); 2] =
    [("x-original-uri", "$request_uri"), ("x-scheme", "$scheme")];

pub struct Authentication {
    pub password: Option<Arc<dyn Policy>>,
    pub service: Option<AuthService>,
    /// One of these, or the source ranges, is enough.
    pub satisfies_any: bool,
}

pub struct AuthService {
    pub origin: Origin,
    pub protocol: NginxAuth,
    /// These headers have the service's values or none, also where a request passes without its being asked.
    pub for_backend: Vec<TemplateEdit>,
}

/// The start of an `auth-url`.
pub struct Origin {
    pub has_tls: bool,
    /// `None` stands for the request's own host.
    pub host: Option<String>,
    pub port: Option<u16>,
}

#[derive(Clone, Copy)]
enum Scheme {
    Basic,
    Digest,
}

impl Authentication {
    pub fn read(reader: &mut Reader<'_>, fetcher: &mut Fetcher<'_, '_>) -> Option<Self> {
        let (password, service) = (password(reader, fetcher), service(reader, fetcher));
        let choices = [("any", true), ("all", false)];
        let satisfies_any =
            reader.read("satisfy", |value| values::one_of(value, &choices)) == Some(true);
        let is_used = password.is_some() || service.is_some();
        is_used.then_some(Self { password, service, satisfies_any })
    }
}

fn password(reader: &mut Reader<'_>, fetcher: &mut Fetcher<'_, '_>) -> Option<Arc<dyn Policy>> {
    let schemes =
        [("basic", Some(Scheme::Basic)), ("digest", Some(Scheme::Digest)), ("none", None)];
    let has_type = reader.has("auth-type");
    let scheme = reader.guard("auth-type", |value| values::one_of(value, &schemes)).flatten();
    let is_map = reader.guard("auth-secret-type", |value| {
        values::one_of(value, &[("auth-file", false), ("auth-map", true)])
    });
    let realm = reader.text("auth-realm").unwrap_or_default().replace(char::is_control, " ");
    let (scheme, secret) = match (scheme, reader.text("auth-secret")) {
        (Some(scheme), Some(secret)) => (scheme, secret),
        (Some(_), None) => {
            reader.close("auth-type", "it needs auth-secret, the name of a Secret with the users");
            return None;
        }
        (None, Some(_)) if !has_type => {
            reader.warn("auth-secret", "without auth-type no password is asked for");
            return None;
        }
        (None, _) => return None,
    };
    let mut read = || -> Result<Arc<dyn Policy>, String> {
        let source = fetcher.own(DataSourceKind::Secret, secret)?;
        let entries = fetcher.entries(&source)?;
        let file = if is_map == Some(true) {
            entries
                .iter()
                .map(|(user, hash)| format!("{user}:{}", String::from_utf8_lossy(hash).trim()))
                .join("\n")
        } else {
            let file = entries.get("auth").ok_or_else(|| format!("{source} has no key `auth`"))?;
            String::from_utf8_lossy(file).into_owned()
        };
        let in_source = |cause| format!("{source} cannot be used: {cause}");
        Ok(match scheme {
            Scheme::Basic => Arc::new(BasicAuth {
                realm: realm.clone(),
                users: Users::parse(&file).map_err(in_source)?,
            }),
            Scheme::Digest => Arc::new(DigestAuth::new(&realm, &file).map_err(in_source)?),
        })
    };
    read().map_err(|cause| reader.close("auth-secret", &cause)).ok()
}

fn service(reader: &mut Reader<'_>, fetcher: &mut Fetcher<'_, '_>) -> Option<AuthService> {
    let url = reader.guard("auth-url", |value| Ok((origin(value)?, Template::parse_url(value)?)));
    let method = reader.guard("auth-method", |value| {
        value.to_ascii_uppercase().parse().map_err(|_| is_not(value, "a method such as GET"))
    });
    let parameter = reader.read("auth-signin-redirect-param", values::cookie_name);
    let sign_in =
        reader.read("auth-signin", |value| sign_in(value, parameter.as_deref().unwrap_or("rd")));
    let passed_on = reader.guard("auth-response-headers", |value| values::list(value, passed_on));
    let redirect =
        reader.guard("auth-request-redirect", |value| set("x-auth-request-redirect", value));
    let of_config_map = reader.guard("auth-proxy-set-headers", |value| {
        let entries = fetcher.entries(&fetcher.own(DataSourceKind::ConfigMap, value)?)?;
        entries
            .iter()
            .map(|(name, value)| set(name, String::from_utf8_lossy(value).trim()))
            .try_collect::<_, Vec<_>, _>()
    });
    let snippet = reader
        .guard("auth-snippet", |text| Snippet::parse(text, Block::Auth, fetcher.patterns))
        .unwrap_or_default();

    let (origin, url) = url?;
    let usual = HEADERS.iter().chain(HEADERS_WITH_METHOD.iter().filter(|_| method.is_some()));
    let headers = (snippet.input_headers.into_iter())
        .chain(usual.flat_map(|(name, value)| set(name, value)))
        .chain(redirect)
        .chain(of_config_map.into_iter().flatten())
        .chain(snippet.proxy_headers)
        .collect();
    let method = snippet.method.or(method).unwrap_or(Method::GET);
    let for_backend = passed_on.into_iter().flatten().unique().map(copy_from_answer).collect();
    Some(AuthService { origin, protocol: NginxAuth { url, method, headers, sign_in }, for_backend })
}

fn copy_from_answer(name: HeaderName) -> TemplateEdit {
    let value = Template(vec![Part::AuthHeader(name.to_string())]);
    TemplateEdit::Set(name, value)
}

fn passed_on(written: &str) -> Result<HeaderName, String> {
    let name = values::header_name(written)?;
    if is_control_header(&name) {
        Err(format!("the header {name} steers the connection"))
    } else {
        Ok(name)
    }
}

fn set(name: &str, value: &str) -> Result<TemplateEdit, String> {
    let name = if name.eq_ignore_ascii_case("host") {
        values::header_name(name)?
    } else {
        passed_on(name)?
    };
    Ok(TemplateEdit::Set(name, Template::parse(value, &[])?))
}

/// The URL may have a credential, so no error quotes it.
fn origin(url: &str) -> Result<Origin, String> {
    const EXPECTED: &str = "it is not a URL such as http://auth.default.svc.cluster.local/check, whose host is a name or $host";
    let (scheme, rest) = url.split_once("://").ok_or(EXPECTED)?;
    let has_tls =
        values::one_of(scheme, &[("http", false), ("https", true)]).map_err(|_| EXPECTED)?;
    let authority = rest.split(['/', '?']).next().unwrap_or_default();
    let authority = authority.strip_suffix("$request_uri").unwrap_or(authority);
    if ["$host", "$http_host", "$best_http_host", "$server_name"].contains(&authority) {
        return Ok(Origin { has_tls, host: None, port: None });
    }
    if authority.contains(['$', '@']) {
        return Err(EXPECTED.into());
    }
    let parsed: Uri = format!("http://{authority}").parse().map_err(|_| EXPECTED)?;
    let host = parsed.host().ok_or(EXPECTED)?.trim_matches(['[', ']']).to_ascii_lowercase();
    Ok(Origin { has_tls, host: Some(host), port: parsed.port_u16() })
}

/// Adds the URL to come back to, unless the parameter for that is there already.
fn sign_in(url: &str, parameter: &str) -> Result<Template, String> {
    let query = url.split_once('?').map(|(_, query)| query);
    let mut given = query.unwrap_or_default().split('&').filter_map(|pair| pair.split_once('='));
    if given.any(|(name, value)| name == parameter && !value.is_empty()) {
        return values::location(url);
    }
    let separator = if query.is_some() { '&' } else { '?' };
    values::location(&format!(
        "{url}{separator}{parameter}=$scheme://$http_host$escaped_request_uri"
    ))
}
