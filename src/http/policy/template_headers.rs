//! nginx's directives that set and clear headers, whose values may have variables.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, response};

use super::headers::adopt_host;
use super::{Policy, Verdict, now};
use crate::http::headers::{is_control_header, remove_if};
use crate::http::template::Scope;
use crate::http::{RequestContext, Template};

#[derive(Clone, Debug)]
pub enum TemplateEdit {
    /// A value that comes out empty removes the header.
    Set(HeaderName, Template),
    Add(HeaderName, Template),
    /// Removes each header whose name begins so.
    ClearPrefix(String),
}

impl TemplateEdit {
    pub fn clear(name: HeaderName) -> Self {
        Self::Set(name, Template::default())
    }

    pub(super) fn value(
        &self,
        scope: Scope<'_>,
        request: &RequestContext<'_>,
    ) -> Option<HeaderValue> {
        let (Self::Set(_, value) | Self::Add(_, value)) = self else { return None };
        HeaderValue::try_from(value.fill_in(scope, request)).ok().filter(|value| !value.is_empty())
    }

    pub(super) fn apply(&self, value: Option<HeaderValue>, headers: &mut HeaderMap) {
        match (self, value) {
            (Self::Set(name, _), Some(value)) => drop(headers.insert(name, value)),
            (Self::Set(name, _), None) => drop(headers.remove(name)),
            (Self::Add(name, _), Some(value)) => drop(headers.append(name, value)),
            (Self::Add(..), None) => {}
            (Self::ClearPrefix(start), _) => {
                remove_if(headers, |name| {
                    name.as_str().starts_with(start) && !is_control_header(name)
                });
            }
        }
    }
}

/// Keeps the client's headers for the variables `$http_*`, before other policies replace some.
#[derive(Debug)]
pub struct KeepClientHeaders;

impl Policy for KeepClientHeaders {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        request.notes_mut().client_headers = Some(request.head.headers.clone());
        now(Ok(()))
    }
}

#[derive(Debug)]
pub struct TemplateRequestHeaders(pub Vec<TemplateEdit>);

impl Policy for TemplateRequestHeaders {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        for edit in &self.0 {
            edit.apply(edit.value(Scope::default(), request), &mut request.head.headers);
        }
        adopt_host(&mut request.head);
        now(Ok(()))
    }
}

#[derive(Clone, Debug)]
pub struct ResponseEdit {
    pub edit: TemplateEdit,
    pub statuses: Statuses,
    /// It applies to these media types only, or without any to all.
    pub types: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Statuses {
    All,
    /// Those for which `add_header` applies without `always`.
    Successful,
    Only(Vec<StatusCode>),
}

impl ResponseEdit {
    pub fn new(edit: TemplateEdit, statuses: Statuses) -> Self {
        Self { edit, statuses, types: Vec::new() }
    }

    fn applies_to(&self, response: &response::Parts) -> bool {
        let has_type = |wanted: &String| {
            let given = response.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok());
            let media_type = given.and_then(|given| given.split(';').next());
            media_type.is_some_and(|given| given.trim().eq_ignore_ascii_case(wanted))
        };
        let has_status = match &self.statuses {
            Statuses::All => true,
            Statuses::Successful => {
                matches!(response.status.as_u16(), 200 | 201 | 204 | 206 | 301..=304 | 307 | 308)
            }
            Statuses::Only(listed) => listed.contains(&response.status),
        };
        has_status && (self.types.is_empty() || self.types.iter().any(has_type))
    }
}

#[derive(Debug)]
pub struct TemplateResponseHeaders(pub Vec<ResponseEdit>);

impl Policy for TemplateResponseHeaders {
    fn on_response(&self, request: &RequestContext<'_>, response: &mut response::Parts) {
        for own in &self.0 {
            if own.applies_to(response) {
                let scope = Scope { response: Some(&response.headers), ..Scope::default() };
                own.edit.apply(own.edit.value(scope, request), &mut response.headers);
            }
        }
    }
}
