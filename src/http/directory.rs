//! The hosts of a port that a 404 page may show to a client, at a cost that does not grow with their number.

use std::net::IpAddr;

use itertools::Itertools;

use super::{Handling, PortTable, Routes, Security};
use crate::model::text::closest;

const MOST_SHOWN: usize = 30;
/// With more hosts than this, the page has an arbitrary selection.
const MOST_SCANNED: usize = 100;
/// The search for a near miss takes time in proportion to the name's length.
const LONGEST_CORRECTED: usize = 64;
const HOST_CHARACTERS: &str = "abcdefghijklmnopqrstuvwxyz0123456789-.";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Directory {
    /// Sorted. A wildcard begins with `*.`.
    pub hosts: Vec<String>,
    pub has_more: bool,
    /// The host that the requested one is probably a typo of.
    pub suggestion: Option<String>,
}

/// A port as one client may know it. A host whose guard keeps the client out does not exist for it.
pub struct Visitor<'a> {
    pub table: &'a PortTable,
    pub security: Security<'a>,
    pub address: IpAddr,
}

impl Visitor<'_> {
    pub fn directory(&self, requested: &str) -> Directory {
        let scanned = self.host_names().take(MOST_SCANNED);
        let mut hosts: Vec<String> = scanned.filter(|host| self.may_see(host)).sorted().collect();
        let suggestion = self.suggestion(requested, &hosts);
        let has_more = hosts.len() > MOST_SHOWN;
        hosts.truncate(MOST_SHOWN);
        Directory { hosts, has_more, suggestion }
    }

    /// A route without hostnames has its listener's, so both are candidates.
    fn host_names(&self) -> impl Iterator<Item = String> {
        let shared = self.table.shared_routes.iter().flat_map(|routes| routes.hosts.names());
        let listeners = &self.table.listeners;
        let own = listeners.values().take(MOST_SCANNED).filter_map(own_routes);
        let own = own.flat_map(|routes| routes.hosts.names().take(MOST_SCANNED));
        shared.chain(own).chain(listeners.names()).unique()
    }

    /// Returns the rules for a host, unless its listener wants a client certificate that was not checked.
    fn routes_for(&self, host: &str) -> Option<&Routes> {
        let listener = self.table.listener(host)?;
        match (listener, self.security) {
            (Handling::Http(routes), Security::Plain) => Some(routes),
            (Handling::Https(tls, own), Security::Tls { client_check, .. })
                if tls.client_authorities.is_none() || tls.client_check == client_check =>
            {
                own.as_deref().or(self.table.shared_routes.as_deref())
            }
            _ => None,
        }
    }

    fn may_see(&self, host: &str) -> bool {
        let routes = self.routes_for(host).and_then(|routes| routes.hosts.matching(host).next());
        routes.is_some_and(|routes| routes.is_open_to(self.address))
    }

    fn suggestion(&self, requested: &str, scanned: &[String]) -> Option<String> {
        let exists = |host: &str| self.table.names_host(host) && self.may_see(host);
        if requested.len() > LONGEST_CORRECTED || !requested.is_ascii() || exists(requested) {
            return None;
        }
        // The look-ups find a single typo among any number of hosts, and the comparison finds worse ones.
        find_one_edit_away(requested, exists).or_else(|| {
            let similar = scanned.iter().filter(|host| host.len().abs_diff(requested.len()) <= 3);
            closest(requested, similar.filter(|host| !host.starts_with('*'))).cloned()
        })
    }
}

fn own_routes(listener: &Handling) -> Option<&Routes> {
    match listener {
        Handling::Http(routes) | Handling::Https(_, Some(routes)) => Some(routes),
        _ => None,
    }
}

/// Tries each way to swap, drop, add or replace one character of `typed`, which must be ASCII.
fn find_one_edit_away(typed: &str, exists: impl Fn(&str) -> bool) -> Option<String> {
    let mut edited = String::new();
    let mut try_parts = |parts: &[&str]| {
        edited.clear();
        edited.extend(parts.iter().copied());
        exists(&edited).then(|| edited.clone())
    };
    let splits = || (0..=typed.len()).map(|at| typed.split_at(at));
    // Slips come first, because among numbered hosts nearly any replacement finds one.
    let slip = splits().find_map(|(start, rest)| {
        let (first, after) = rest.split_at_checked(1)?;
        let swapped = after.split_at_checked(1);
        let swapped = swapped.and_then(|(second, end)| try_parts(&[start, second, first, end]));
        swapped.or_else(|| try_parts(&[start, after]))
    });
    slip.or_else(|| {
        splits().cartesian_product(0..HOST_CHARACTERS.len()).find_map(|((start, rest), index)| {
            let new = &HOST_CHARACTERS[index..=index];
            try_parts(&[start, new, rest]).or_else(|| try_parts(&[start, new, rest.get(1..)?]))
        })
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::http::{Entry, HostMap, HostRoutes, Hostname, Match, PathMatch, ServerTls, Syntax};
    use crate::model::{Authorities, Owner, ProxiedPort};

    fn routes(hosts: &[&str]) -> Arc<Routes> {
        let mut map = HostMap::default();
        for host in hosts {
            let condition = Match::of_path(PathMatch::Prefix(String::new()));
            let entry = Arc::new(Entry { condition, rule: Arc::default() });
            map.get_or_insert(&Hostname::new(Some(host)), HostRoutes::default).paths.add(entry);
        }
        let description = String::new();
        Arc::new(Routes { description, syntax: Syntax::Rfc3986, hosts: map, fallback: None })
    }

    fn directory(listeners: Vec<(&str, Handling)>, security: Security, host: &str) -> Directory {
        let mut table = PortTable {
            port: ProxiedPort { owner: Owner::default(), number: 80 },
            is_tls: false,
            listeners: HostMap::default(),
            route_names: Default::default(),
            shared_routes: None,
            awaits_secrets: false,
        };
        for (hostname, handling) in listeners {
            table.listeners.set(&Hostname::new(Some(hostname)), Some(handling));
        }
        Visitor { table: &table, security, address: [127, 0, 0, 1].into() }.directory(host)
    }

    #[test]
    fn a_host_is_listed_as_far_as_its_listener_narrows_it() {
        let listeners = vec![
            ("docs.test", Handling::Http(routes(&[""]))),
            ("*.shop.test", Handling::Http(routes(&["*.test", "eu.shop.test"]))),
            ("idle.test", Handling::Http(routes(&[]))),
            ("broken.test", Handling::Broken(String::new())),
        ];
        let found = directory(listeners, Security::Plain, "dcos.tset");
        assert_eq!(found.hosts, ["*.shop.test", "docs.test", "eu.shop.test"]);
        assert_eq!((found.has_more, found.suggestion.as_deref()), (false, Some("docs.test")));
    }

    #[test]
    fn a_host_behind_a_client_certificate_shows_only_to_a_client_that_has_passed_that_check() {
        let seen_with = |client_check| {
            let client_authorities = Some(Authorities([].into()));
            let guarded = ServerTls { client_authorities, client_check: 7, ..ServerTls::default() };
            let listeners = vec![
                ("open.test", Handling::Https(ServerTls::default(), Some(routes(&[""])))),
                ("vault.test", Handling::Https(guarded, Some(routes(&[""])))),
            ];
            directory(listeners, Security::Tls { server_name: "", client_check }, "valt.test")
        };
        let outsider = Directory { hosts: vec!["open.test".into()], ..Directory::default() };
        assert_eq!(seen_with(0), outsider);
        assert_eq!(seen_with(7).suggestion.as_deref(), Some("vault.test"));
    }

    #[test]
    fn among_thousands_of_hosts_few_are_listed_and_each_kind_of_typo_is_still_found() {
        let names: Vec<String> = (0..5000).map(|number| format!("app-{number}.test")).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).chain(["shop.test"]).collect();
        let handling = Handling::Http(routes(&names));
        let ask = |host| directory(vec![("", handling.clone())], Security::Plain, host);
        for typo in ["shpo.test", "shoop.test", "sop.test", "shop.tesy", "shop.tes"] {
            let found = ask(typo);
            assert_eq!(found.suggestion.as_deref(), Some("shop.test"), "{typo}");
            assert_eq!((found.hosts.len(), found.has_more), (MOST_SHOWN, true));
        }
        assert_eq!(ask("app-17.test").suggestion, None);
    }
}
