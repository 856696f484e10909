//! Reads the filters of a rule or of a backend.

use http::header::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use http::uri::{Authority, PathAndQuery};
use http::{HeaderName, HeaderValue, StatusCode};

use super::rules::Findings;
use super::{Planner, Scope};
use crate::model::gateway::{
    CorsSpec, Header, HeaderModifier, Meta, MirrorSpec, PathModifier, RedirectSpec, RouteFilter,
};
use crate::model::text::shorten;
use crate::plan::routing::{Cors, Filter, HeaderEdits, PathEdit, Redirect};

impl<'a> Planner<'a, '_, '_> {
    pub(super) fn filters(
        &mut self,
        scope: &mut Scope<'a>,
        route: &Meta,
        given: &[RouteFilter],
        findings: &mut Findings,
    ) -> Vec<Filter> {
        let mut filters = Vec::new();
        for filter in given {
            let read = match filter.r#type.as_str() {
                "RequestHeaderModifier" => settings(&filter.request_header_modifier)
                    .and_then(header_edits)
                    .map(Filter::RequestHeaders),
                "ResponseHeaderModifier" => settings(&filter.response_header_modifier)
                    .and_then(header_edits)
                    .map(Filter::ResponseHeaders),
                "RequestRedirect" => {
                    settings(&filter.request_redirect).and_then(redirect).map(Filter::Redirect)
                }
                "URLRewrite" => settings(&filter.url_rewrite).and_then(|it| {
                    Ok(Filter::Rewrite { host: host(&it.hostname)?, path: path_edit(&it.path)? })
                }),
                "RequestMirror" => settings(&filter.request_mirror)
                    .map(|it| self.mirror(scope, route, it, findings)),
                "CORS" => settings(&filter.cors).and_then(cors).map(Filter::Cors),
                other => Err(format!("kindlb does not implement the filter {other}")),
            };
            filters.extend(findings.check(read));
        }
        filters
    }

    fn mirror(
        &mut self,
        scope: &mut Scope<'a>,
        route: &Meta,
        given: &MirrorSpec,
        findings: &mut Findings,
    ) -> Filter {
        let (share, total) = match given.fraction {
            Some(fraction) => (fraction.numerator, fraction.denominator.unwrap_or(100).max(1)),
            None => (given.percent.unwrap_or(100), 100),
        };
        Filter::Mirror {
            upstream: self.upstream(scope, route, &given.backend_ref, findings),
            share,
            total,
        }
    }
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
    given
        .as_ref()
        .map(|name| name.parse().map_err(|_| format!("{name:?} is no hostname")))
        .transpose()
}

fn path_edit(given: &Option<PathModifier>) -> Result<Option<PathEdit>, String> {
    let Some(given) = given else { return Ok(None) };
    let checked = |path: &Option<String>| {
        let path = path.clone().unwrap_or_default();
        let is_valid =
            format!("/{path}").parse::<PathAndQuery>().is_ok() && !path.contains(['?', '#']);
        if is_valid { Ok(path) } else { Err(format!("{:?} is no path", shorten(&path, 80))) }
    };
    match given.r#type.as_str() {
        "ReplaceFullPath" => Ok(Some(PathEdit::Whole(checked(&given.replace_full_path)?))),
        "ReplacePrefixMatch" => Ok(Some(PathEdit::Prefix(checked(&given.replace_prefix_match)?))),
        other => Err(format!("kindlb does not implement the change of path {other}")),
    }
}

fn redirect(given: &RedirectSpec) -> Result<Redirect, String> {
    let code = given.status_code.unwrap_or(302);
    let status = StatusCode::from_u16(code).ok().filter(StatusCode::is_redirection);
    if let Some(scheme) = given.scheme.as_deref().filter(|it| !["http", "https"].contains(it)) {
        return Err(format!("kindlb does not redirect to the scheme {scheme}"));
    }
    Ok(Redirect {
        status: status.ok_or_else(|| format!("{code} is not the status of a redirect"))?,
        scheme: given.scheme.clone(),
        host: host(&given.hostname)?,
        port: given.port,
        path: path_edit(&given.path)?,
    })
}

fn cors(given: &CorsSpec) -> Result<Cors, String> {
    let list = |entries: &[String]| {
        let joined =
            if entries.iter().any(|it| it == "*") { "*".to_owned() } else { entries.join(", ") };
        let value = (!entries.is_empty()).then(|| joined.parse()).transpose();
        value.map_err(|_| "a list of the CORS filter has a control character".to_owned())
    };
    Ok(Cors {
        origins: given.allow_origins.iter().map(|origin| origin.to_ascii_lowercase()).collect(),
        allows_credentials: given.allow_credentials,
        methods: list(&given.allow_methods)?,
        headers: list(&given.allow_headers)?,
        exposed: list(&given.expose_headers)?,
        // This is the default of Gateway API.
        max_age: given.max_age.unwrap_or(5),
    })
}
