//! Edits a backend's redirects and cookies, as nginx's `proxy_redirect` and `proxy_cookie_*` do.

use http::header::{Entry, LOCATION, REFRESH, SET_COOKIE};
use http::{HeaderMap, HeaderName};
use itertools::Itertools;

use super::Policy;
use crate::http::template::{Scope, absolute};
use crate::http::{Pattern, RequestContext, Template};

/// Of each list, the first that applies is used.
#[derive(Clone, Debug, Default)]
pub struct ResponseRewrite {
    pub redirects: Vec<Replacement>,
    pub cookie_domains: Vec<Replacement>,
    pub cookie_paths: Vec<Replacement>,
    /// These headers are not passed on.
    pub hidden: Vec<HeaderName>,
}

#[derive(Clone, Debug)]
pub struct Replacement {
    pub from: Needle,
    pub to: Template,
}

#[derive(Clone, Debug)]
pub enum Needle {
    /// Only this start is replaced.
    Prefix(Template),
    /// A whole domain, whatever its case, with or without a dot in front.
    Domain(Template),
    /// All of a value that matches is replaced.
    Pattern(Pattern),
}

impl Replacement {
    fn apply(&self, value: &str, request: &RequestContext<'_>) -> Option<String> {
        match &self.from {
            Needle::Prefix(start) => {
                value.strip_prefix(&start.fill(request)).map(|rest| self.to.fill(request) + rest)
            }
            Needle::Domain(domain) => {
                let (dot, bare) = value.split_at(usize::from(value.starts_with('.')));
                let is_it = bare.eq_ignore_ascii_case(domain.fill(request).trim_start_matches('.'));
                is_it.then(|| format!("{dot}{}", self.to.fill(request).trim_start_matches('.')))
            }
            Needle::Pattern(pattern) => {
                let captures = pattern.captures(value.as_bytes()).ok()??;
                let scope =
                    Scope { captures: Some(&captures), is_escaped: true, ..Scope::default() };
                Some(self.to.fill_in(scope, request))
            }
        }
    }
}

fn replace(list: &[Replacement], value: &str, request: &RequestContext<'_>) -> Option<String> {
    list.iter().find_map(|replacement| replacement.apply(value, request))
}

fn edit_each(headers: &mut HeaderMap, name: HeaderName, edit: impl Fn(&str) -> Option<String>) {
    let Entry::Occupied(mut lines) = headers.entry(name) else { return };
    for line in lines.iter_mut() {
        if let Some(edited) = line.to_str().ok().and_then(&edit).and_then(|text| text.parse().ok())
        {
            *line = edited;
        }
    }
}

impl ResponseRewrite {
    pub fn is_empty(&self) -> bool {
        let lists = [&self.redirects, &self.cookie_domains, &self.cookie_paths];
        lists.iter().all(|list| list.is_empty()) && self.hidden.is_empty()
    }

    fn edit_cookie(&self, line: &str, request: &RequestContext<'_>) -> Option<String> {
        let edit = |attribute: &str| {
            let (name, value) = attribute.split_once('=')?;
            let list = match name.trim().to_ascii_lowercase().as_str() {
                "domain" => &self.cookie_domains,
                "path" => &self.cookie_paths,
                _ => return None,
            };
            Some(format!("{name}={}", replace(list, value.trim(), request)?))
        };
        let (cookie, attributes) = line.split_once(';')?;
        let mut edited =
            attributes.split(';').map(|old| edit(old).unwrap_or_else(|| old.to_owned()));
        Some(format!("{cookie};{}", edited.join(";")))
    }
}

impl Policy for ResponseRewrite {
    fn on_backend_response(&self, request: &RequestContext<'_>, headers: &mut HeaderMap) {
        for name in &self.hidden {
            headers.remove(name);
        }
        edit_each(headers, LOCATION, |url| {
            Some(absolute(replace(&self.redirects, url, request)?, request))
        });
        edit_each(headers, REFRESH, |line| {
            let (start, url) =
                line.split_at(line.to_ascii_lowercase().find("url=")? + "url=".len());
            Some(format!("{start}{}", replace(&self.redirects, url, request)?))
        });
        edit_each(headers, SET_COOKIE, |line| self.edit_cookie(line, request));
    }
}
