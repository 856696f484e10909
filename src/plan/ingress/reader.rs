//! Hands out one Ingress's annotations of ingress-nginx, and notes what is wrong with them.

use std::collections::BTreeMap;

use super::values;
use crate::model::text::{closest, join_first, shorten};
use crate::model::{
    GuardScope, Ingress, NGINX_PREFIX, Problem, Reason, foreign_guard, nginx_annotation,
};

/// These tune nginx or its ConfigMap's features, and change nothing that kindlb's clients or pods rely on.
const ACCEPTED: &[&str] = &[
    "affinity-mode",
    "auth-always-set-cookie",
    "auth-cache-duration",
    "auth-cache-key",
    "auth-keepalive",
    "auth-keepalive-requests",
    "auth-keepalive-share-vars",
    "auth-keepalive-timeout",
    "auth-tls-verify-depth",
    "client-body-buffer-size",
    "enable-access-log",
    "enable-global-auth",
    "preserve-trailing-slash",
    "proxy-buffer-size",
    "proxy-buffering",
    "proxy-buffers-number",
    "proxy-busy-buffers-size",
    "proxy-http-version",
    "proxy-max-temp-file-size",
    "proxy-ssl-verify-depth",
    "service-upstream",
    "session-cookie-change-on-failure",
];
/// ingress-nginx has these, so they are no misspellings of the annotations that they resemble.
const UNIMPLEMENTED: [&str; 3] = ["limit-rate", "proxy-ssl-ciphers", "upstream-hash-by-subset"];

/// An annotation for which an Ingress answers 500.
pub struct ClosingAnnotation {
    /// The annotation's whole key.
    pub key: String,
    pub cause: String,
    pub scope: GuardScope,
}

#[derive(Default)]
pub struct Reader<'a> {
    /// The annotations that have not been read yet, by their name without [`NGINX_PREFIX`].
    unread: BTreeMap<&'a str, &'a str>,
    /// Each name that has been asked for, to tell what a misspelt one means.
    known: Vec<&'static str>,
    /// The annotations that have any other prefix, by their whole key.
    others: Vec<(&'a str, &'a str)>,
    pub problems: Vec<Problem>,
    pub closing: Vec<ClosingAnnotation>,
    /// Some annotation has had an effect, or is one that only tunes nginx.
    pub has_heeded: bool,
}

fn may_guard(name: &str) -> bool {
    name.starts_with("auth-")
        || name.ends_with("-snippet")
        || name.ends_with("-source-range")
        || ["enable-modsecurity", "enable-owasp-core-rules", "proxy-ssl-verify"].contains(&name)
}

/// ingress-nginx applies some guards to a whole `server`.
fn scope_of(name: &str) -> GuardScope {
    if name.starts_with("auth-tls-") || name == "server-snippet" {
        GuardScope::Hosts
    } else {
        GuardScope::Paths
    }
}

impl<'a> Reader<'a> {
    /// `ignored` has whole keys.
    pub fn new(ingress: &'a Ingress, ignored: &[String]) -> Self {
        let mut reader = Self::default();
        let given = ingress.annotations.iter().map(|(key, value)| (key, value.trim()));
        for (key, value) in given.filter(|(_, value)| !value.is_empty()) {
            if ignored.contains(key) {
                // An Ingress does not lose ingress-nginx's defaults with its only annotation.
                reader.has_heeded |= key.starts_with(NGINX_PREFIX);
                let message = format!(
                    "{key}: it is ignored, because kindlb runs with `--ignore-annotation` for it"
                );
                reader.problems.push(Reason::UnsupportedAnnotation.because(message));
            } else if let Some(name) = key.strip_prefix(NGINX_PREFIX) {
                reader.unread.insert(name, value);
            } else {
                reader.others.push((key, value));
            }
        }
        reader
    }

    pub fn has(&self, name: &str) -> bool {
        self.unread.contains_key(name)
    }

    pub fn text(&mut self, name: &'static str) -> Option<&'a str> {
        self.read(name, Ok)
    }

    /// A value that cannot be read is ignored.
    pub fn read<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&'a str) -> Result<T, String>,
    ) -> Option<T> {
        self.known.push(name);
        let read = parse(self.unread.remove(name)?);
        self.has_heeded |= read.is_ok();
        read.map_err(|cause| self.warn(name, &cause)).ok()
    }

    /// A value that cannot be read closes the Ingress, because to ignore it could open what it guards.
    pub fn guard<T>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&'a str) -> Result<T, String>,
    ) -> Option<T> {
        parse(self.text(name)?).map_err(|cause| self.close(name, &cause)).ok()
    }

    pub fn is_on(&mut self, name: &'static str) -> bool {
        self.read(name, values::switch).unwrap_or(false)
    }

    pub fn warn(&mut self, name: &str, cause: &str) {
        let message = format!("{NGINX_PREFIX}{name}: {cause}; it is ignored");
        self.problems.push(Reason::InvalidAnnotation.because(message));
    }

    pub fn close(&mut self, name: &str, cause: &str) {
        self.has_heeded = true;
        let (key, cause) = (format!("{NGINX_PREFIX}{name}"), cause.to_owned());
        self.closing.push(ClosingAnnotation { key, cause, scope: scope_of(name) });
    }

    /// Deals with each annotation that nobody has asked for.
    pub fn finish(&mut self) {
        self.known.extend(ACCEPTED);
        for (name, value) in std::mem::take(&mut self.unread) {
            if ACCEPTED.contains(&name) {
                self.has_heeded = true;
                continue;
            }
            let meant =
                closest(name, &self.known).filter(|_| !UNIMPLEMENTED.contains(&name)).copied();
            self.note_unknown(&format!("{NGINX_PREFIX}{name}"), name, meant, value);
        }
        for (key, value) in std::mem::take(&mut self.others) {
            if let Some(scope) = foreign_guard(key, value) {
                let cause = "it is another controller's, and may guard access".to_owned();
                self.closing.push(ClosingAnnotation { key: key.to_owned(), cause, scope });
            } else if let Some(name) = nginx_annotation(key) {
                self.note_unknown(key, name, Some(name), value);
            }
        }
    }

    /// A misspelt guard closes the Ingress too.
    fn note_unknown(&mut self, key: &str, name: &str, meant: Option<&str>, value: &str) {
        let (is_guard, key) = (may_guard(name) || meant.is_some_and(may_guard), shorten(key, 120));
        let advice = meant
            .map(|meant| format!(" (did you mean {NGINX_PREFIX}{meant}?)"))
            .unwrap_or_default();
        if !is_guard {
            let message = format!("{key}: kindlb does not implement it{advice}; it is ignored");
            return self.problems.push(Reason::UnsupportedAnnotation.because(message));
        }
        self.has_heeded = true;
        if values::switch(value) != Ok(false) {
            let cause = format!("kindlb does not implement it{advice}, and it may guard access");
            self.closing.push(ClosingAnnotation {
                key,
                cause,
                scope: scope_of(meant.unwrap_or(name)),
            });
        }
    }

    /// Says why the Ingress is closed, or with `Hosts` why its hosts are.
    pub fn why_closed(&self, scope: GuardScope) -> Option<String> {
        let closing =
            self.closing.iter().filter(|own| scope == GuardScope::Paths || own.scope == scope);
        let causes = join_first(6, closing.map(|own| format!("{}: {}", own.key, own.cause)), "; ");
        (!causes.is_empty()).then_some(causes)
    }
}
