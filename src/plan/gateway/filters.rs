//! Reads the filters of a rule or of a backend.

use std::sync::Arc;

use http::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE, CONNECTION, CONTENT_LENGTH,
    TRANSFER_ENCODING, UPGRADE,
};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};

use super::compiler::Compiler;
use crate::http::policy::{
    Cors, HeaderEdits, Mirror, Origins, Preflights, Redirect, RequestHeaders, ResponseHeaders,
    Rewrite,
};
use crate::http::{Part, Policies, Policy, Template};
use crate::model::gateway::{
    CorsSpec, Header, HeaderModifier, MirrorSpec, PathModifier, RedirectSpec, RouteFilter,
};
use crate::model::text::shorten;

impl Compiler<'_, '_> {
    pub(super) fn filters(&mut self, given: &[RouteFilter]) -> Policies {
        let (mut policies, mut mirrors) = (Policies::new(), Policies::new());
        for filter in given {
            if filter.r#type != "RequestMirror" {
                policies.extend(self.check(policy(filter)));
            } else if let Some(given) = self.check(settings(&filter.request_mirror)) {
                mirrors.push(Arc::new(self.mirror(given)));
            }
        }
        // A mirror gets the request as the other filters leave it.
        policies.append(&mut mirrors);
        policies
    }

    fn mirror(&mut self, given: &MirrorSpec) -> Mirror {
        let (share, total) = match given.fraction {
            Some(fraction) => (fraction.numerator, fraction.denominator.unwrap_or(100).max(1)),
            None => (given.percent.unwrap_or(100), 100),
        };
        Mirror { upstream: self.upstream(&given.backend_ref), share, total }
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

fn header_name(name: &str) -> Result<HeaderName, String> {
    let parsed: HeaderName =
        name.parse().map_err(|_| format!("{:?} is no header's name", shorten(name, 80)))?;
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

fn new_path(given: &Option<PathModifier>) -> Result<Option<Part>, String> {
    let Some(given) = given else { return Ok(None) };
    let checked = |path: &Option<String>| {
        let path = path.clone().unwrap_or_default();
        let is_valid =
            format!("/{path}").parse::<PathAndQuery>().is_ok() && !path.contains(['?', '#']);
        if is_valid { Ok(path) } else { Err(format!("{:?} is no path", shorten(&path, 80))) }
    };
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
    Ok(Redirect::always(status, Template(location)))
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
    Ok(Cors {
        origins: Origins::ByText(origins),
        preflights: Preflights::All,
        response_headers,
        preflight_headers,
    })
}
