//! The proxy's own errors as a page, for browsers.

use std::net::IpAddr;

use html_escape::encode_quoted_attribute as escape;
use http::header::ACCEPT;
use http::uri::Authority;
use http::{HeaderMap, StatusCode};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{Directory, Part};
use crate::model::HostName;

/// The page needs nothing but its own style sheet.
pub const PAGE_POLICY: &str =
    "default-src 'none'; style-src 'unsafe-inline'; base-uri 'none'; form-action 'none'";
const STYLE: &str = include_str!("error_page.css");
/// The command is pasted into a shell, and anybody can send a link with any path.
const SPECIAL_TO_SHELLS: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_').remove(b'%');
const LONGEST_PATH: usize = 300;

/// Tells whether the client names HTML, and does not prefer plain text. `*/*` is what programs send.
pub fn wants_page(headers: &HeaderMap) -> bool {
    let quality_of = |wanted: &str| {
        let lists = headers.get_all(ACCEPT).iter().filter_map(|value| value.to_str().ok());
        lists.flat_map(|list| list.split(',')).find_map(|range| {
            let mut parts = range.split(';').map(str::trim);
            parts.next().filter(|media_type| media_type.eq_ignore_ascii_case(wanted))?;
            let quality =
                parts.find_map(|part| part.strip_prefix("q=").or(part.strip_prefix("Q=")));
            quality.map_or(Some(1.0), |quality| quality.parse::<f32>().ok())
        })
    };
    quality_of("text/html")
        .is_some_and(|html| html > 0.0 && html >= quality_of("text/plain").unwrap_or(0.0))
}

pub struct ErrorPage<'a> {
    pub status: StatusCode,
    pub cause: &'a str,
    /// This, `authority` and `path` are as the client sent them.
    pub scheme: &'static str,
    pub authority: Option<&'a Authority>,
    pub path: &'a str,
    pub directory: Directory,
}

impl ErrorPage<'_> {
    pub fn html(&self) -> String {
        let Self { status, cause, .. } = self;
        let (cause, command) = (escape(cause), self.command());
        let (suggestion, hosts, command) = (self.suggestion(), self.hosts(), escape(&command));
        format!(
            r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{status} - kindlb</title>
<style>
{STYLE}</style>
<h1>{status}</h1>
<p>{cause}</p>
{suggestion}{hosts}<h2>To find out more, run</h2>
<pre>{command}</pre>
<footer>This answer is from kindlb, the load balancer, and not from the app.</footer>
</html>
"#
        )
    }

    fn suggestion(&self) -> String {
        let Some(host) = &self.directory.suggestion else { return String::new() };
        let link = self.link(host, &self.safe_path().unwrap_or_else(|| "/".to_owned()));
        format!("<p>Did you mean <strong>{link}</strong>?</p>\n")
    }

    fn hosts(&self) -> String {
        let Directory { hosts, has_more, .. } = &self.directory;
        if hosts.is_empty() {
            return String::new();
        }
        let items: String =
            hosts.iter().map(|host| format!("<li>{}</li>\n", self.link(host, "/"))).collect();
        let more = match has_more {
            true => "<p>There are more, which <code>kindlb status</code> lists.</p>\n",
            false => "",
        };
        format!("<h2>Hosts on this port</h2>\n<ul>\n{items}</ul>\n{more}")
    }

    /// A wildcard stays text.
    fn link(&self, host: &str, path: &str) -> String {
        if host.parse::<HostName>().is_err() {
            return escape(host).into_owned();
        }
        format!(r#"<a href="{}">{}</a>"#, escape(&self.url(host, path)), escape(host))
    }

    /// The port is the one in the request, because a portmap or a host port may lie in between.
    fn url(&self, host: &str, path: &str) -> String {
        let port = self.authority.and_then(Authority::port_u16);
        let port = port.map(|port| Part::port_suffix(self.scheme, port)).unwrap_or_default();
        format!("{}://{host}{port}{path}", self.scheme)
    }

    fn safe_path(&self) -> Option<String> {
        (self.path.starts_with('/') && self.path.len() <= LONGEST_PATH)
            .then(|| utf8_percent_encode(self.path, SPECIAL_TO_SHELLS).to_string())
    }

    fn command(&self) -> String {
        let host = self.authority.map(|authority| authority.host().trim_end_matches('.'));
        let is_address = |host: &str| host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
        match host.zip(self.safe_path()) {
            Some((host, path)) if host.parse::<HostName>().is_ok() => {
                format!("kindlb doctor {}", self.url(host, &path))
            }
            // zsh would read the brackets of an IPv6 address as a pattern.
            Some((host, path)) if is_address(host) => {
                format!("kindlb doctor \"{}\"", self.url(host, &path))
            }
            _ => "kindlb doctor".to_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn html(status: u16, cause: &str, authority: &str, path: &str, directory: Directory) -> String {
        let (status, authority) = (status.try_into().unwrap(), authority.parse().unwrap());
        let authority = Some(&authority);
        let page = ErrorPage { status, cause, scheme: "https", authority, path, directory };
        page.html().replace(STYLE, "")
    }

    #[test]
    fn only_a_client_that_asks_for_html_gets_a_page() {
        for (accept, expected) in [
            ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", true),
            ("application/json, TEXT/HTML ; q=0.5", true),
            ("*/*", false),
            ("text/*", false),
            ("application/json", false),
            ("text/html;q=0", false),
            ("text/html;q=0.5, text/plain", false),
            ("text/htmlx", false),
        ] {
            let headers = HeaderMap::from_iter([(ACCEPT, accept.parse().unwrap())]);
            assert_eq!(wants_page(&headers), expected, "{accept}");
        }
        assert!(!wants_page(&HeaderMap::new()));
    }

    #[test]
    fn not_found() {
        let directory = Directory {
            hosts: ["*.preview.test", "blog.test", "shop.test"].map(String::from).into(),
            has_more: true,
            suggestion: Some("shop.test".into()),
        };
        let cause = "no rule of an Ingress in the cluster kind matches GET shpo.test/cart";
        insta::assert_snapshot!(html(404, cause, "shpo.test:8443", "/cart", directory));
    }

    #[test]
    fn unavailable() {
        let cause =
            "Ingress default/shop, rule shop.test/: the backend default/web:80: no pod is ready";
        insta::assert_snapshot!(html(503, cause, "[fc00::5]:443", "/", Directory::default()));
    }

    #[test]
    fn markup() {
        let hosts = vec!["<i>.test".to_owned(), "shop.test".to_owned()];
        let directory = Directory { hosts, has_more: false, suggestion: Some("shop.test".into()) };
        let (host, path) = ("a'&lt;$(id).test", "/\"><script>alert(1)</script>");
        insta::assert_snapshot!(html(404, &format!("GET {host}{path}"), host, path, directory));
    }

    #[test]
    fn a_path_adds_nothing_to_the_command() {
        let page = html(404, "", "shop.test", "/a;b$(c)`d`'e'&f|g", Directory::default());
        let command = "kindlb doctor https://shop.test/a%3Bb%24%28c%29%60d%60%27e%27%26f%7Cg";
        assert!(page.contains(&format!("<pre>{command}</pre>")), "{page}");
    }
}
