//! Changes the host or the path that the backend is asked for.

use http::StatusCode;
use http::uri::Authority;

use super::{Policy, Verdict, now};
use crate::http::template::absolute;
use crate::http::{Refusal, Reply, RequestContext, Template, path};

#[derive(Debug)]
pub struct Rewrite {
    pub host: Option<Authority>,
    pub path: Option<Template>,
}

impl Policy for Rewrite {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        if let Some(path) = &self.path {
            request.head.target.path = path.fill(request);
        }
        if let Some(host) = &self.host {
            request.head.target.authority = host.clone();
        }
        now(Ok(()))
    }
}

/// nginx's `rewrite`: the template replaces the path and may add to the query. An absolute URL redirects.
#[derive(Debug)]
pub struct RewriteWithQuery(pub Template);

impl Policy for RewriteWithQuery {
    fn on_request<'a>(&'a self, request: &'a mut RequestContext<'_>) -> Verdict<'a> {
        let redirect = self.0.has_scheme().then_some(StatusCode::FOUND);
        now(rewrite(&self.0.fill(request), redirect, request))
    }
}

/// Makes `filled` the request's path and query or, with a status, redirects there.
pub(super) fn rewrite(
    filled: &str,
    redirect: Option<StatusCode>,
    request: &mut RequestContext<'_>,
) -> Result<(), Reply> {
    // Each rewrite of a snippet could double the path.
    if filled.len() + request.head.target.query.as_ref().map_or(0, String::len)
        > usize::from(u16::MAX)
    {
        return Err(Refusal::new(StatusCode::URI_TOO_LONG, "the rewritten URL is too long").into());
    }
    let target = &mut request.head.target;
    // The request's query is appended to the template's, unless the template ends with `?`.
    let (filled, own) = match filled.strip_suffix('?') {
        Some(filled) => (filled, None),
        None => (filled, target.query.take()),
    };
    let (new_path, query) = match (filled.split_once('?'), own) {
        (Some((path, added)), Some(own)) => (path, Some(format!("{added}&{own}"))),
        (Some((path, added)), None) => (path, Some(added.to_owned())),
        (None, own) => (filled, own),
    };
    (target.path, target.query) = (new_path.to_owned(), query);
    if let Some(status) = redirect {
        let location = target.path_and_query();
        return Err(Reply::redirect(status, &absolute(location, request)));
    }
    if !target.path.starts_with('/') {
        target.path.insert(0, '/');
    }
    // A capture can begin in the middle of a segment, and so make `..` out of `/app..`.
    if path::decode(&target.path).is_ok_and(|decoded| !decoded.had_dot_segment) {
        return Ok(());
    }
    let cause = "the rewritten path would have a dot segment, or a stray escape";
    Err(Refusal::bad_request(cause).into())
}
