//! The snippets of nginx's configuration that annotations hold.
//!
//! A snippet is served only if each of its directives is understood, because any other may guard access.

mod arguments;
mod tokens;

use http::header::{CACHE_CONTROL, EXPIRES};
use http::{HeaderValue, Method};

use self::arguments::{Arguments, WRONG_ARGUMENTS};
pub use self::arguments::{cookie_domain, replacement};
pub use self::tokens::words;
use self::tokens::{Directive, directives, shown};
use super::values;
use crate::http::policy::{
    Permission, ResponseEdit, ResponseRewrite, Statuses, Step, TemplateEdit,
};
use crate::http::{Part, Template};
use crate::model::text::fits;
use crate::model::{Sources, fingerprint};
use crate::plan::proxied::Patterns;
use crate::plan::service::annotations::sized;

/// These only tune nginx. A name that ends in `*` stands for all that begin like it.
#[rustfmt::skip]
const TUNING: &[&str] = &[
    "access_log", "brotli*", "chunked_transfer_encoding", "client_body_buffer_size", "client_body_timeout",
    "client_header_buffer_size", "client_header_timeout", "error_log", "etag", "grpc_buffer_size",
    "grpc_connect_timeout", "grpc_read_timeout", "grpc_send_timeout", "grpc_socket_keepalive", "gzip*", "http2_*",
    "keepalive_*", "large_client_header_buffers", "lingering_*", "log_not_found", "proxy_buffer*",
    "proxy_busy_buffers_size", "proxy_cache*", "proxy_connect_timeout", "proxy_headers_hash_*", "proxy_http_version",
    "proxy_ignore_client_abort", "proxy_ignore_headers", "proxy_max_temp_file_size", "proxy_no_cache",
    "proxy_pass_header", "proxy_read_timeout", "proxy_request_buffering", "proxy_send_timeout",
    "proxy_socket_keepalive", "proxy_ssl_session_reuse", "proxy_temp_file_write_size", "rewrite_log", "send_timeout",
    "sendfile", "server_tokens", "ssl_session_*", "ssl_stapling*", "tcp_nodelay", "tcp_nopush",
];
/// Each may compile a pattern.
const MOST_DIRECTIVES: usize = 500;

/// The block of nginx's configuration that a snippet goes into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    Server,
    Location,
    /// The location that asks the authentication service.
    Auth,
}

#[derive(Clone, Debug, Default)]
pub struct Snippet {
    /// The fingerprint of its text.
    pub fingerprint: u64,
    pub steps: Vec<Step>,
    pub default_type: Option<HeaderValue>,
    pub access: Vec<(Permission, Sources)>,
    /// These edit the request before any authentication.
    pub input_headers: Vec<TemplateEdit>,
    /// These edit it for the backend only.
    pub proxy_headers: Vec<TemplateEdit>,
    /// The edits of the module headers-more, which come before those of `add_header` and `expires`.
    pub more_headers: Vec<ResponseEdit>,
    pub added_headers: Vec<ResponseEdit>,
    pub rewrite: ResponseRewrite,
    pub body_limit: Option<u64>,
    pub method: Option<Method>,
    pub tls_name: Option<String>,
    pub sends_tls_name: Option<bool>,
}

impl Snippet {
    /// An error names the directive, and quotes no header's value.
    pub fn parse(text: &str, block: Block, patterns: &mut Patterns) -> Result<Self, String> {
        let mut all = directives(sized(text)?)?;
        if all.len() > MOST_DIRECTIVES {
            return Err(format!("it has more than the limit of {MOST_DIRECTIVES} directives"));
        }
        // nginx evaluates a variable when it is used, so its definition may come later.
        all.sort_by_key(|directive| directive.name != "auth_request_set");
        let mut snippet = Self { fingerprint: fingerprint(text), ..Self::default() };
        let mut reader = Arguments { variables: Vec::new(), patterns };
        for Directive { name, arguments } in &all {
            let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
            match snippet.add(name, &arguments, block, &mut reader) {
                Ok(true) => {}
                Ok(false) if TUNING.iter().any(|known| fits(name, known)) => {}
                Ok(false) => return Err(format!("kindlb does not implement {} here", shown(name))),
                Err(cause) => return Err(format!("{} cannot be used: {cause}", shown(name))),
            }
        }
        Ok(snippet)
    }

    /// Returns false for a directive that is unknown in this block.
    fn add(
        &mut self,
        name: &str,
        given: &[&str],
        block: Block,
        reader: &mut Arguments<'_>,
    ) -> Result<bool, String> {
        let only = || if let [only] = given { Ok(*only) } else { Err(WRONG_ARGUMENTS) };
        match (name, block) {
            ("proxy_set_header" | "grpc_set_header", _) => {
                self.proxy_headers.extend(reader.header(given)?)
            }
            ("more_set_input_headers", _) => self.input_headers.extend(reader.header_lines(given)?),
            ("more_clear_input_headers", _) => self.input_headers.extend(reader.cleared(given)?),
            ("proxy_method", Block::Auth) => {
                self.method = Some(only()?.parse().map_err(|_| WRONG_ARGUMENTS)?)
            }
            (_, Block::Auth) => return Ok(false),

            ("more_set_headers", _) => {
                self.more_headers.extend(reader.filtered(given, Arguments::header_lines)?)
            }
            ("more_clear_headers", _) => {
                self.more_headers.extend(reader.filtered(given, Arguments::cleared)?)
            }
            ("add_header", _) => self.added_headers.extend(reader.added_header(given)?),
            ("expires", _) => self.added_headers.extend(expires(only()?)?),
            ("proxy_hide_header" | "grpc_hide_header", _) => {
                self.rewrite.hidden.extend(arguments::header_name(only()?, "")?)
            }
            ("proxy_redirect", _) => {
                self.rewrite.redirects.extend(replacement(given, reader.patterns)?)
            }
            ("proxy_cookie_path", _) => {
                self.rewrite.cookie_paths.extend(replacement(given, reader.patterns)?)
            }
            ("proxy_cookie_domain", _) => {
                self.rewrite.cookie_domains.extend(cookie_domain(given, reader.patterns)?)
            }
            ("auth_request_set", Block::Location) => reader.define(given)?,
            ("rewrite", _) => self.steps.push(reader.rewrite(given)?),
            ("return", _) => self.steps.push(reader.returned(given)?),
            ("default_type", _) => {
                self.default_type = Some(only()?.parse().map_err(|_| WRONG_ARGUMENTS)?)
            }
            ("allow", _) => self.access.push((Permission::Allow, clients(only()?)?)),
            ("deny", _) => self.access.push((Permission::Deny, clients(only()?)?)),
            ("client_max_body_size", _) => self.body_limit = Some(values::size(only()?)?),
            ("proxy_ssl_verify", _) if given == ["off"] => {}
            ("proxy_ssl_name", _) => self.tls_name = Some(values::host(only()?)?),
            ("proxy_ssl_server_name", _) => self.sends_tls_name = Some(values::switch(only()?)?),
            _ => return Ok(false),
        }
        Ok(true)
    }
}

fn clients(written: &str) -> Result<Sources, String> {
    if written == "all" { Ok(Sources::Anyone) } else { values::ranges(written) }
}

/// Only `Cache-Control` is set, which every client of HTTP/1.1 prefers to `Expires`.
fn expires(time: &str) -> Result<Vec<ResponseEdit>, String> {
    let control = match time {
        "off" => return Ok(Vec::new()),
        "max" => "max-age=315360000".to_owned(),
        _ if time == "epoch" || time.starts_with('-') => "no-cache".to_owned(),
        _ => format!("max-age={}", values::nginx_seconds(time.trim_start_matches('+'))?),
    };
    let edits = [
        TemplateEdit::Set(CACHE_CONTROL, Template(vec![Part::Text(control)])),
        TemplateEdit::clear(EXPIRES),
    ];
    Ok(edits.map(|edit| ResponseEdit::new(edit, Statuses::Successful)).into())
}
