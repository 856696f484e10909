//! Which requests of a host each guard applies to.
//!
//! Guards were written for ingress-nginx, and kindlb chooses a backend by Kubernetes' rules where
//! those differ. So a host with a guard gets a second index, with ingress-nginx's own locations,
//! and a request must also pass the guard of the location that nginx would choose.

use std::collections::HashSet;
use std::sync::Arc;

use super::member::{Member, shown};
use super::rules::{Compiler, label};
use crate::http::{ACME_CHALLENGES, Entry, Match, PathIndex, PathMatch, Rule};
use crate::model::{PathType, Reason};

#[derive(Clone, Copy)]
struct Location<'a> {
    text: &'a str,
    kind: PathType,
    /// The position of the Ingress whose annotations it has.
    member: usize,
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
        let members = self.members;
        let catches_all = |Member { object, behaviour, .. }: &&Member| {
            object.rules.is_empty()
                && object.default_backend.is_some()
                && behaviour.canary.is_none()
        };
        let catch_all = members.iter().position(catches_all).filter(|_| self.host.is_empty());
        let mut all = self.with_rules.iter().chain(&catch_all);
        if self.with_rules.is_empty()
            || !all.any(|position| members[*position].behaviour.is_guarded())
        {
            return;
        }
        let locations = self.locations(catch_all);
        let mut readings = vec![self.index_of(locations.clone(), Reading::IngressNginx)];
        if locations.iter().any(|location| self.may_be_read_loosely(location)) {
            readings.push(self.index_of(locations, Reading::Loose));
        }
        self.routes().guards = readings;
        self.close_host();
    }

    /// `catch_all` is the Ingress without rules whose default backend is the `/` of any host.
    fn locations(&self, catch_all: Option<usize>) -> Vec<Location<'c>> {
        let (host, positions) = (self.host, &self.with_rules);
        let root = |member| Location { text: "/", kind: PathType::Prefix, member };
        let mut all = Vec::from_iter(catch_all.map(root));
        for &member in positions {
            let paths = self.members[member].paths_on(host);
            all.extend(paths.map(|path| Location { text: &path.path, kind: path.kind, member }));
        }
        let mut seen = HashSet::new();
        all.retain(|location| seen.insert((location.text, location.kind == PathType::Exact)));
        // A named host has a `/` in any case, with the annotations of its oldest Ingress.
        if !host.is_empty() && !seen.contains(&("/", false)) {
            all.insert(0, root(positions[0]));
        }
        all
    }

    fn may_be_read_loosely(&self, location: &Location<'_>) -> bool {
        location.kind == PathType::ImplementationSpecific
            && self.members[location.member].behaviour.is_guarded()
    }

    fn index_of(&mut self, mut locations: Vec<Location<'c>>, reading: Reading) -> PathIndex {
        let members = self.members;
        let wants_patterns = |location: &Location<'_>| {
            let member = &members[location.member];
            !member.object.rules.is_empty() && member.behaviour.reads_as_pattern(location.text)
        };
        let has_patterns = locations.iter().any(wants_patterns);
        let exact = locations.iter().filter(|location| location.kind == PathType::Exact);
        let exact: HashSet<&str> = exact.map(|location| location.text).collect();
        // Of two locations that nginx could not tell apart, the guarded one wins.
        locations.sort_by_key(|location| !members[location.member].behaviour.is_guarded());

        let mut index = PathIndex::default();
        for location @ Location { text, kind, member } in locations {
            let rule = Arc::new(self.guarded(member, label(self.host, text)));
            let mut spellings = Vec::new();
            if kind == PathType::Exact || text == "/" || wants_patterns(&location) {
                spellings.push((text.to_owned(), kind == PathType::Exact));
            } else {
                spellings.push((format!("{}/", text.strip_suffix('/').unwrap_or(text)), false));
                spellings.extend((!exact.contains(text)).then(|| (text.to_owned(), true)));
            }
            if reading == Reading::Loose && self.may_be_read_loosely(&location) {
                spellings.push((text.to_owned(), false));
            }
            for (spelling, is_exact) in spellings {
                let entry = match (has_patterns, is_exact) {
                    (false, true) => Some(entry(PathMatch::Exact(spelling), &rule)),
                    (false, false) => Some(entry(PathMatch::StartsWith(spelling), &rule)),
                    (true, _) => match self.pattern(&spelling, text) {
                        Ok(condition) => Some(Entry { condition, rule: rule.clone() }),
                        Err(cause) => self.closed_prefix(member, text, &cause),
                    },
                };
                entry.into_iter().for_each(|entry| index.add(Arc::new(entry)));
            }
        }
        index
    }

    /// A guarded path that cannot be parsed fails closed: this returns a rule that answers 500 for
    /// the path's literal prefix, so that its requests cannot fall to an unguarded rule.
    pub(super) fn closed_prefix(
        &mut self,
        position: usize,
        path: &str,
        cause: &str,
    ) -> Option<Entry> {
        if !self.members[position].behaviour.is_guarded() {
            return None;
        }
        let is_special =
            |character: char| !character.is_ascii_alphanumeric() && !"/-_".contains(character);
        let condition = self.pattern(path.split(is_special).next()?, path).ok()?;
        let rule = self.guarded(position, label(self.host, path));
        Some(Entry { condition, rule: Arc::new(Rule { fault: Some(cause.to_owned()), ..rule }) })
    }

    /// Some guards belong to nginx's `server`, and so to every Ingress of the host.
    fn close_host(&mut self) {
        let (members, host, positions) = (self.members, self.host, self.with_rules.clone());
        let closing_member = |position: &usize| {
            Some((*position, members[*position].behaviour.why_host_closed.as_ref()?))
        };
        let Some((closer, cause)) = positions.iter().find_map(closing_member) else { return };
        let fault = Some(format!("it closes its whole host: {cause}"));
        let rule = Rule { fault, ..self.guarded(closer, shown(host).to_owned()) };
        self.routes().host_guard = Some(Arc::new(rule));

        for &position in positions.iter().filter(|position| **position != closer) {
            let mut paths = members[position].paths_on(host);
            if paths.any(|path| !path.path.starts_with(ACME_CHALLENGES)) {
                self.shares[position].warn(Reason::IngressClosed.because(format!(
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
