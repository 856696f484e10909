//! Host names, as kindlb puts them into the hosts file.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::str::FromStr;

pub type Hosts = BTreeMap<HostName, Vec<IpAddr>>;

/// A name of letters, digits, hyphens and dots, so it can add nothing else to a line of that file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
pub struct HostName(String);

impl FromStr for HostName {
    /// This is the end of a sentence about the name.
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if !text.chars().all(|character| {
            character.is_ascii_alphanumeric() || character == '-' || character == '.'
        }) {
            return Err("has something other than letters, digits, hyphens and dots");
        }
        if text.len() > 253 || !text.split('.').all(|label| (1..=63).contains(&label.len())) {
            return Err("has a part that is empty, or is longer than DNS allows");
        }
        Ok(Self(text.to_ascii_lowercase()))
    }
}

/// Returns a host as it is compared: in lower case, and without a final dot.
pub fn normal_host(host: &str) -> String {
    host.trim_end_matches('.').to_ascii_lowercase()
}

/// Tells whether a name is the domain itself, or lies below it. Both are in lower case.
pub fn is_in_domain(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Browsers, curl and systemd-resolved send these names to loopback, whatever the hosts file says.
pub fn is_localhost(host: &str) -> bool {
    is_in_domain(host, "localhost")
}
