//! Reads the filters of a rule or of a backend.

use std::sync::Arc;
use std::time::Duration;

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, CONNECTION, CONTENT_LENGTH,
    TRANSFER_ENCODING, UPGRADE,
};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use itertools::Itertools;

use super::compiler::Compiler;
use crate::http::policy::{
    AuthProtocol, Cors, CorsDialect, ExternalAuth, HeaderEdits, HttpAuth, Mirror, Redirect,
    RequestHeaders, ResponseHeaders, Rewrite,
};
use crate::http::{Callee, Part, Policies, Policy, Template, is_control_header, path};
use crate::model::gateway::{
    ApiKind, AuthServiceSpec, CorsSpec, ExternalAuthSpec, Header, HeaderModifier, MirrorSpec,
    PathModifier, RedirectSpec, RouteFilter,
};
use crate::model::text::shorten;

impl Compiler<'_, '_> {
    /// `timeout` is the rule's, which also bounds the wait for an authentication service.
    pub(super) fn filters(&mut self, given: &[RouteFilter], timeout: Option<Duration>) -> Policies {
        let (mut policies, mut mirrors) = (Policies::new(), Policies::new());
        for filter in given {
            let read = match filter.r#type.as_str() {
                "RequestMirror" => settings(&filter.request_mirror)
                    .map(|given| mirrors.push(Arc::new(self.mirror(given)))),
                "ExternalAuth" => settings(&filter.external_auth)
                    .and_then(|given| self.external_auth(given, timeout))
                    .map(|auth| policies.push(Arc::new(auth))),
                _ => policy(filter).map(|policy| policies.push(policy)),
            };
            self.check(read);
        }
        // A mirror gets the request as the other filters leave it.
        policies.append(&mut mirrors);
        policies
    }

    fn external_auth(
        &mut self,
        given: &ExternalAuthSpec,
        timeout: Option<Duration>,
    ) -> Result<ExternalAuth, String> {
        let protocol = match given.protocol.as_str() {
            "HTTP" => AuthProtocol::Http(http_auth(&given.http)?),
            "GRPC" => AuthProtocol::Grpc { sent: header_names(&given.grpc.allowed_headers)? },
            other => {
                return Err(format!(
                    "kindlb does not implement the protocol {other} for ExternalAuth"
                ));
            }
        };
        let upstream = self.upstream(&given.backend_ref, given.protocol == "GRPC");
        let body_limit = Some(given.forward_body.max_size).filter(|size| *size > 0);
        Ok(ExternalAuth { callee: Callee::Upstream(upstream), protocol, body_limit, timeout })
    }

    fn mirror(&mut self, given: &MirrorSpec) -> Mirror {
        let (share, total) = match given.fraction {
            Some(fraction) => (fraction.numerator, fraction.denominator.unwrap_or(100).max(1)),
            None => (given.percent.unwrap_or(100), 100),
        };
        let is_grpc = self.route.kind == ApiKind::GrpcRoute;
        Mirror { upstream: self.upstream(&given.backend_ref, is_grpc), share, total }
    }
}

fn policy(filter: &RouteFilter) -> Result<Arc<dyn Policy>, String> {
    Ok(match filter.r#type.as_str() {
        "RequestHeaderModifier" => {
            Arc::new(RequestHeaders(header_edits(settings(&filter.request_header_modifier)?)?))
        }
        "ResponseHeaderModifier" => {
            Arc::new(ResponseHeaders(header_edits(settings(&filter.response_header_modifier)?)?))
        }
        "RequestRedirect" => Arc::new(redirect(settings(&filter.request_redirect)?)?),
        "URLRewrite" => {
            let given = settings(&filter.url_rewrite)?;
            let path = new_path(&given.path)?.map(|part| Template(vec![part]));
            Arc::new(Rewrite { host: host(&given.hostname)?, path })
        }
        "CORS" => Arc::new(cors(settings(&filter.cors)?)?),
        other => return Err(format!("kindlb does not implement the filter {other}")),
    })
}

fn settings<T>(field: &Option<T>) -> Result<&T, String> {
    field.as_ref().ok_or_else(|| "a filter lacks the field for its type".to_owned())
}

fn http_auth(given: &AuthServiceSpec) -> Result<HttpAuth, String> {
    let passed_on = header_names(&given.allowed_response_headers)?;
    if let Some(name) = passed_on.iter().find(|name| is_control_header(name)) {
        return Err(format!(
            "the header {name} steers the connection, so allowedResponseHeaders cannot have it"
        ));
    }
    let prefix = format!("/{}", valid_path(&given.path)?.trim_start_matches('/'));
    let path_prefix = path::normalise(&prefix)?.trim_end_matches('/').to_owned();
    Ok(HttpAuth { path_prefix, sent: header_names(&given.allowed_headers)?, passed_on })
}

fn parse_name(name: &str) -> Result<HeaderName, String> {
    name.parse().map_err(|_| format!("{:?} is no header's name", shorten(name, 80)))
}

fn header_names(names: &[String]) -> Result<Vec<HeaderName>, String> {
    names.iter().map(|name| parse_name(name)).process_results(|names| names.unique().collect())
}

fn header_name(name: &str) -> Result<HeaderName, String> {
    let parsed = parse_name(name)?;
    if [CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE].contains(&parsed) {
        return Err(format!("the header {name} frames the message, and cannot be changed"));
    }
    Ok(parsed)
}

/// The value may be a credential, so the error does not quote it.
fn header(Header { name, value }: &Header) -> Result<(HeaderName, HeaderValue), String> {
    // A block of YAML ends in a line break.
    let value = value
        .trim()
        .parse()
        .map_err(|_| format!("the value for the header {name} has a control character"))?;
    Ok((header_name(name)?, value))
}

fn header_edits(given: &HeaderModifier) -> Result<HeaderEdits, String> {
    Ok(HeaderEdits {
        remove: given.remove.iter().map(|name| header_name(name)).collect::<Result<_, _>>()?,
        set: given.set.iter().map(header).collect::<Result<_, _>>()?,
        add: given.add.iter().map(header).collect::<Result<_, _>>()?,
    })
}

fn host(given: &Option<String>) -> Result<Option<Authority>, String> {
    let Some(name) = given else { return Ok(None) };
    name.parse().map(Some).map_err(|_| format!("{name:?} is no hostname"))
}

fn valid_path(path: &str) -> Result<&str, String> {
    let is_valid = format!("/{path}").parse::<PathAndQuery>().is_ok() && !path.contains(['?', '#']);
    if is_valid { Ok(path) } else { Err(format!("{:?} is no path", shorten(path, 80))) }
}

fn new_path(given: &Option<PathModifier>) -> Result<Option<Part>, String> {
    let Some(given) = given else { return Ok(None) };
    let checked =
        |path: &Option<String>| valid_path(path.as_deref().unwrap_or_default()).map(str::to_owned);
    match given.r#type.as_str() {
        "ReplaceFullPath" => {
            let path = checked(&given.replace_full_path)?;
            Ok(Some(Part::text(format!("/{}", path.strip_prefix('/').unwrap_or(&path)))))
        }
        "ReplacePrefixMatch" => {
            Ok(Some(Part::PathWithPrefix(checked(&given.replace_prefix_match)?)))
        }
        other => Err(format!("kindlb does not implement the change of path {other}")),
    }
}

fn redirect(given: &RedirectSpec) -> Result<Redirect, String> {
    let code = given.status_code.unwrap_or(302);
    let status = StatusCode::from_u16(code).ok().filter(StatusCode::is_redirection);
    let scheme = given.scheme.as_deref();
    if let Some(scheme) = scheme.filter(|scheme| !["http", "https"].contains(scheme)) {
        return Err(format!("kindlb does not redirect to the scheme {scheme}"));
    }
    let status = status.ok_or_else(|| format!("{code} is not the status of a redirect"))?;
    let host = host(&given.hostname)?;
    let port = match (scheme, given.port) {
        (Some(scheme), port) => {
            Part::text(port.map(|port| Part::port_suffix(scheme, port)).unwrap_or_default())
        }
        (None, Some(port)) => Part::FixedPort(port),
        (None, None) if host.is_some() => Part::DialledPort,
        (None, None) => Part::Port,
    };
    let location = vec![
        scheme.map_or(Part::Scheme, Part::text),
        Part::text("://"),
        host.map_or(Part::Host, |host| Part::text(host.host())),
        port,
        new_path(&given.path)?.unwrap_or(Part::Path),
        Part::QueryMark,
        Part::Query,
    ];
    Ok(Redirect { status, location: Template(location) })
}

fn cors(given: &CorsSpec) -> Result<Cors, String> {
    let list = |name: HeaderName, entries: &[String]| {
        let has_wildcard = entries.iter().any(|entry| entry == "*");
        let joined = if has_wildcard { "*".to_owned() } else { entries.join(", ") };
        let value =
            joined.parse().map_err(|_| "a list of the CORS filter has a control character")?;
        Ok::<_, String>((!entries.is_empty()).then_some((name, value)))
    };
    let mut response_headers =
        HeaderMap::from_iter(list(ACCESS_CONTROL_EXPOSE_HEADERS, &given.expose_headers)?);
    if given.allow_credentials {
        response_headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
    }
    // This is the default of Gateway API.
    let max_age = given.max_age.unwrap_or(5);
    let mut preflight_headers = HeaderMap::from_iter([(ACCESS_CONTROL_MAX_AGE, max_age.into())]);
    preflight_headers.extend(list(ACCESS_CONTROL_ALLOW_METHODS, &given.allow_methods)?);
    preflight_headers.extend(list(ACCESS_CONTROL_ALLOW_HEADERS, &given.allow_headers)?);
    let origins = given.allow_origins.iter().map(|origin| origin.to_ascii_lowercase()).collect();
    Ok(Cors { dialect: CorsDialect::GatewayApi, origins, response_headers, preflight_headers })
}
