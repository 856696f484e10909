//! What a URL's host resolves to on this machine, and what to do if that is not kindlb.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use ::url::{Host, Url};

use crate::doctor::Finding;
use crate::doctor::host::{StrayHost, resolve};
use crate::model::Owner;
use crate::model::text::join_first;
use crate::plan::Served;
use crate::plan::names::NameSettings;

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);

/// Returns the host as manifests write it.
pub fn host_of(url: &Url) -> String {
    url.host_str().unwrap_or_default().trim_end_matches('.').to_owned()
}

pub struct Resolution {
    pub host: String,
    /// The host is an address.
    pub is_literal: bool,
    /// This is empty if the name does not resolve.
    pub addresses: Vec<IpAddr>,
}

impl Resolution {
    pub async fn of(url: &Url) -> Self {
        let host = host_of(url);
        let (is_literal, addresses) = match url.host() {
            Some(Host::Ipv4(address)) => (true, vec![address.into()]),
            Some(Host::Ipv6(address)) => (true, vec![address.into()]),
            Some(Host::Domain(name)) => (false, resolve(name, LOOKUP_TIMEOUT).await),
            None => (true, Vec::new()),
        };
        Self { host, is_literal, addresses }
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
        if self.addresses.contains(&socket.ip()) {
            return Finding::failed(detail, format!("put the port {} into the URL", socket.port()));
        }
        let stray = StrayHost { host, port: socket.port(), is_for_wildcard: false, is_written };
        let remedy = stray.remedy(names);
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
