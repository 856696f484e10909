//! Gateway API's `ExternalAuth` over gRPC: one call of Envoy's `Check` for each request.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE, TE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode};
use itertools::Itertools;
use prost::Message;

use super::answer::{denial, failure, remove_with_aliases};
use super::envoy::{
    Address, AttributeContext, CheckRequest, CheckResponse, HeaderValueOption, HttpRequest,
    OkHttpResponse, Peer, Request, SocketAddress,
};
use crate::http::headers::joined_lines;
use crate::http::{Head, Reply, RequestContext, Target, is_control_header};

const METHOD: &str = "/envoy.service.auth.v3.Authorization/Check";
/// A message follows a byte that says whether it is compressed, and four with its length.
const PREFIX_BYTES: usize = 5;

pub fn question(request: &RequestContext<'_>, sent: &[HeaderName], body: Bytes) -> (Head, Bytes) {
    let (address, port) = (request.connection.address.to_string(), request.connection.client_port);
    let socket_address = Some(SocketAddress { address, port_value: Some(port.into()) });
    let attributes = AttributeContext {
        source: Some(Peer { address: Some(Address { socket_address }) }),
        request: Some(Request { http: Some(describe(request, sent, body)) }),
    };
    let message = CheckRequest { attributes: Some(attributes) }.encode_to_vec();
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();

    let headers = [(CONTENT_TYPE, "application/grpc"), (TE, "trailers")];
    let headers = headers.map(|(name, value)| (name, HeaderValue::from_static(value)));
    let target = Target { path: METHOD.to_owned(), query: None, ..request.head.target.clone() };
    (
        request.head.for_sub_request(Method::POST, target, HeaderMap::from_iter(headers)),
        framed.into(),
    )
}

fn describe(request: &RequestContext<'_>, sent: &[HeaderName], body: Bytes) -> HttpRequest {
    let head = &request.head;
    let (method, scheme) = (head.method.to_string(), request.connection.scheme.to_owned());
    let (host, path) = (head.target.authority.to_string(), head.target.path_and_query());
    let pseudo =
        [(":method", &method), (":scheme", &scheme), (":authority", &host), (":path", &path)];
    let mut headers =
        BTreeMap::from_iter(pseudo.map(|(name, value)| (name.to_owned(), value.clone())));
    for name in head.headers.keys().filter(|name| sent.is_empty() || sent.contains(name)) {
        let value = joined_lines(&head.headers, name, if name == "cookie" { "; " } else { "," });
        headers.insert(name.to_string(), value.unwrap_or_default());
    }
    let length =
        head.headers.get(CONTENT_LENGTH).and_then(|value| value.to_str().ok()?.parse().ok());
    let size = length.unwrap_or(if head.has_body { -1 } else { 0 });
    // The field for text must be UTF-8.
    let (body, raw_body) = match str::from_utf8(&body) {
        Ok(text) => (text.to_owned(), Bytes::new()),
        Err(_) => (String::new(), body),
    };
    HttpRequest { method, headers, path, host, scheme, size, body, raw_body }
}

pub fn heed(answer: Response<Bytes>, request: &mut RequestContext<'_>) -> Result<(), Reply> {
    match answer.headers().get("grpc-status").and_then(|status| status.to_str().ok()) {
        Some("0") => {}
        Some(status) => return Err(failure(&format!("answers with the gRPC status {status}"))),
        None => return Err(failure(&format!("answers {} without a gRPC status", answer.status()))),
    }
    // An empty message would mean yes, so a missing or partial one must not pass for that.
    let message = answer.body().split_first_chunk::<PREFIX_BYTES>().filter(
        |([flag, length @ ..], message)| {
            *flag == 0 && u32::from_be_bytes(*length) as usize == message.len()
        },
    );
    let checked = message.and_then(|(_, message)| CheckResponse::decode(message).ok());
    let checked = checked.ok_or_else(|| failure("answers with no CheckResponse"))?;
    let (denied, usual_status) = match (checked.error_response, checked.denied_response) {
        (Some(error), _) => (error, StatusCode::INTERNAL_SERVER_ERROR),
        (None, None) if checked.status.is_none_or(|status| status.code == 0) => {
            edit(checked.ok_response.unwrap_or_default(), request);
            return Ok(());
        }
        (None, denied) => (denied.unwrap_or_default(), StatusCode::FORBIDDEN),
    };
    let status =
        denied.status.and_then(|status| StatusCode::from_u16(status.code.try_into().ok()?).ok());
    let status = status.filter(|status| !status.is_informational()).unwrap_or(usual_status);
    Err(denial(status, denied.headers.iter().filter_map(header).collect(), denied.body, request))
}

fn header(option: &HeaderValueOption) -> Option<(HeaderName, HeaderValue)> {
    let given = option.header.as_ref()?;
    let name = given.key.parse().ok().filter(|name| !is_control_header(name))?;
    let value = if given.value.is_empty() { &given.raw_value } else { given.value.as_bytes() };
    Some((name, HeaderValue::from_bytes(value).ok()?))
}

fn edit(edits: OkHttpResponse, request: &mut RequestContext<'_>) {
    edit_query(&edits, &mut request.head.target.query);
    let headers = &mut request.head.headers;
    for option in &edits.headers {
        let Some((name, value)) = header(option) else { continue };
        if option.append != Some(true) {
            remove_with_aliases(headers, &name);
        }
        headers.append(name, value);
    }
    let removed = edits.headers_to_remove.iter().filter_map(|name| name.parse().ok());
    for name in removed.filter(|name| !is_control_header(name)) {
        remove_with_aliases(headers, &name);
    }
    request
        .notes_mut()
        .for_response
        .extend(edits.response_headers_to_add.iter().filter_map(header));
}

/// The parameters that stay keep their spelling.
fn edit_query(edits: &OkHttpResponse, query: &mut Option<String>) {
    let (set, removed) = (&edits.query_parameters_to_set, &edits.query_parameters_to_remove);
    if set.is_empty() && removed.is_empty() {
        return;
    }
    let is_edited =
        |key: &str| set.iter().map(|new| &new.key).chain(removed).any(|name| name == key);
    let stays =
        |pair: &&str| form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| !is_edited(&key));
    let kept = query.iter().flat_map(|query| query.split('&')).filter(stays).join("&");
    let mut edited = form_urlencoded::Serializer::for_suffix(kept, 0);
    edited.extend_pairs(set.iter().map(|new| (&new.key, &new.value)));
    *query = Some(edited.finish()).filter(|text| !text.is_empty());
}
