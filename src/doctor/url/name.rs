//! What a URL's host resolves to on this machine, and what to do if that is not kindlb.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use ::url::{Host, Url};
use itertools::Itertools;
use tokio::net::lookup_host;

use crate::doctor::Finding;
use crate::model::text::{join, join_first};
use crate::model::{HOSTNAMES, Owner, System};
use crate::plan::Served;
use crate::plan::names::NameSettings;
use crate::plan::service::annotations::HOST_PORTS;
use crate::task::within;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the host as manifests write it.
pub fn host_of(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_end_matches('.').to_owned()
}

fn is_localhost(host: &str) -> bool {
    host.rsplit('.').next() == Some("localhost")
}

pub struct Resolution {
    pub host: String,
    /// The host is an address.
    pub is_literal: bool,
    /// This is empty if the name does not resolve.
    addresses: Vec<IpAddr>,
}

impl Resolution {
    pub async fn of(url: &Url) -> Self {
        let host = host_of(url);
        let (is_literal, addresses) = match url.host() {
            Some(Host::Ipv4(address)) => (true, vec![address.into()]),
            Some(Host::Ipv6(address)) => (true, vec![address.into()]),
            // Browsers and curl do not ask the resolver for these, as RFC 6761 allows.
            Some(Host::Domain(_)) if is_localhost(&host) => {
                (false, vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
            }
            Some(Host::Domain(name)) => {
                let found = within(LOOKUP_TIMEOUT, lookup_host((name, 0))).await;
                (false, found.into_iter().flatten().map(|socket| socket.ip()).unique().collect())
            }
            None => (true, Vec::new()),
        };
        Self { host, is_literal, addresses }
    }

    pub fn addresses(&self) -> &[IpAddr] {
        &self.addresses
    }

    pub fn is_loopback(&self) -> bool {
        self.addresses.iter().any(IpAddr::is_loopback)
    }

    fn observed(&self) -> String {
        match &self.addresses[..] {
            [] => "it does not resolve on this machine".to_owned(),
            all => format!("it resolves to {}", join_first(3, all, " and ")),
        }
    }

    /// For a name that has the address of `socket`, which is one of `served`'s.
    pub fn leads_to(&self, served: &Served, socket: SocketAddr) -> Finding {
        let is_stray = |address: &&IpAddr| {
            **address != socket.ip()
                && !address.is_loopback()
                && !served.balancer.addresses.contains(address)
        };
        match self.addresses.iter().find(is_stray) {
            None => Finding::ok(self.observed()),
            Some(stray) => Finding::warning(
                format!("it also resolves to {stray}, which does not lead to {}", served.owner),
                Some("look for another line with this name in the hosts file".to_owned()),
            ),
        }
    }

    /// For a URL that should lead to `socket`, where `owner` listens, and does not.
    /// `is_written` says that kindlb has put the name into the hosts file.
    pub fn misses(
        &self,
        url: &Url,
        (owner, socket): (&Owner, SocketAddr),
        names: Option<&NameSettings>,
        is_written: bool,
    ) -> Finding {
        let (host, port) = (&self.host, url.port_or_known_default().unwrap_or_default());
        let detail = format!("{}, and the {} {owner} is at {socket}", self.observed(), owner.kind);
        let remedy = if self.addresses.contains(&socket.ip()) {
            return Finding::failed(detail, format!("put the port {} into the URL", socket.port()));
        } else if is_localhost(host) {
            format!("open a port of localhost for it with the annotation {HOST_PORTS}")
        } else if let Some(flags) = missing_flags(host, names) {
            format!("run {}", System::THIS.privileged(&format!("kindlb restart {flags}")))
        } else if is_written {
            "kindlb has written the name, so look for an earlier line in the hosts file, or flush the resolver's cache".to_owned()
        } else {
            format!(
                "the hosts file gets only exact names, so list it in a rule or in the annotation {}",
                HOSTNAMES[0]
            )
        };
        let curl = format!("curl --connect-to {host}:{port}:{socket} URL");
        Finding::failed(detail, format!("{remedy}; or use `{curl}`"))
    }

    /// For a URL that nothing would serve. `holder` has its address, but not its port.
    pub fn leads_nowhere(&self, url: &Url, holder: Option<&Owner>, suggestion: &str) -> Finding {
        let port = url.port_or_known_default().unwrap_or_default();
        let detail = match holder {
            Some(holder) => format!("{holder} has this address, but no TCP port {port}"),
            None if self.is_literal => format!("kindlb does not serve port {port} of this address"),
            None => format!(
                "{}, and kindlb serves no such host on port {port}{suggestion}",
                self.observed()
            ),
        };
        Finding::failed(detail, "`kindlb status` lists the URLs that are served")
    }

    /// For the target of a redirect that leaves kindlb.
    pub fn of_foreign_url(&self) -> Finding {
        if self.addresses.is_empty() && !self.is_literal {
            let detail = "a redirect leads here, and the name does not resolve on this machine";
            return Finding::warning(detail, None);
        }
        Finding::skipped("a redirect leads here, and is not followed, because this is not kindlb's")
    }
}

/// Returns the flags with which a restart would let `host` into the hosts file, unless it needs none.
fn missing_flags(host: &str, names: Option<&NameSettings>) -> Option<String> {
    let settings = names.cloned().unwrap_or_default();
    let mut flags = Vec::from_iter(names.is_none().then(|| "--names".to_owned()));
    if !settings.allows(host) {
        // The flag replaces all the values that it had.
        let domains = settings.domains.iter().map(String::as_str).chain([host]);
        flags.push(format!("--domain {}", join(domains, ",")));
    }
    (!flags.is_empty()).then(|| flags.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_flags_that_are_missing_are_named() {
        let on = NameSettings { domains: vec!["corp.example".into()] };
        for (host, names, expected) in [
            ("shop.test", None, Some("--names")),
            ("shop.example", None, Some("--names --domain shop.example")),
            ("shop.example", Some(&on), Some("--domain corp.example,shop.example")),
            ("shop.corp.example", Some(&on), None),
        ] {
            assert_eq!(missing_flags(host, names).as_deref(), expected, "{host}");
        }
    }
}
