//! What a host resolves to on this machine, and how to make it lead to kindlb. `url` asks here too.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use itertools::Itertools;
use tokio::net::lookup_host;

use crate::model::text::join;
use crate::model::{Family, System, is_localhost};
use crate::plan::names::NameSettings;
use crate::plan::service::annotations::HOST_PORTS;
use crate::task::within;

/// Returns the addresses that a browser or curl would use, or none if the name does not resolve.
pub async fn resolve(host: &str, limit: Duration) -> Vec<IpAddr> {
    if is_localhost(host.trim_end_matches('.')) {
        return vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    }
    let found = within(limit, lookup_host((host, 0))).await;
    found.into_iter().flatten().map(|socket| socket.ip()).unique().collect()
}

/// Returns where to connect to a host port, which may listen on every address of this machine.
pub fn on_loopback_if_unspecified(socket: SocketAddr) -> SocketAddr {
    let loopback = SocketAddr::new(Family::of(socket.ip()).loopback(), socket.port());
    if socket.ip().is_unspecified() { loopback } else { socket }
}

/// A host that does not resolve to the balancer that serves it.
pub struct StrayHost<'a> {
    pub host: &'a str,
    /// The balancer's port.
    pub port: u16,
    /// Only a wildcard is known to cover the host.
    pub is_for_wildcard: bool,
    /// kindlb has put it into the hosts file.
    pub is_written: bool,
}

impl StrayHost<'_> {
    /// `names` are the daemon's, and `None` without `--names`.
    pub fn remedy(&self, names: Option<&NameSettings>) -> String {
        let Self { host, port, is_written, .. } = *self;
        if is_localhost(host) {
            let outside = if port < 1024 { port + 8000 } else { port };
            format!(
                "open a port of localhost with the annotation `{HOST_PORTS}: \"{port}:{outside}\"`"
            )
        } else if let Some(flags) = self.missing_flags(names) {
            format!(
                "name the host with {}",
                System::THIS.privileged(&format!("kindlb restart {flags}"))
            )
        } else if is_written {
            "look for an earlier line with this name in the hosts file, or flush the resolver's cache".to_owned()
        } else {
            "`kindlb status` shows any conflict, and any wildcard that this machine does not resolve".to_owned()
        }
    }

    /// Returns the flags with which a restart would give the host a name, unless it needs none.
    fn missing_flags(&self, names: Option<&NameSettings>) -> Option<String> {
        let settings = names.cloned().unwrap_or_default();
        let mut flags = Vec::new();
        if self.is_for_wildcard && !settings.dns {
            flags.push("--dns".to_owned());
        } else if names.is_none() {
            flags.push("--names".to_owned());
        }
        if !settings.allows(self.host) {
            // The flag replaces all the values that it had.
            let domains = settings.domains.iter().map(String::as_str).chain([self.host]);
            flags.push(format!("--domain {}", join(domains, ",")));
        }
        (!flags.is_empty()).then(|| flags.join(" "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missing_flags(
        host: &str,
        is_for_wildcard: bool,
        names: Option<&NameSettings>,
    ) -> Option<String> {
        StrayHost { host, port: 80, is_for_wildcard, is_written: false }.missing_flags(names)
    }

    #[test]
    fn only_the_flags_that_are_missing_are_named() {
        let on = NameSettings { domains: vec!["corp.example".into()], dns: false };
        for (host, names, expected) in [
            ("shop.test", None, Some("--names")),
            ("shop.example", None, Some("--names --domain shop.example")),
            ("shop.example", Some(&on), Some("--domain corp.example,shop.example")),
            ("shop.corp.example", Some(&on), None),
        ] {
            assert_eq!(missing_flags(host, false, names).as_deref(), expected, "{host}");
        }
        assert_eq!(missing_flags("a.shop.test", true, Some(&on)).as_deref(), Some("--dns"));
    }
}
