//! The body of an error that the proxy answers with: a page for a browser, and else a line of text.

use hyper::header::{
    CACHE_CONTROL, CONTENT_LENGTH, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST,
    X_CONTENT_TYPE_OPTIONS,
};
use hyper::http::HeaderValue;
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{HeaderMap, Method, Response, StatusCode, Uri};

use super::body::{Body, full};
use super::client::Client;
use crate::http::{Directory, ErrorPage, Head, PAGE_POLICY, Visitor, wants_page};
use crate::model::normal_host;

/// The refused request. It is looked at only now, so that one which succeeds pays nothing.
pub struct Refused<'a> {
    method: &'a Method,
    uri: &'a Uri,
    host: Option<&'a HeaderValue>,
    headers: &'a HeaderMap,
}

impl<'a> From<&'a Parts> for Refused<'a> {
    fn from(Parts { method, uri, headers, .. }: &'a Parts) -> Self {
        Self { method, uri, host: headers.get(HOST), headers }
    }
}

impl<'a> From<&'a Head> for Refused<'a> {
    fn from(Head { method, uri, host, headers, .. }: &'a Head) -> Self {
        Self { method, uri, host: Some(host), headers }
    }
}

impl Refused<'_> {
    /// Gives `response` its body, and the headers that describe it.
    pub fn explain(&self, client: &Client, cause: &str, response: &mut Response<Body>) {
        let (status, headers) = (response.status(), response.headers_mut());
        let (content_type, body) = if wants_page(self.headers) {
            headers.insert(CONTENT_SECURITY_POLICY, HeaderValue::from_static(PAGE_POLICY));
            headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
            ("text/html; charset=utf-8", self.page(client, status, cause))
        } else {
            ("text/plain; charset=utf-8", format!("kindlb: {cause}\n"))
        };
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
        // The text quotes the request, so browsers must not sniff it as HTML.
        headers.insert(X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
        // hyper leaves out the body by itself only in HTTP/1.
        if self.method == Method::HEAD {
            headers.insert(CONTENT_LENGTH, body.len().into());
        } else {
            *response.body_mut() = full(body);
        }
    }

    fn page(&self, client: &Client, status: StatusCode, cause: &str) -> String {
        let in_header = || Authority::try_from(self.host?.as_bytes()).ok();
        let authority = self.uri.authority().cloned().or_else(in_header);
        let authority = authority.as_ref();
        let unmatched = authority.filter(|_| status == StatusCode::NOT_FOUND);
        let directory = unmatched.and_then(|asked| directory(client, asked)).unwrap_or_default();
        let (scheme, path) = (client.connection.scheme, self.uri.path());
        ErrorPage { status, cause, scheme, authority, path, directory }.html()
    }
}

fn directory(client: &Client, requested: &Authority) -> Option<Directory> {
    let table = client.core.tables.borrow().ports.get(&client.port)?.clone();
    let visitor =
        Visitor { table: &table, security: client.security(), address: client.connection.address };
    Some(visitor.directory(&normal_host(requested.host())))
}
