//! Reads the arguments of nginx's directives.

use http::header::{CONNECTION, HOST, UPGRADE};
use http::{HeaderName, HeaderValue, StatusCode};

use crate::http::policy::{
    AfterRewrite, Needle, Replacement, ResponseEdit, Statuses, Step, TemplateEdit,
};
use crate::http::{Part, PatternSyntax, Template, is_control_header};
use crate::plan::ingress::values;
use crate::plan::proxied::Patterns;

pub const WRONG_ARGUMENTS: &str = "its arguments are not as nginx expects them";

pub struct Arguments<'a> {
    /// The variables that `auth_request_set` has defined.
    pub variables: Vec<(String, Template)>,
    pub patterns: &'a mut Patterns,
}

type Edits = Result<Vec<TemplateEdit>, String>;

/// Returns `None` for a header that the proxy deals with by itself, as those for WebSocket.
pub fn header_name(written: &str, value: &str) -> Result<Option<HeaderName>, String> {
    let name: HeaderName =
        written.trim().parse().map_err(|_| "it has no valid name of a header")?;
    if !is_control_header(&name) || name == HOST {
        Ok(Some(name))
    } else if value.is_empty() || matches!(name, CONNECTION | UPGRADE) || name == "keep-alive" {
        Ok(None)
    } else {
        Err(format!("the header {name} steers the connection"))
    }
}

impl Arguments<'_> {
    fn name_and_value(
        &self,
        name: &str,
        value: &str,
    ) -> Result<Option<(HeaderName, Template)>, String> {
        let (value, Some(name)) = (value.trim(), header_name(name, value.trim())?) else {
            return Ok(None);
        };
        // Policies such as a CSP are often written over several lines.
        let value = value.replace(['\r', '\n'], " ");
        HeaderValue::from_str(&value)
            .map_err(|_| format!("the value for {name} has a control character"))?;
        Ok(Some((name, Template::parse(&value, &self.variables)?)))
    }

    /// `NAME VALUE`
    pub fn header(&self, given: &[&str]) -> Result<Option<TemplateEdit>, String> {
        let [name, value] = given else { return Err(WRONG_ARGUMENTS.into()) };
        Ok(self.name_and_value(name, value)?.map(|(name, value)| TemplateEdit::Set(name, value)))
    }

    /// `NAME VALUE [always]`
    pub fn added_header(&self, given: &[&str]) -> Result<Option<ResponseEdit>, String> {
        let (name, value, statuses) = match given {
            [name, value] => (name, value, Statuses::Successful),
            [name, value, "always"] => (name, value, Statuses::All),
            _ => return Err(WRONG_ARGUMENTS.into()),
        };
        let header = self.name_and_value(name, value)?;
        Ok(header.map(|(name, value)| ResponseEdit::new(TemplateEdit::Add(name, value), statuses)))
    }

    /// `'NAME: VALUE'...`
    pub fn header_lines(&self, given: &[&str]) -> Edits {
        let edit = |line: &&str| {
            let (name, value) = line.split_once(':').unwrap_or((line, ""));
            self.header(&[without_option(name)?, value])
        };
        given.iter().filter_map(|line| edit(line).transpose()).collect()
    }

    /// `NAME...`, where a name may end in `*`.
    pub fn cleared(&self, given: &[&str]) -> Edits {
        let edit = |written: &&str| {
            let name = without_option(written)?.trim().trim_end_matches(':');
            match name.strip_suffix('*') {
                Some(start) => Ok(Some(TemplateEdit::ClearPrefix(start.to_ascii_lowercase()))),
                None => self.header(&[name, ""]),
            }
        };
        given.iter().filter_map(|name| edit(name).transpose()).collect()
    }

    /// `[-s STATUSES] [-t TYPES]` among what `read` reads.
    pub fn filtered(
        &self,
        mut given: &[&str],
        read: fn(&Self, &[&str]) -> Edits,
    ) -> Result<Vec<ResponseEdit>, String> {
        let (mut listed, mut types, mut others) = (Vec::new(), Vec::new(), Vec::new());
        while let [first, rest @ ..] = given {
            given = rest;
            match (*first, rest) {
                ("-s", [list, ..]) => listed.extend(values::list(list, values::status)?),
                ("-t", [list, ..]) => types.extend(list.split_whitespace().map(str::to_owned)),
                _ => {
                    others.push(*first);
                    continue;
                }
            }
            given = &rest[1..];
        }
        let statuses = if listed.is_empty() { Statuses::All } else { Statuses::Only(listed) };
        let filter = |edit| ResponseEdit { edit, statuses: statuses.clone(), types: types.clone() };
        Ok(read(self, &others)?.into_iter().map(filter).collect())
    }

    /// `$NAME VALUE`, where the value's `$upstream_http_*` are the authentication service's headers.
    pub fn define(&mut self, given: &[&str]) -> Result<(), String> {
        let [name, value] = given else { return Err(WRONG_ARGUMENTS.into()) };
        let of_service = |part| {
            if let Part::ResponseHeader(name) = part { Part::AuthHeader(name) } else { part }
        };
        let value = Template(Template::parse(value, &[])?.0.into_iter().map(of_service).collect());
        self.variables.push((name.strip_prefix('$').ok_or(WRONG_ARGUMENTS)?.to_owned(), value));
        Ok(())
    }

    /// `PATTERN REPLACEMENT [last|break|redirect|permanent]`
    pub fn rewrite(&mut self, given: &[&str]) -> Result<Step, String> {
        let [pattern, to, flag @ ..] = given else { return Err(WRONG_ARGUMENTS.into()) };
        let to = Template::parse_url(to)?;
        let then = match flag {
            ["permanent"] => AfterRewrite::Redirect(StatusCode::MOVED_PERMANENTLY),
            ["redirect"] => AfterRewrite::Redirect(StatusCode::FOUND),
            [] | ["last" | "break"] if to.has_scheme() => AfterRewrite::Redirect(StatusCode::FOUND),
            ["last"] => AfterRewrite::Last,
            ["break"] => AfterRewrite::Break,
            [] => AfterRewrite::Continue,
            _ => return Err(WRONG_ARGUMENTS.into()),
        };
        Ok(Step::Rewrite {
            pattern: self.patterns.get(PatternSyntax::Pcre, "", pattern, "")?,
            to,
            then,
        })
    }

    /// `STATUS [TEXT]`, `STATUS URL` or `URL`
    pub fn returned(&self, given: &[&str]) -> Result<Step, String> {
        match given {
            [url] if url.contains("://") => {
                Ok(Step::Redirect(StatusCode::FOUND, values::location(url)?))
            }
            [status @ ("301" | "302" | "303" | "307" | "308"), url] => {
                Ok(Step::Redirect(values::status(status)?, Template::parse_url(url)?))
            }
            // With this status nginx closes the connection.
            ["444"] => Ok(Step::Respond(StatusCode::FORBIDDEN, None)),
            [status] => Ok(Step::Respond(values::status(status)?, None)),
            [status, text] => {
                Ok(Step::Respond(values::status(status)?, Some(Template::parse(text, &[])?)))
            }
            _ => Err(WRONG_ARGUMENTS.into()),
        }
    }
}

fn without_option(word: &str) -> Result<&str, String> {
    if word.starts_with('-') {
        Err("kindlb does not implement one of its options".to_owned())
    } else {
        Ok(word)
    }
}

/// `FROM TO`, or a word that replaces nothing. `FROM` is a pattern if it begins with `~`.
pub fn replacement(
    given: &[impl AsRef<str>],
    patterns: &mut Patterns,
) -> Result<Option<Replacement>, String> {
    let (from, to) = match Vec::from_iter(given.iter().map(AsRef::as_ref))[..] {
        // The default would replace the name of ingress-nginx's own upstream, which no backend knows.
        ["off" | "default"] => return Ok(None),
        [from, to] => (from, Template::parse(to, &[])?),
        _ => return Err(WRONG_ARGUMENTS.into()),
    };
    let from = match (from.strip_prefix("~*"), from.strip_prefix('~')) {
        (Some(text), _) => Needle::Pattern(patterns.get(PatternSyntax::Pcre, "(?i)", text, "")?),
        (None, Some(text)) => Needle::Pattern(patterns.get(PatternSyntax::Pcre, "", text, "")?),
        (None, None) => Needle::Prefix(Template::parse(from, &[])?),
    };
    Ok(Some(Replacement { from, to }))
}

/// As [`replacement`], for a whole domain in any case.
pub fn cookie_domain(
    given: &[impl AsRef<str>],
    patterns: &mut Patterns,
) -> Result<Option<Replacement>, String> {
    let Some(Replacement { from, to }) = replacement(given, patterns)? else { return Ok(None) };
    let from = match from {
        Needle::Prefix(domain) | Needle::Domain(domain) => Needle::Domain(domain),
        Needle::Pattern(pattern) => {
            Needle::Pattern(patterns.get(PatternSyntax::Pcre, "(?i)", pattern.text(), "")?)
        }
    };
    Ok(Some(Replacement { from, to }))
}
