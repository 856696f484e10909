//! How a port is written for people to click or copy.

use std::net::{IpAddr, SocketAddr};

use crate::model::{Protocol, ServicePort};

/// The scheme is `http` or `https` only where the port's `appProtocol`, name or number says so.
pub fn url(address: IpAddr, port: &ServicePort) -> String {
    let socket = SocketAddr::new(address, port.port.number).to_string();
    match web_scheme(port) {
        Some(scheme) => web_url(scheme, &socket),
        None => format!("{}://{socket}", port.port.protocol),
    }
}

/// `authority` is `HOST:PORT`. The port is left out where it is the scheme's own.
pub fn web_url(scheme: &str, authority: &str) -> String {
    let usual = if scheme == "https" { ":443" } else { ":80" };
    format!("{scheme}://{}", authority.strip_suffix(usual).unwrap_or(authority))
}

pub(super) fn web_scheme(port: &ServicePort) -> Option<&'static str> {
    if port.port.protocol != Protocol::Tcp {
        return None;
    }
    let named_by = |text: &str| {
        text.to_ascii_lowercase().split(['-', '/']).find_map(|word| match word {
            "http" | "http2" | "h2c" | "web" | "ws" => Some("http"),
            "https" | "websecure" | "wss" => Some("https"),
            _ => None,
        })
    };
    let by_number = || match port.port.number {
        80 | 8000 | 8080 => Some("http"),
        443 | 8443 => Some("https"),
        _ => None,
    };
    match &port.app_protocol {
        Some(protocol) => named_by(protocol),
        None => named_by(&port.name).or_else(by_number),
    }
}

/// Returns the host itself or, for a wildcard, a host that it covers.
pub fn example_host(host: &str) -> String {
    host.replacen('*', "any", 1)
}
