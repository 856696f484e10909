//! Which requests of a host each guard applies to.
//!
//! Guards were written for ingress-nginx, and kindlb chooses a backend by Kubernetes' rules where
//! those differ. So a host with a guard gets a second index, with ingress-nginx's own locations,
//! and a request must also pass the guard of the location that nginx would choose.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::rules::{Compiler, label};
use super::shown;
use crate::http::{ACME_CHALLENGES, Entry, Match, PathIndex, PathMatch, Rule};
use crate::model::{PathType, Reason};

#[derive(Clone, Copy)]
struct Location<'a> {
    text: &'a str,
    kind: PathType,
    /// The position of the Ingress whose annotations it has.
    member: usize,
}

impl<'a> Compiler<'a, '_, '_> {
    /// `by_host` has the Ingresses of each host, with the oldest first.
    pub(super) fn add_guards(&mut self, by_host: &BTreeMap<&'a str, Vec<usize>>) {
        for (host, positions) in by_host {
            if positions.iter().any(|position| self.members[*position].behaviour.is_guarded()) {
                let index = self.index_of(host, self.locations(host, positions));
                self.host(host).guards = Some(Box::new(index));
                self.close_host(host, positions);
            }
        }
    }

    fn locations(&self, host: &str, positions: &[usize]) -> Vec<Location<'a>> {
        let mut all = Vec::new();
        for &member in positions {
            let paths = self.members[member].paths().filter(|(own, _)| *own == host);
            all.extend(paths.map(|(_, path)| Location {
                text: &path.path,
                kind: path.kind,
                member,
            }));
        }
        let mut seen = HashSet::new();
        all.retain(|location| seen.insert((location.text, location.kind == PathType::Exact)));
        // A named host has a `/` in any case, with the annotations of its oldest Ingress.
        if !host.is_empty() && !seen.contains(&("/", false)) {
            all.insert(0, Location { text: "/", kind: PathType::Prefix, member: positions[0] });
        }
        all
    }

    fn index_of(&mut self, host: &str, mut locations: Vec<Location<'a>>) -> PathIndex {
        let members = self.members;
        let wants_patterns = |location: &Location<'_>| {
            members[location.member].behaviour.reads_as_pattern(location.text)
        };
        let has_patterns = locations.iter().any(wants_patterns);
        let exact = locations.iter().filter(|location| location.kind == PathType::Exact);
        let exact: HashSet<&str> = exact.map(|location| location.text).collect();
        // Of two that nginx could not tell apart, the guarded one wins.
        locations.sort_by_key(|location| !members[location.member].behaviour.is_guarded());

        let mut index = PathIndex::default();
        for location @ Location { text, kind, member } in locations {
            let rule = Arc::new(self.guarded(member, label(host, text)));
            let mut spellings = Vec::new();
            if kind == PathType::Exact || text == "/" || wants_patterns(&location) {
                spellings.push((text.to_owned(), kind == PathType::Exact));
            } else {
                spellings.push((format!("{}/", text.strip_suffix('/').unwrap_or(text)), false));
                spellings.extend((!exact.contains(text)).then(|| (text.to_owned(), true)));
            }
            // nginx's own prefixes end anywhere, and people who leave the type open may count on that.
            if kind == PathType::ImplementationSpecific && rule.is_guarded() && !has_patterns {
                spellings.push((text.to_owned(), false));
            }
            for (spelling, is_exact) in spellings {
                let entry = match (has_patterns, is_exact) {
                    (false, true) => Some(entry(PathMatch::Exact(spelling), &rule)),
                    (false, false) => Some(entry(PathMatch::StartsWith(spelling), &rule)),
                    (true, _) => match self.pattern(&spelling, text) {
                        Ok(condition) => Some(Entry { condition, rule: rule.clone() }),
                        Err(cause) => self.closing_start(member, host, text, &cause),
                    },
                };
                entry.into_iter().for_each(|entry| index.add(Arc::new(entry)));
            }
        }
        index
    }

    /// What a guarded path was meant to match must not fall to an open rule. So if it cannot be
    /// read, this returns a rule that closes all that begins like it.
    pub(super) fn closing_start(
        &mut self,
        position: usize,
        host: &str,
        path: &str,
        cause: &str,
    ) -> Option<Entry> {
        if !self.members[position].behaviour.is_guarded() {
            return None;
        }
        let is_special = |it: char| !it.is_ascii_alphanumeric() && !"/-_".contains(it);
        let condition = self.pattern(path.split(is_special).next()?, path).ok()?;
        let rule = self.guarded(position, label(host, path));
        Some(Entry { condition, rule: Arc::new(Rule { fault: Some(cause.to_owned()), ..rule }) })
    }

    /// Some guards belong to nginx's `server`, and so to every Ingress of the host.
    fn close_host(&mut self, host: &str, positions: &[usize]) {
        let members = self.members;
        let closure = |position: &usize| {
            Some((*position, members[*position].behaviour.host_closure.as_ref()?))
        };
        let Some((closer, cause)) = positions.iter().find_map(closure) else { return };
        let fault = Some(format!("it closes its whole host: {cause}"));
        let rule = Rule { fault, ..self.guarded(closer, shown(host).to_owned()) };
        self.host(host).host_guard = Some(Arc::new(rule));

        for &position in positions.iter().filter(|position| **position != closer) {
            let mut paths = members[position].paths().filter(|(own, _)| *own == host);
            if paths.any(|(_, path)| !path.path.starts_with(ACME_CHALLENGES)) {
                self.plans[position].warn(Reason::IngressClosed.because(format!(
                    "the Ingress {} closes all of {}: {cause}",
                    members[closer].name,
                    shown(host)
                )));
            }
        }
    }
}

fn entry(path: PathMatch, rule: &Arc<Rule>) -> Entry {
    Entry { condition: Match::of_path(path), rule: rule.clone() }
}
