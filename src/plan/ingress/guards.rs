//! Which requests of a host each guard applies to.
//!
//! Guards were written for ingress-nginx, and kindlb chooses a backend by Kubernetes' rules where
//! those differ. So a host with a guard gets a second index, with ingress-nginx's own locations,
//! and a request must also pass the guard of the location that nginx would choose.

use std::collections::HashSet;
use std::sync::Arc;

use super::member::Member;
use super::rules::{Compiler, entry, label};
use crate::http::{Entry, Match, PathIndex, PathMatch, Rule};
use crate::model::PathType;

#[derive(Clone, Copy)]
struct Location<'a> {
    text: &'a str,
    kind: PathType,
    /// The Ingress whose annotations it has.
    member: &'a Member,
}

impl Location<'_> {
    fn may_be_read_loosely(&self) -> bool {
        self.kind == PathType::ImplementationSpecific && self.member.behaviour.is_guarded()
    }

    fn is_pattern(&self) -> bool {
        !self.member.catches_all() && self.member.behaviour.reads_as_pattern(self.text)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Reading {
    IngressNginx,
    /// A guarded `/admin` whose type is left open also covers `/admin.php`. nginx's own prefixes end
    /// anywhere, and so do those of other controllers, which its author may have counted on.
    Loose,
}

impl<'c> Compiler<'_, 'c> {
    pub(super) fn add_guards(&mut self) {
        let catch_all = self.members.iter().find(|any| self.host.is_empty() && any.catches_all());
        let mut all = self.with_rules.iter().chain(catch_all);
        if self.with_rules.is_empty() || !all.any(|member| member.behaviour.is_guarded()) {
            return;
        }
        let locations = self.locations(catch_all.copied());
        let mut readings = vec![self.index_of(&locations, Reading::IngressNginx)];
        if locations.iter().any(Location::may_be_read_loosely) {
            readings.push(self.index_of(&locations, Reading::Loose));
        }
        self.routes().guards = readings;
    }

    /// `catch_all` is the Ingress without rules whose default backend is the `/` of any host.
    fn locations(&self, catch_all: Option<&'c Member>) -> Vec<Location<'c>> {
        let root = |member| Location { text: "/", kind: PathType::Prefix, member };
        let mut all = Vec::from_iter(catch_all.map(root));
        for member in self.with_rules {
            let paths = member.paths_on(self.host);
            all.extend(paths.map(|path| Location { text: &path.path, kind: path.kind, member }));
        }
        let mut seen = HashSet::new();
        all.retain(|location| seen.insert((location.text, location.kind == PathType::Exact)));
        // A named host has a `/` in any case, with the annotations of its oldest Ingress.
        if !self.host.is_empty() && !seen.contains(&("/", false)) {
            all.insert(0, root(self.with_rules[0]));
        }
        // Of two locations that nginx could not tell apart, the guarded one wins.
        all.sort_by_key(|location| !location.member.behaviour.is_guarded());
        all
    }

    fn index_of(&mut self, locations: &[Location<'_>], reading: Reading) -> PathIndex {
        let has_patterns = locations.iter().any(Location::is_pattern);
        let exact = locations.iter().filter(|location| location.kind == PathType::Exact);
        let exact: HashSet<&str> = exact.map(|location| location.text).collect();

        let mut index = PathIndex::default();
        for location @ &Location { text, kind, member } in locations {
            let mut rule = self.guarded(member, label(self.host, text));
            if rule.fault.is_none() {
                rule.policies.extend(self.further_guards(member, text));
            }
            let rule = Arc::new(rule);
            let mut spellings = Vec::new();
            if kind == PathType::Exact || text == "/" || location.is_pattern() {
                spellings.push((text.to_owned(), kind == PathType::Exact));
            } else {
                spellings.push((format!("{}/", text.strip_suffix('/').unwrap_or(text)), false));
                spellings.extend((!exact.contains(text)).then(|| (text.to_owned(), true)));
            }
            if reading == Reading::Loose && location.may_be_read_loosely() {
                spellings.push((text.to_owned(), false));
            }
            for (spelling, is_exact) in spellings {
                let condition = match (has_patterns, is_exact) {
                    (false, true) => Ok(Match::of_path(PathMatch::Exact(spelling))),
                    (false, false) => Ok(Match::of_path(PathMatch::StartsWith(spelling))),
                    (true, _) => self.pattern(&spelling, text),
                };
                let entry = match condition {
                    Ok(condition) => Some(entry(condition, rule.clone())),
                    Err(cause) => self.closed_prefix(member, text, cause),
                };
                entry.into_iter().for_each(|entry| index.add(entry));
            }
        }
        index
    }

    /// A guarded path that cannot be parsed fails closed: this returns a rule that answers 500 for
    /// the path's literal prefix, so that its requests cannot fall to an unguarded rule.
    pub fn closed_prefix(
        &mut self,
        member: &Member,
        path: &str,
        why: String,
    ) -> Option<Arc<Entry>> {
        if !member.behaviour.is_guarded() {
            return None;
        }
        let is_special =
            |character: char| !character.is_ascii_alphanumeric() && !"/-_".contains(character);
        let condition = self.pattern(path.split(is_special).next()?, path).ok()?;
        let rule = self.guarded(member, label(self.host, path));
        Some(entry(condition, Rule { fault: Some(why), ..rule }))
    }
}
